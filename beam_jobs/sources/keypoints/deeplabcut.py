"""DeepLabCut's CSV files: a row for each frame, under rows that name animals and their parts."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from shardline.beam_jobs.sources.annotations.gathering import entries
from shardline.beam_jobs.sources.annotations.gathering.entries import Entry
from shardline.beam_jobs.sources.discovery.splits import split_of_file
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, LabelError, Layout, Listing
from shardline.beam_jobs.sources.keypoints import values
from shardline.beam_jobs.sources.tables.files import dialect
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.tasks.objects.box import Box

NEEDS = "a CSV file whose first rows begin with scorer, bodyparts and coords"
_START = re.compile(rb'(?i)[^\w,;]{0,4}scorer"?([,;\t]).*[\r\n]+"?(bodyparts|individuals)"?\1')
_ANIMAL = "animal"
# DeepLabCut's name for the owner of points that are no animal's, such as a cage's corners.
_SINGLE, _SCENE = "single", "scene"

# For each individual and each of its parts, the columns of x and y.
_Columns = dict[str, dict[str, dict[str, int]]]


def is_its_file(tree: Tree, name: str) -> bool:
    return bool(_separator(tree, name))


def detect(tree: Tree) -> Layout[tuple[entries.Pairs, list[Finding]]] | None:
    origins = [name for name in sorted(tree.with_suffix(".csv")) if is_its_file(tree, name)]
    said = [item for origin in origins for item in _read(tree, origin)]
    if not (labelled := [item for item in said if isinstance(item, Entry)]):
        if origins and (tree.single or tree.format_is_given):
            raise InputError(f"{origins[0]} has no labelled frames. Give CollectedData_NAME.csv.")
        return None
    pairs = entries.pair(tree, labelled)
    found = [item for item in said if isinstance(item, Finding)]
    return Layout({*entries.explained(pairs), *origins}, (pairs, found))


def list_examples(tree: Tree, layout: Layout[tuple[entries.Pairs, list[Finding]]]) -> Listing:
    pairs, faults = layout.content
    # A frame without any point is one that nobody has labelled yet.
    labelled = [(entry, image) for entry, image in pairs if entry.example.boxes != []]
    return entries.listing(tree, labelled, faults)


def _separator(tree: Tree, name: str) -> str | None:
    start = _START.match(tree.sniff(name, 1 << 17)) if b"corer" in tree.sniff(name, 64) else None
    return start[1].decode() if start else None


def _read(tree: Tree, origin: str) -> Iterator[Entry | Finding]:
    content = tree.text(origin).encode()
    rows, header = dialect.rows(content, _separator(tree, origin) or ","), {}
    for _, cells in rows:
        header[cells[0].lower()] = cells
        if cells[0].lower() == "coords":
            break
    if not {"bodyparts", "coords"} <= header.keys():
        raise InputError(f"{origin} lacks the row of bodyparts or of coords. Export it again.")
    if "likelihood" in header["coords"]:
        yield rejects.ignored(origin, "predictions", "It has likelihoods, so a model wrote it.")
        return
    columns = _columns(origin, header)
    first = min(at for parts in columns.values() for xy in parts.values() for at in xy.values())
    for line, cells in rows:
        example = Example(f"{origin}:{line}", origin=origin, split=split_of_file(origin))
        # The path is in one cell, or in one for each of its parts.
        written = "/".join(filter(None, cells[:first]))
        try:
            example.boxes = _objects(columns, cells + [""] * len(header["coords"]))
            yield Entry(written, example)
        except LabelError as error:
            yield Entry(written, example, f"{example.name}: {error}")


def _columns(origin: str, header: dict[str, list[str]]) -> _Columns:
    columns: _Columns = defaultdict(lambda: defaultdict(dict))
    individuals = header.get("individuals") or [""] * len(header["coords"])
    named = zip(individuals, header["bodyparts"], header["coords"], strict=False)
    cells = [(at, *names) for at, names in enumerate(named) if names[2].lower() in ("x", "y")]
    for at, individual, part, axis in cells:
        columns[individual][part][axis.lower()] = at
    parts = [xy for own in columns.values() for xy in own.values()]
    if not parts or any(len(xy) != 2 for xy in parts) or 2 * len(parts) != len(cells):
        raise InputError(f"{origin}: each body part needs one column of x and one of y. Fix it.")
    return columns


def _objects(columns: _Columns, cells: Sequence[str]) -> list[Box]:
    boxes = []
    for individual, parts in columns.items():
        points = {
            part: values.point(cells[at["x"]], cells[at["y"]], what=f'"{part}"')
            for part, at in parts.items()
        }
        if any(visibility for _, _, visibility in points.values()):
            label = _SCENE if individual == _SINGLE and len(columns) > 1 else _ANIMAL
            boxes.append(Box.of_points(label, points))
    return boxes
