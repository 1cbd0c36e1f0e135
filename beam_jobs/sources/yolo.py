"""YOLO: a text file of boxes or polygons for each image, and usually a data.yaml."""

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from shardline.beam_jobs.sources import base, label_files, pairing
from shardline.beam_jobs.sources.base import Box, Example, LabelError, Listing
from shardline.beam_jobs.sources.pairing import Mention
from shardline.beam_jobs.sources.text import read_text, stem
from shardline.beam_jobs.sources.tree import Tree
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime.storage import File
from shardline.text import fold

MAX_TEXT_BYTES = 16 << 20
MAX_YAML_BYTES = 1 << 20
_CLASS_FILES = ("classes.txt", "classes.names", "obj.names", "_darknet.labels", "labels.txt")
_LINE = re.compile(rb"\s*\d+(\.0+)?([ \t,]+-?\d*[.,]?\d+(e-?\d+)?){4}")


def recognise(tree: Tree) -> bool:
    if _config_name(tree):
        return True
    names = _label_files(tree, tree.files)[:50]
    heads = (tree.head(name, 200).removeprefix(b"\xef\xbb\xbf") for name in names)
    stems = {stem(name) for name, head in zip(names, heads, strict=True) if _LINE.match(head)}
    return bool(stems) and not tree.single and any(stem(name) in stems for name in tree.images)


def _config_name(tree: Tree) -> str | None:
    names = [n for n in tree.with_suffix(".yaml", ".yml") if tree.files[n].size < MAX_YAML_BYTES]
    configs = [
        n
        for n in names
        if re.search(rb"(?i)(^|[\r\n])\W{0,9}names\W{0,9}:", _without_nuls(tree, n))
    ]
    return min(configs, key=lambda n: (n.count("/"), stem(n) != "data", n), default=None)


def _without_nuls(tree: Tree, name: str) -> bytes:
    return tree.head(name, MAX_YAML_BYTES).replace(b"\0", b"")


def _label_files(tree: Tree, files: dict[str, File]) -> list[str]:
    def is_other(name: str) -> bool:
        said = stem(name)
        reserved = said.startswith(("readme", "licen", "source")) or f"{said}.txt" in _CLASS_FILES
        return (reserved or bool(base.split_named(said))) and not tree.has_image(said)

    return [name for name in files if name.lower().endswith(".txt") and not is_other(name)]


def list_examples(tree: Tree) -> Listing:
    config_name = _config_name(tree)
    config = _read_config(tree, config_name) if config_name else {}
    classes = _classes(tree, config)
    listed = _listed_splits(tree, config, posixpath.dirname(config_name or ""))

    def splits_of(name: str, origin: str) -> Sequence[str | None]:
        return listed.get(name) or [base.split_of_folder(name)]

    def mention(origin: str) -> Mention:
        written = re.sub(r"(?i)(^|/)labels/(?!.*labels/)", r"\1images/", origin[:-4])
        return Mention(written, origin, is_own_name=True)

    if not (origins := _label_files(tree, tree.around)):
        raise InputError(
            f"{tree.source} has no .txt label files. YOLO expects images/NAME.jpg with "
            "labels/NAME.txt, or both in one folder."
        )
    paired = pairing.pair(map(mention, origins), tree.images)
    names = {int(number): name for number, name in classes.items()}
    read = functools.partial(_read, names, "kpt_shape" in config)
    listing = label_files.listing(tree, {m.origin: i for m, i in paired.items()}, read, splits_of)
    listing.classes = [names[number] for number in sorted(names)]
    return listing


def _read_config(tree: Tree, name: str) -> dict[str, Any]:
    try:
        # BaseLoader keeps classes such as `no`, `on` and `007` as the text they are.
        config = yaml.load(tree.text(name).expandtabs(2), yaml.BaseLoader)
        return {key.lower(): value for key, value in config.items()}
    except (yaml.YAMLError, RecursionError, AttributeError) as error:
        fault = " ".join(str(error).split())
        raise InputError(f"{name}: not valid YAML ({fault}). Fix it.") from None


def _classes(tree: Tree, config: dict[str, Any]) -> dict[str, str]:
    """Names by number; none if the source gives none, and then the numbers are the names."""
    names = config.get("names")
    if not isinstance(names, list | dict):
        wanted = (posixpath.basename(names).lower(),) if names else _CLASS_FILES
        files = [n for n in tree.around if posixpath.basename(n).lower() in wanted]
        if names and not files:
            raise InputError(f"`names` is {names!r}. Make it a list, such as [cat, dog].")
        names = tree.text(files[0]).strip().splitlines() if files else []
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not all(
        n.isdecimal() and isinstance(name, str) and name.strip() for n, name in names.items()
    ):
        raise InputError("`names` must give a name for each class number, with no empty ones.")
    return names


def _listed_splits(tree: Tree, config: dict[str, Any], home: str) -> dict[str, list[str | None]]:
    """The splits that the YAML file, or lists such as train.txt, give each image."""
    places = {
        split: [value] if isinstance(value, str) else value
        for key, value in config.items()
        if value and (split := base.split_named(key))
    } or {
        split: [name]
        for name in tree.around
        if name.endswith(".txt") and (split := base.split_named(stem(name)))
    }
    listed: dict[str, list[str | None]] = defaultdict(list)
    for split, paths in places.items():
        members = (_members(tree, path, home, split) for path in paths if isinstance(path, str))
        for name in set().union(*members):
            listed[name].append(split)
    return listed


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
    index, *values = (base.number(cell, f"a value on {where}") for cell in cells)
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
        return base.around_points(label, values)
    x, y, width, height = values
    return Box(label, x - width / 2, y - height / 2, x + width / 2, y + height / 2)
