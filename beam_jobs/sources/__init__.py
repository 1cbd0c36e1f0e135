"""Reading a source: detect its layout once, then list its examples. See `interface.Source`."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from shardline.beam_jobs.sources import class_folders
from shardline.beam_jobs.sources.annotations import (
    coco,
    cvat,
    kitti,
    labelme,
    labelstudio,
    via,
    voc,
    yolo,
)
from shardline.beam_jobs.sources.discovery.names import suffix
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.dots import source as dots
from shardline.beam_jobs.sources.interface import Contents, Layout, Source
from shardline.beam_jobs.sources.packed import (
    fixed_length,
    idx,
    own_dataset,
    tf_examples,
    webdataset,
)
from shardline.beam_jobs.sources.python import source as python
from shardline.beam_jobs.sources.tables import source as tables
from shardline.config.spec import Data, Split
from shardline.errors import InputError
from shardline.runtime import storage, usercode, workers

# Sources that say what they are, so that no other format is asked.
_CERTAIN: dict[str, Source] = {"dots": dots, "python": python, "tfrecord": own_dataset}
# The others, by rank. The lowest rank that fits is read; within one rank the user must choose.
_FORMATS: dict[str, tuple[Source, int]] = {
    "records": (fixed_length, 0),
    "voc": (voc, 1),
    "coco": (coco, 1),
    "yolo": (yolo, 1),
    "labelme": (labelme, 2),
    "cvat": (cvat, 2),
    "labelstudio": (labelstudio, 2),
    "via": (via, 2),
    "kitti": (kitti, 2),
    "idx": (idx, 3),
    "table": (tables, 3),
    "tfrecord": (tf_examples, 4),
    "webdataset": (webdataset, 4),
    "folders": (class_folders, 5),
}
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".rar", ".7z")


class _Reading(NamedTuple):
    format: str
    source: Source
    layout: Layout[Any] | InputError
    """The error, if the format fits but cannot be read."""


def location(data: Data) -> str | None:
    """The file or folder that the source is; None for dots. Raises if it does not exist."""
    if data.source == "dots":
        return None
    is_code = usercode.is_reference(data.source)
    path = storage.absolute(usercode.file_of(data.source) if is_code else data.source)
    if not storage.stat(path) and not storage.names(path):
        raise InputError(
            f"{path}: no such file or folder, or it is empty. Give a path, `dots` or file.py:name."
        )
    return path


def read(data: Data, split: Split, work: str) -> Contents:
    """How the source is laid out, and what it holds. `work` is a folder for temporary files."""
    tree = Tree(data, split, work)
    chosen, notes = _choose(tree)
    if data.examples and chosen.format not in ("dots", "python"):
        raise InputError(
            "`examples` applies to dots and Python sources. To leave files out, use `exclude`."
        )
    if isinstance(chosen.layout, InputError):
        raise chosen.layout
    with workers.no_collection():
        listing = chosen.source.list_examples(tree, chosen.layout)
    listing.findings += tree.findings
    listing.notes = [*notes, *listing.notes]
    # The content can be as large as the label files, and the build has no more use for it.
    return Contents(dataclasses.replace(chosen.layout, format=chosen.format, content=None), listing)


def _choose(tree: Tree) -> tuple[_Reading, list[str]]:
    """The reading to use, and notes for the user on that choice."""
    for name, source in _CERTAIN.items():
        if layout := source.detect(tree):
            return _Reading(name, source, layout), []
    asked = tree.data.format
    if tree.data.class_from:
        if asked not in ("auto", "folders"):
            raise InputError(f"`class_from` does not go with --format {asked}. Remove one.")
        asked = "folders"
    if asked == "auto" and tree.source.lower().endswith(_ARCHIVES) and not webdataset.detect(tree):
        raise InputError(f"{tree.source} is an archive. Unpack it and give the folder.")
    readings = _readings(tree, _FORMATS if asked == "auto" else [asked])
    if not readings and asked != "auto":
        raise InputError(
            f"{tree.source} is not {asked}, which needs {_FORMATS[asked][0].NEEDS}. Check the "
            "path and --format."
        )
    if not readings:
        raise InputError(_unrecognised(tree))
    first, *others = names = [reading.format for reading in readings]
    if len(rivals := [name for name in names if _FORMATS[name][1] == _FORMATS[first][1]]) > 1:
        choices = " or ".join(f"--format {name}" for name in rivals)
        raise InputError(f"{tree.source} has labels in several formats. Choose one: {choices}.")
    # Any labelled images in two folders also look like two classes, which is not worth saying.
    if also := " or ".join(name for name in others if name != "folders"):
        return readings[0], [f"Reading it as {first}. It also fits --format {also}."]
    return readings[0], []


@workers.no_collection()
def _readings(tree: Tree, names: Iterable[str]) -> list[_Reading]:
    readings, _ = [], tree.files  # A folder that cannot be listed is no fault of one format.
    for name in names:
        source = _FORMATS[name][0]
        try:
            if layout := source.detect(tree):
                readings.append(_Reading(name, source, layout))
        except InputError as error:
            readings.append(_Reading(name, source, error))
    return readings


def _unrecognised(tree: Tree) -> str:
    kinds = Counter(suffix(name) or "without an ending" for name in tree.files).most_common(5)
    ways = [
        f"To see what a format lacks, name it with --format ({', '.join(_FORMATS)}).",
        "Export other labels as COCO, or read them in Python and give file.py:name.",
    ]
    if not tree.single and tree.own_images:
        ways.insert(
            0,
            "If the classes are in the files' names, as in cat.1.jpg, give --class-from "
            r"'([^/]+)[._]\d+\.\w+$'.",
        )
    return (
        f"{tree.source}: found no labels in a known layout, among files of these kinds: "
        f"{', '.join(f'{count:,} {kind}' for kind, count in kinds)}.\n" + "\n".join(ways)
    )
