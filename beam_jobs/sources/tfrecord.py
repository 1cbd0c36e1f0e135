"""Existing TFRecords: those of TFDS, the Object Detection API and Shardline, gzipped or not."""

import functools
import json
import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from google.protobuf.message import DecodeError

from shardline import dataset
from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.indexing.references import Reference, Spool
from shardline.beam_jobs.sources import base
from shardline.beam_jobs.sources.base import Box, Example, Item, LabelError, Listing
from shardline.beam_jobs.sources.text import suffix
from shardline.beam_jobs.sources.tree import Tree
from shardline.errors import CheckError, InputError
from shardline.fileformats import record_keys, records, rejects, tfrecord
from shardline.imaging import images
from shardline.runtime import storage
from shardline.runtime.storage import File
from shardline.tasks.objects import CORNERS

Features = dict[str, list[Any]]

_IMAGE_KEYS = (
    record_keys.ENCODED,
    record_keys.RAW,
    "image",
    "image_raw",
    "img",
    "image_bytes",
    "encoded",
)
_LABEL_KEYS = ("image/class/label", "label", "class", "target", "label_id")
_NAME_KEYS = ("image/filename", "filename", "file_name", "image_name")
_OTHER_FILES = images.EXTENSIONS | {".xml", ".txt", ".json", ".csv"}


@dataclass(frozen=True)
class _Shard:
    name: str
    file: File
    split: str | None
    classes: dict[int, str]
    identified: bool = True


def recognise(tree: Tree) -> bool:
    return bool(_record_files(tree, most=200))


def _record_files(tree: Tree, most: int | None = None) -> list[str]:
    names = [name for name in tree.files if suffix(name) not in _OTHER_FILES]
    names.sort(key=lambda name: "rec" not in name.lower())
    return [
        name
        for name in names[:most]
        # A file with such a name is meant as records; if it is damaged, reading it will say so.
        if re.search(r"\.(tf)?rec(ord)?s?\b", name) or tfrecord.is_header(tree.head(name, 12))
    ]


def list_examples(tree: Tree) -> Listing:
    if ours := dataset.find_dataset(tree.source):
        return _list_dataset(ours)
    if not (names := sorted(_record_files(tree))):
        raise InputError(f"{tree.source} has no TFRecord files. Check the path and --format.")
    if not tree.single:
        _check_complete(tree, names)
    classes = _class_names(tree)
    shards = [
        _Shard(name, tree.unpacked(name), base.split_of_file(name), classes) for name in names
    ]
    return Listing(
        [functools.partial(_read, shard) for shard in shards],
        classes=[classes[number] for number in sorted(classes)],
        notes=_absent_splits(tree, names),
    )


def _list_dataset(ours: dataset.Dataset) -> Listing:
    manifest, shards = ours.manifest, []
    for split, info in manifest.splits.items():
        for shard in info.shards:
            if not (file := storage.stat(ours.file(shard))) or not ours.is_in_place(shard):
                raise CheckError(f"{ours.file(shard)} is missing or short. {dataset.REPAIR_HINT}")
            classes = dict(enumerate(manifest.classes))
            shards.append(_Shard(shard.name, file, split, classes, manifest.identified))
    raw = manifest.images is not None and manifest.images.encoding == "raw"
    return Listing([functools.partial(_read, shard) for shard in shards], manifest.classes, raw=raw)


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


def _class_names(tree: Tree) -> dict[int, str]:
    """Names by number, from TFDS's label file or an Object Detection API label map."""
    for name in tree.with_suffix("label.labels.txt"):
        return dict(enumerate(tree.text(name).splitlines()))
    for name in tree.with_suffix(".pbtxt"):
        items = [
            dict(re.findall(r"""(\w+)\s*:\s*['"]?([^'"\n,]*)""", item))
            for item in re.findall(r"item\s*\{(.*?)\}", tree.text(name), re.S)
        ]
        named = (item for item in items if item.get("id", "").strip().isdecimal())
        return {int(i["id"]): i.get("display_name") or i.get("name", i["id"]) for i in named}
    return {}


