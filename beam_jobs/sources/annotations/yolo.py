"""YOLO: a text file of boxes or polygons for each image, and usually a data.yaml."""

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from shardline.beam_jobs.sources.annotations import label_files
from shardline.beam_jobs.sources.discovery import pairing
from shardline.beam_jobs.sources.discovery.names import stem
from shardline.beam_jobs.sources.discovery.pairing import Mention
from shardline.beam_jobs.sources.discovery.splits import split_named, split_of_folder
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, LabelError, Layout, Listing
from shardline.beam_jobs.sources.parsing import number, read_text
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime.storage import File
from shardline.tasks.objects.box import Box
from shardline.text import fold

NEEDS = "images/NAME.jpg with labels/NAME.txt, or both in one folder"
MAX_TEXT_BYTES = 16 << 20
MAX_YAML_BYTES = 1 << 20
_CLASS_FILES = ("classes.txt", "classes.names", "obj.names", "_darknet.labels", "labels.txt")
_NAMES_KEY = re.compile(rb"(?i)(^|[\r\n])\W{0,9}names\W{0,9}:")
_LINE = re.compile(rb"\s*\d+(\.0+)?([ \t,]+-?\d*[.,]?\d+(e-?\d+)?){4}")


@dataclass(frozen=True)
class Yolo(Layout[label_files.Pairs]):
    classes: dict[int, str]
    """Empty if the source names none. The numbers are then the names."""
    keypoints: bool
    """Whether the values after a box are its keypoints, and not more corners of a polygon."""
    config: str | None
    splits: dict[str, Any]
    """For each split, its folders or lists of images, as written."""


def detect(tree: Tree) -> Yolo | None:
    name = _config_name(tree)
    if not (name or tree.format_is_given or _has_label_lines(tree)):
        return None
    config = _read_config(tree, name) if name else {}
    classes = _classes(tree, config)
    if not (origins := _label_files(tree, tree.around)):
        raise InputError(f"{tree.source} has no .txt label files. YOLO needs {NEEDS}.")
    beside = (re.sub(r"(?i)(^|/)labels/(?!.*labels/)", r"\1images/", n[:-4]) for n in origins)
    mentions = (Mention(a, b, is_own_name=True) for a, b in zip(beside, origins, strict=True))
    pairs = label_files.pair(tree, mentions)
    files = label_files.explained(pairs) | ({name} if name else set())
    return Yolo(files, pairs, classes, "kpt_shape" in config, name, _split_paths(tree, config))


def list_examples(tree: Tree, layout: Yolo) -> Listing:
    listed, home = defaultdict(list), posixpath.dirname(layout.config or "")
    for split, paths in layout.splits.items():
        members = (_members(tree, path, home, split) for path in paths if isinstance(path, str))
        for name in set().union(*members):
            listed[name].append(split)

    def splits_of(name: str, origin: str) -> label_files.Splits:
        return listed.get(name) or [split_of_folder(name)]

    read = functools.partial(_read, layout.classes, layout.keypoints)
    listing = label_files.listing(tree, layout.content, read, splits_of)
    listing.classes = list(layout.classes.values())
    return listing


def _has_label_lines(tree: Tree) -> bool:
    names = _label_files(tree, tree.files)[:50]
    heads = (tree.head(name, 200).removeprefix(b"\xef\xbb\xbf") for name in names)
    stems = {stem(name) for name, head in zip(names, heads, strict=True) if _LINE.match(head)}
    return bool(stems) and not tree.single and any(stem(name) in stems for name in tree.images)


def _config_name(tree: Tree) -> str | None:
    names = [n for n in tree.with_suffix(".yaml", ".yml") if tree.files[n].size < MAX_YAML_BYTES]
    configs = [name for name in names if _NAMES_KEY.search(tree.sniff(name, MAX_YAML_BYTES))]
    return min(configs, key=lambda n: (n.count("/"), stem(n) != "data", n), default=None)


def _label_files(tree: Tree, files: dict[str, File]) -> list[str]:
    def is_other(name: str) -> bool:
        said = stem(name)
        reserved = said.startswith(("readme", "licen", "source")) or f"{said}.txt" in _CLASS_FILES
        return (reserved or bool(split_named(said))) and not tree.has_image(said)

    return [name for name in files if name.lower().endswith(".txt") and not is_other(name)]


