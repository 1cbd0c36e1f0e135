"""The examples in one file of `tf.train.Example` records."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from google.protobuf.message import DecodeError

from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.indexing.references import Reference, Spool
from shardline.beam_jobs.sources.interface import Example, Item, LabelError
from shardline.beam_jobs.sources.keypoints import in_arrays
from shardline.beam_jobs.sources.masks import spooling
from shardline.beam_jobs.sources.parsing import label_text, number
from shardline.fileformats import record_keys, records, rejects, tfrecord
from shardline.fileformats.record_keys import ENCODED, FEATURE, RAW
from shardline.imaging.images import ImageError
from shardline.runtime import storage
from shardline.runtime.storage import File
from shardline.tasks import objects
from shardline.tasks.classification import IMAGE_LABEL, IMAGE_LABEL_TEXT, ROW_LABEL
from shardline.tasks.masks import MASK_KEY, stored
from shardline.tasks.objects.box import Box
from shardline.tasks.regression import IMAGE_TARGETS, ROW_TARGETS, Regression

Parsed = dict[str, list[Any]]

# Our own key, and then those of other writers.
_IMAGE_KEYS = (ENCODED, RAW, "image", "image_raw", "img", "image_bytes", "encoded")
LABEL_KEYS = (IMAGE_LABEL.name, "label", "class", "target", "label_id")
_OBJECT_CLASS_KEYS = (objects.CLASS_TEXT_KEY.name, objects.CLASS_KEY.name, "objects/label")
_NAME_KEYS = (record_keys.FILENAME.name, "filename", "file_name", "image_name")


class RecordFile(NamedTuple):
    name: str
    file: File
    split: str | None
    classes: dict[int, str]
    identified: bool = True
    has_tags: bool = False
    """Whether every label is a list of classes, however short."""
    with_points: bool = True

    def read(self, spool: Spool) -> Iterator[Item]:
        rows = []
        with storage.sequential(self.file.path) as stream:
            for i, (offset, record) in enumerate(tfrecord.read(stream, self.name)):
                try:
                    found = records.parse(record)
                    if any(key.startswith(FEATURE) for key in found):
                        rows.append(found)
                        continue
                    yield _example(self, f"{self.name}#{i}", found, offset, record, spool)
                except (LabelError, DecodeError, ImageError) as error:
                    yield rejects.rejected(f"{self.name}#{i}", "unreadable record", str(error))
        if rows:
            yield _table_rows(self, rows)


def _table_rows(shard: RecordFile, rows: list[Parsed]) -> Item:
    listed: dict[str, Any] = {
        "name": [f"{shard.name}#{i}" for i in range(len(rows))],
        "split": [shard.split] * len(rows),
        "anonymous": [True] * len(rows),
        "identity": [_first(row, [record_keys.ROW_IDENTITY.name]) for row in rows],
    }
    if ROW_TARGETS.name in rows[0]:
        listed |= Regression().to_listed([_targets(shard, row[ROW_TARGETS.name]) for row in rows])
    elif shard.has_tags:
        listed["tag_names"] = [
            [_class(shard, n) for n in row.get(ROW_LABEL.name, ())] for row in rows
        ]
    else:
        listed["label_name"] = [_class(shard, _first(row, [ROW_LABEL.name])) for row in rows]
    for key in (key for key in sorted(rows[0]) if key.startswith(FEATURE)):
        cells = [_first(row, [key]) for row in rows]
        listed[key] = pa.array(cells, pa.string() if isinstance(cells[0], str) else pa.float32())
    return pa.table(listed)


def _first(found: Parsed, keys: Sequence[str]) -> Any:
    value = next((found[key][0] for key in keys if found.get(key)), None)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _class(shard: RecordFile, value: Any) -> str:
    return shard.classes.get(value, label_text(value))


def _classes(shard: RecordFile, values: list[Any]) -> list[str]:
    """Classes that are given by their names or by their numbers."""
    return [
        v.decode(errors="replace") if isinstance(v, bytes) else _class(shard, v) for v in values
    ]


def _targets(shard: RecordFile, values: list[float]) -> dict[str, float]:
    return {_class(shard, number): value for number, value in enumerate(values)}


def _example(
    shard: RecordFile, place: str, found: Parsed, offset: int, record: bytes, spool: Spool
) -> Example:
    name = _first(found, _NAME_KEYS)
    example = Example(
        name or place,
        _image(shard, found, offset, record),
        relative=True,
        origin=place,
        split=shard.split,
        identity=_first(found, [record_keys.IMAGE_IDENTITY.name]) if shard.identified else None,
        anonymous=not name,
        columns={k: _first(found, [k]) for k in found if k not in (*_IMAGE_KEYS, MASK_KEY.name)},
        metadata=_first(found, [record_keys.METADATA.name]) or None,
    )
    if IMAGE_TARGETS.name in found:
        example.targets = _targets(shard, found[IMAGE_TARGETS.name])
        return example
    if (tags := _tags(shard, found)) is not None:
        example.tags = tags
        return example
    label = _label(shard, found)
    has_corners = _has_corners(found)
    if found.get(MASK_KEY.name) and not (label or has_corners):
        names = [_class(shard, number) for number in range(stored.IGNORED)]
        example.mask = spooling.of_array(spool, stored.decoded(found[MASK_KEY.name][0]), names)
    # ImageNet's records give a class for every image, and for some the boxes of that class.
    elif has_corners and (not label or any(key in found for key in _OBJECT_CLASS_KEYS)):
        example.boxes = _boxes(shard, found)
        if shard.with_points:
            in_arrays.add_from_record(example.boxes, found)
    elif label:
        example.label = label
    else:
        raise LabelError(
            f"it has no label or boxes under a known key, only: {', '.join(sorted(found))}."
        )
    return example


def _label_key(found: Parsed) -> str:
    keys = (IMAGE_LABEL_TEXT.name, *LABEL_KEYS)
    return next((key for key in keys if found.get(key, []) not in ([], [b""])), "")


def _tags(shard: RecordFile, found: Parsed) -> list[str] | None:
    """The classes of an image that can have several. Where it also has boxes, those count."""
    values = found.get(key := _label_key(found), [])
    if not shard.has_tags and (len(values) < 2 or _has_corners(found)):
        return None
    if any(isinstance(value, float) for value in values):
        raise LabelError(
            f'"{key}" has {len(values)} fractions. Write them as "{IMAGE_TARGETS.name}".'
        )
    return _classes(shard, values)


def _has_corners(found: Parsed) -> bool:
    return objects.CORNER_KEYS[1].name in found or "objects/bbox" in found


def _label(shard: RecordFile, found: Parsed) -> str:
    key = _label_key(found)
    # Two of ImageNet's classes are both called "crane".
    parts = _first(found, ["image/class/synset"]), _class(shard, _first(found, [key]))
    return " ".join(dict.fromkeys(str(part) for part in parts if part))


def _image(shard: RecordFile, found: Parsed, offset: int, record: bytes) -> Reference:
    content = next((found[key][0] for key in _IMAGE_KEYS if found.get(key)), None)
    if not isinstance(content, bytes):
        raise LabelError(
            f"it has no image bytes under a known key, only: {', '.join(sorted(found))}."
        )
    shape = None
    sides = [_first(found, [f"image/{side}", side]) for side in ("height", "width")]
    if ENCODED not in found and all(isinstance(side, int) and side > 0 for side in sides):
        channels = len(content) / math.prod(sides)
        shape = (*sides, int(channels)) if channels in (1, 3) else None
    start = offset + tfrecord.HEADER + record.find(content)
    return references.part(shard.file, start, len(content), shape)


def _boxes(shard: RecordFile, found: Parsed) -> list[Box]:
    if "objects/bbox" in found:
        ymin, xmin, ymax, xmax = (found["objects/bbox"][i::4] for i in range(4))
        labels = found.get("objects/label", [])
        crowd = found.get("objects/is_crowd") or found.get("objects/is_group_of")
    else:
        ymin, xmin, ymax, xmax = (found.get(key.name, []) for key in objects.CORNER_KEYS)
        labels = found.get(objects.CLASS_TEXT_KEY.name) or found.get(objects.CLASS_KEY.name, [])
        crowd = found.get(objects.CROWD_KEY.name) or found.get("image/object/group_of")
    names = _classes(shard, labels)
    columns = (names, ymin, xmin, ymax, xmax, crowd or [0] * len(names))
    if len({len(column) for column in columns}) > 1:
        raise LabelError("its lists of corners and classes differ in length. Write it again.")
    boxes = []
    for name, *corners, flag in zip(*columns, strict=True):
        top, left, bottom, right = (number(corner, "a corner") for corner in corners)
        boxes.append(
            Box(label=name, ymin=top, xmin=left, ymax=bottom, xmax=right, crowd=bool(flag))
        )
    return boxes
