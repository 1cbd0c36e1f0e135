"""Existing TFRecords: those of TFDS or the Object Detection API, gzipped or not."""

import json
import posixpath
import re
from collections import Counter
from dataclasses import dataclass

from shardline.beam_jobs.sources.discovery.names import suffix
from shardline.beam_jobs.sources.discovery.splits import split_of_file
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Layout, Listing
from shardline.beam_jobs.sources.packed.record_file import LABEL_KEYS, RecordFile
from shardline.errors import InputError
from shardline.fileformats import tfrecord
from shardline.imaging import images

NEEDS = "TFRecord files"
_OTHER_FILES = images.EXTENSIONS | {".xml", ".txt", ".json", ".csv"}


@dataclass(frozen=True)
class TfExamples(Layout[None]):
    classes: dict[str, dict[int, str]]
    """For each folder of records, the names of its class numbers."""


def detect(tree: Tree) -> TfExamples | None:
    def holds_records(name: str) -> bool:
        # A file with such a name is meant as records; if it is damaged, reading it will say so.
        is_named = re.search(r"\.(tf)?rec(ord)?s?\b", name)
        return bool(is_named) or tfrecord.is_header(tree.head(name, 12))

    names = [name for name in tree.files if suffix(name) not in _OTHER_FILES]
    names.sort(key=lambda name: "rec" not in name.lower())
    if not any(map(holds_records, names if tree.format_is_given else names[:200])):
        return None
    names = sorted(filter(holds_records, names))
    folders = dict.fromkeys(map(posixpath.dirname, names))
    return TfExamples(names, None, {folder: _class_names(tree, folder) for folder in folders})


def list_examples(tree: Tree, layout: TfExamples) -> Listing:
    names, classes = list(layout.files), layout.classes
    if not tree.single:
        _check_complete(tree, names)
    readers = [
        RecordFile(
            n,
            tree.unpacked(n),
            split_of_file(n),
            classes[posixpath.dirname(n)],
            with_points=tree.wants_points,
        ).read
        for n in names
    ]
    declared = (named[n] for named in classes.values() for n in sorted(named))
    return Listing(readers, list(dict.fromkeys(declared)), notes=_absent_splits(tree, names))


def _check_complete(tree: Tree, names: list[str]) -> None:
    numbered = (re.fullmatch(r"(.*?)\d+-of-(\d+).*", name) for name in names)
    for (prefix, total), present in Counter(m.groups() for m in numbered if m).items():
        if present < int(total) and not tree.data.exclude:
            raise InputError(
                f"{prefix}*: only {present} of {int(total)} shards are there. Fetch the rest, or "
                "remove these to skip the split."
            )


def _absent_splits(tree: Tree, names: list[str]) -> list[str]:
    notes = []
    for info in (name for name in tree.files if posixpath.basename(name) == "dataset_info.json"):
        try:
            declared = [split["name"] for split in json.loads(tree.text(info)).get("splits", [])]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{info}: not TFDS metadata ({error}). Fix or exclude it.") from None
        for split in declared:
            if not any(split in posixpath.basename(name) for name in names):
                notes.append(f'{info} names a split "{split}" that has no files; skipped it.')
    return notes


def _class_names(tree: Tree, folder: str) -> dict[int, str]:
    """Names by number, from the nearest TFDS label file or Object Detection API label map."""

    def distance(name: str) -> int:
        return posixpath.relpath(f"/{name}", f"/{folder}").count("/")

    # TFDS has a file for each feature. CIFAR-100's `coarse_label` names other classes.
    for feature in ("objects-label", *LABEL_KEYS):
        files = [n for n in tree.files if posixpath.basename(n) == f"{feature}.labels.txt"]
        if files:
            return dict(enumerate(tree.text(min(files, key=distance)).splitlines()))
    for name in sorted(tree.with_suffix(".pbtxt"), key=distance):
        items = [
            dict(re.findall(r"""(\w+)\s*:\s*['"]?([^'"\n,]*)""", item))
            for item in re.findall(r"item\s*\{(.*?)\}", tree.text(name), re.S)
        ]
        named = (item for item in items if item.get("id", "").strip().isdecimal())
        if names := {int(i["id"]): i.get("display_name") or i.get("name", i["id"]) for i in named}:
            return names
    return {}