def _read_config(tree: Tree, name: str) -> dict[str, Any]:
    try:
        # BaseLoader keeps classes such as `no`, `on` and `007` as the text they are.
        config = yaml.load(tree.text(name).expandtabs(2), yaml.BaseLoader)
        return {key.lower(): value for key, value in config.items()}
    except (yaml.YAMLError, RecursionError, AttributeError) as error:
        fault = " ".join(str(error).split())
        raise InputError(f"{name}: not valid YAML ({fault}). Fix it.") from None


def _classes(tree: Tree, config: dict[str, Any]) -> dict[int, str]:
    names = config.get("names")
    if not isinstance(names, list | dict):
        wanted = (posixpath.basename(names).lower(),) if names else _CLASS_FILES
        files = [n for n in tree.around if posixpath.basename(n).lower() in wanted]
        if names and not files:
            raise InputError(f"`names` is {names!r}. Make it a list, such as [cat, dog].")
        names = tree.text(files[0]).strip().splitlines() if files else []
    if isinstance(names, list):
        names = {str(i): name for i, name in enumerate(names)}
    if not all(
        n.isdecimal() and isinstance(name, str) and name.strip() for n, name in names.items()
    ):
        raise InputError("`names` must give a name for each class number, with no empty ones.")
    return dict(sorted((int(key), name) for key, name in names.items()))


def _split_paths(tree: Tree, config: dict[str, Any]) -> dict[str, Any]:
    """Where the YAML file says that each split is, else lists such as train.txt."""
    return {
        split: [value] if isinstance(value, str) else value
        for key, value in config.items()
        if value and (split := split_named(key))
    } or {
        split: [name]
        for name in tree.around
        if name.endswith(".txt") and (split := split_named(stem(name)))
    }


def _members(tree: Tree, written: str, home: str, split: str) -> set[str]:
    """The images at a path. Such paths are rarely right as written, so their start may be wrong."""
    parts = [part for part in fold(written).replace("\\", "/").split("/") if part.strip(".")]
    for skipped in range(len(parts)):
        tail = "/".join(parts[skipped:])
        if tail == "images" and skipped:
            break
        if lists := [n for n in tree.around if f"/{fold(n)}".endswith(f"/{tail}")]:
            return set(_listed_images(tree, lists[0], split))
        inside = {name for name in tree.images if f"/{tail}/" in f"/{fold(name)}"}
        if inside:
            return {name for name in inside if name.startswith(home)} or inside
    return set()


def _listed_images(tree: Tree, origin: str, split: str) -> Iterator[str]:
    lines = filter(str.strip, tree.text(origin).splitlines())
    for image in pairing.pair((Mention(n, origin, split) for n in lines), tree.images).values():
        if isinstance(image, str):
            yield image
        else:
            tree.findings.append(rejects.ignored(origin, "listed but absent", image.reason))


def _read(classes: dict[int, str], keypoints: bool, example: Example, text: File) -> list[Finding]:
    lines = enumerate(read_text(text, MAX_TEXT_BYTES).splitlines(), 1)
    rows = [(n, line.partition("#")[0].strip()) for n, line in lines]
    example.boxes = [_box(f"line {n}", line, classes, keypoints) for n, line in rows if line]
    example.relative = True
    return []


def _box(where: str, line: str, classes: dict[int, str], keypoints: bool) -> Box:
    cells = [cell.rstrip(",") for cell in line.replace(";", " ").split()]
    cells = cells if len(cells) > 1 else line.split(",")
    index, *values = (number(cell, f"a value on {where}") for cell in cells)
    if not index.is_integer() or index < 0 or (classes and int(index) not in classes):
        raise LabelError(f"{where} has class {index:g}, which `names` lacks. Fix either one.")
    label = classes.get(int(index), str(int(index)))
    # A fifth value is a confidence.
    values = values[:4] if keypoints or len(values) == 5 else values
    if len(values) < 4 or len(values) % 2:
        raise LabelError(f"{where} is neither `class x y width height` nor a polygon. Fix it.")
    if max(values) > 2:
        raise LabelError(f"{where} is in pixels. Divide by the image's width and height.")
    if len(values) > 4:
        return Box.around(label, values)
    x, y, across, down = values[0], values[1], values[2] / 2, values[3] / 2
    return Box(label=label, ymin=y - down, xmin=x - across, ymax=y + down, xmax=x + across)
