"""The formats. Each is a module with `recognise(tree)` and `list_examples(tree)`."""

from collections import Counter

from shardline import dataset
from shardline.beam_jobs.sources import (
    coco,
    dots,
    folders,
    idx,
    labelme,
    python,
    records,
    table,
    tfrecord,
    voc,
    yolo,
)
from shardline.beam_jobs.sources.base import Listing
from shardline.beam_jobs.sources.text import suffix
from shardline.beam_jobs.sources.tree import Tree
from shardline.config.spec import Data, Split
from shardline.errors import InputError
from shardline.runtime import storage, usercode, workers

# Formats in tiers, the plainest reading first. The user chooses between two that fit in one tier.
_TIERS = (
    {"records": records},
    {"voc": voc, "coco": coco, "yolo": yolo},
    {"labelme": labelme},
    {"idx": idx, "table": table},
    {"tfrecord": tfrecord},
    {"folders": folders},
)
_FORMATS = {name: module for tier in _TIERS for name, module in tier.items()}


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


def list_source(data: Data, split: Split, work: str) -> tuple[str, Listing]:
    """The source's format and its listing."""
    if data.source == "dots":
        return "dots", dots.list_examples(data, split.seed)
    if data.format == "python" or usercode.is_reference(data.source):
        return "python", python.list_examples(data, work)
    if data.examples:
        raise InputError(
            "`examples` applies to dots and Python sources. To leave files out, use `exclude`."
        )
    return _list_tree(Tree(data, split, work))


@workers.no_collection()
def _list_tree(tree: Tree) -> tuple[str, Listing]:
    name, note = str(tree.data.format), ""
    if tree.data.class_from:
        if name not in ("auto", "folders"):
            raise InputError(f"`class_from` does not go with --format {name}. Remove one.")
        name = "folders"
    if name == "auto":
        name, note = ("tfrecord", "") if dataset.find_dataset(tree.source) else _recognise(tree)
    listing = _FORMATS[name].list_examples(tree)
    listing.findings += tree.findings
    listing.notes[:0] = [note] if note else []
    return name, listing


def _recognise(tree: Tree) -> tuple[str, str]:
    if tree.source.lower().endswith((".zip", ".tar", ".tar.gz", ".tgz", ".rar", ".7z")):
        raise InputError(f"{tree.source} is an archive. Unpack it and give the folder.")
    tiers = [[name for name, module in tier.items() if module.recognise(tree)] for tier in _TIERS]
    if not (fitting := [names for names in tiers if names]):
        raise InputError(_unrecognised(tree))
    first, *others = fitting
    if len(first) > 1:
        choices = " or ".join(f"--format {name}" for name in first)
        raise InputError(f"{tree.source} has labels in several formats. Choose one: {choices}.")
    # Any labelled images in two folders also look like two classes, which is not worth saying.
    also = [name for names in others for name in names if name != "folders"]
    note = f"Reading it as {first[0]}. It also fits --format {' or '.join(also)}." if also else ""
    return first[0], note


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