def _read(shard: _Shard, spool: Spool) -> Iterator[Item]:
    rows = []
    with storage.sequential(shard.file.path) as stream:
        for i, (offset, record) in enumerate(tfrecord.read(stream, shard.name)):
            try:
                found = records.parse(record)
                if any(key.startswith(record_keys.FEATURE) for key in found):
                    rows.append(found)
                    continue
                yield _example(shard, f"{shard.name}#{i}", found, offset, record)
            except (LabelError, DecodeError) as error:
                yield rejects.rejected(f"{shard.name}#{i}", "unreadable record", str(error))
    if rows:
        yield _table_rows(shard, rows)


def _table_rows(shard: _Shard, rows: list[Features]) -> Item:
    listed = {
        "name": [f"{shard.name}#{i}" for i in range(len(rows))],
        "label_name": [_class(shard, _first(row, ["label"])) for row in rows],
        "split": [shard.split] * len(rows),
        "anonymous": [True] * len(rows),
        "identity": [_first(row, ["identity"]) for row in rows],
    }
    for key in (key for key in sorted(rows[0]) if key.startswith(record_keys.FEATURE)):
        cells = [_first(row, [key]) for row in rows]
        listed[key] = pa.array(cells, pa.string() if isinstance(cells[0], str) else pa.float32())
    return pa.table(listed)


def _first(found: Features, keys: Sequence[str]) -> Any:
    value = next((found[key][0] for key in keys if found.get(key)), None)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _class(shard: _Shard, value: Any) -> str:
    return shard.classes.get(value, base.label_text(value))


def _example(shard: _Shard, place: str, found: Features, offset: int, record: bytes) -> Example:
    name = _first(found, _NAME_KEYS)
    example = Example(
        name or place,
        _image(shard, found, offset, record),
        relative=True,
        origin=place,
        split=shard.split,
        identity=_first(found, ["image/identity"]) if shard.identified else None,
        anonymous=not name,
        columns={k: _first(found, [k]) for k in found if k not in _IMAGE_KEYS},
        metadata=_first(found, ["image/metadata"]) or None,
    )
    label = _first(found, ["image/class/text"]) or _class(shard, _first(found, _LABEL_KEYS))
    if "image/object/bbox/xmin" in found or "objects/bbox" in found:
        example.boxes = _boxes(shard, found)
    elif label:
        example.label = label
    else:
        raise LabelError(
            f"it has no label or boxes under a known key, only: {', '.join(sorted(found))}."
        )
    return example


def _image(shard: _Shard, found: Features, offset: int, record: bytes) -> Reference:
    content = next((found[key][0] for key in _IMAGE_KEYS if found.get(key)), None)
    if not isinstance(content, bytes):
        raise LabelError(
            f"it has no image bytes under a known key, only: {', '.join(sorted(found))}."
        )
    shape = None
    sides = [_first(found, [f"image/{side}", side]) for side in ("height", "width")]
    if record_keys.ENCODED not in found and all(
        isinstance(side, int) and side > 0 for side in sides
    ):
        channels = len(content) / math.prod(sides)
        shape = (*sides, int(channels)) if channels in (1, 3) else None
    start = offset + tfrecord.HEADER + record.find(content)
    return references.part(shard.file, start, len(content), shape)


def _boxes(shard: _Shard, found: Features) -> list[Box]:
    if "objects/bbox" in found:
        ymin, xmin, ymax, xmax = (found["objects/bbox"][i::4] for i in range(4))
        labels, crowd = found.get("objects/label", []), found.get("objects/is_crowd")
    else:
        ymin, xmin, ymax, xmax = (found.get(f"image/object/bbox/{c}", []) for c in CORNERS)
        labels = found.get("image/object/class/text") or found.get("image/object/class/label", [])
        crowd = found.get("image/object/is_crowd")
    names = [
        v.decode(errors="replace") if isinstance(v, bytes) else _class(shard, v) for v in labels
    ]
    columns = (names, xmin, ymin, xmax, ymax, crowd or [0] * len(names))
    if len({len(column) for column in columns}) > 1:
        raise LabelError("its lists of corners and classes differ in length. Write it again.")
    return [
        Box(name, *(base.number(corner, "a corner") for corner in corners), bool(is_crowd))  # type: ignore[call-arg, arg-type]
        for name, *corners, is_crowd in zip(*columns, strict=True)
    ]
