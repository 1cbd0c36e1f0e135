"""The user's Python, `file.py:name`: a sequence read in parallel, or any iterable read once."""

import functools
import itertools
import json
import os
import posixpath
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.indexing.references import Reference, Spool
from shardline.beam_jobs.sources import base, snapshot
from shardline.beam_jobs.sources.base import Box, Example, Item, LabelError, Listing
from shardline.config.spec import MAX_EXAMPLES, Data
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.imaging import images
from shardline.runtime import storage, usercode

_CLASS_KEYS = ("label", "class", "category")
_PIXEL_KEYS = ("xmin", "ymin", "xmax", "ymax")


def list_examples(data: Data, work: str) -> Listing:
    # Code may give other examples each time it runs, so no earlier result may stand in for it.
    run, items = uuid.uuid4().hex, _items(data.source)
    readers = [functools.partial(_read_all, data.source, run, data.examples)]
    with usercode.blamed(data.source):
        if _is_sequence(items):
            count = min(len(items), data.examples or MAX_EXAMPLES + 1)
            if count > MAX_EXAMPLES:
                raise InputError(f"{data.source} has over {MAX_EXAMPLES:,} items. Set --examples.")
            if count:
                with usercode.blamed(f"Item 0 of {data.source}"):
                    items[0]  # A sequence may choose its order when it is first used.
            if snapshot.save(items, data.source, path := f"{work}/sequence/{run}"):
                spans = base.chunks(range(count), 2000)
                readers = [functools.partial(_read_span, data.source, path, s) for s in spans]
        return Listing(readers, classes=_declared_classes(items))


def _items(reference: str) -> Any:
    items = usercode.load(reference)
    if isinstance(items, type) or (callable(items) and not _is_sequence(items)):
        with usercode.blamed(f"Calling {reference}"):
            items = items()
    if isinstance(items, str | Mapping) or not (_is_sequence(items) or isinstance(items, Iterable)):
        raise InputError(
            f"{reference} is of type {type(items).__name__}. Give a sequence or generator of "
            "(image, label) pairs or dicts, or a function that returns one."
        )
    return items


def _is_sequence(items: Any) -> bool:
    return hasattr(items, "__len__") and hasattr(items, "__getitem__")


def _declared_classes(items: Any) -> list[str]:
    return [str(name) for name in getattr(items, "classes", ())]


def _read_span(reference: str, path: str, span: range, spool: Spool) -> Iterator[Item]:
    with usercode.blamed(f"Copying {reference} to a worker"):
        items = snapshot.load(reference, path)
    for i in span:
        with usercode.blamed(f"Item {i} of {reference}"):
            item = items[i]
        yield _convert(reference, i, item, _declared_classes(items), spool)


def _read_all(reference: str, run: str, most: int | None, spool: Spool) -> Iterator[Item]:
    items = _items(reference)
    iterator = map(items.__getitem__, range(len(items))) if _is_sequence(items) else iter(items)
    classes, end = _declared_classes(items), object()
    for i in range(most) if most else itertools.count():
        with usercode.blamed(f"Item {i} of {reference}"):
            item = next(iterator, end)
        if item is end:
            return
        if i >= MAX_EXAMPLES:
            raise InputError(f"{reference} gives over {MAX_EXAMPLES:,} items. Set --examples.")
        yield _convert(reference, i, item, classes, spool)


def _convert(reference: str, i: int, item: Any, classes: list[str], spool: Spool) -> Item:
    place = f"{posixpath.basename(reference)}#{i}"
    try:
        fields = _fields(item)
        image, name = fields.pop("image"), fields.pop("name", None)
        if isinstance(image, str | os.PathLike):
            name, image = name or image, os.path.join(posixpath.dirname(reference), image)
        example = Example(
            str(name or place), _image(image, spool), origin=place, anonymous=not name
        )
        _take_labels(example, fields, classes)
        example.identity = base.label_text(fields.pop("identity", None)) or None
        example.split = base.split_in_cell(fields.pop("split", None))
        example.columns = fields
        example.metadata = json.dumps(fields, default=_plain, sort_keys=True) if fields else None
        return example
    except (LabelError, images.ImageError) as error:
        return rejects.rejected(place, "unreadable item", str(error))
    except (TypeError, ValueError, RecursionError) as error:
        return rejects.rejected(place, "unreadable item", f"its labels cannot be read: {error}.")


def _fields(item: Any) -> dict[str, Any]:
    """An item as one flat dict, whether its labels stand beside the image or under `label`."""
    if isinstance(item, tuple | list) and len(item) == 2:
        item = {"image": item[0], "label": item[1]}
    if not isinstance(item, Mapping) or "image" not in item:
        raise LabelError('it is neither an (image, label) pair nor a dict with "image".')
    fields = dict(item)
    label = fields.get("label")
    if isinstance(label, Mapping):
        del fields["label"]
        fields |= {"objects": [label]} if set(_PIXEL_KEYS) <= set(label) else label
    elif isinstance(label, list | tuple) and all(isinstance(one, Mapping) for one in label):
        fields["objects"] = fields.pop("label")
    return fields


def _take_labels(example: Example, fields: dict[str, Any], classes: list[str]) -> None:
    if "objects" in fields:
        example.boxes = [_object(one, classes) for one in fields.pop("objects")]
    elif "boxes" in fields:
        corners = np.asarray(fields.pop("boxes"), float).reshape(-1, 4)
        labels = fields.pop("classes", None)
        labels = fields.pop("labels", ()) if labels is None else labels
        if len(labels) != len(corners):
            raise LabelError('"boxes" needs "classes" of the same length beside it.')
        if not (corners < 2).all():
            raise LabelError(
                '"boxes" are ymin, xmin, ymax, xmax from 0 to 1. For pixels, give "objects": a '
                "list of dicts with label, xmin, ymin, xmax and ymax."
            )
        example.relative = True
        example.boxes = [
            Box(_class(label, classes), xmin, ymin, xmax, ymax)
            for label, (ymin, xmin, ymax, xmax) in zip(labels, corners.tolist(), strict=True)
        ]
    else:
        key = next((key for key in _CLASS_KEYS if key in fields), "")
        example.label = _class(fields.pop(key, None), classes)


def _object(fields: Mapping[str, Any], classes: list[str]) -> Box:
    label = _class(next((fields[key] for key in _CLASS_KEYS if key in fields), None), classes)
    xmin, ymin, xmax, ymax = (base.number(fields.get(key), f'"{key}"') for key in _PIXEL_KEYS)
    return Box(label, xmin, ymin, xmax, ymax, bool(fields.get("crowd")))


def _class(value: Any, classes: Sequence[str]) -> str:
    if value is None or np.size(value) != 1 or isinstance(value, Mapping):
        raise LabelError(f'its class is {value!r:.60}. Give one name or number as "label".')
    value = np.asarray(value).item()
    if classes and isinstance(value, int) and 0 <= value < len(classes):
        return classes[value]
    return base.label_text(value.decode() if isinstance(value, bytes) else value)


def _image(image: Any, spool: Spool) -> Reference:
    if isinstance(image, str):
        if file := storage.stat(image):
            return references.whole(file)
        raise LabelError(f"there is no image {image}. Paths are relative to the Python file.")
    if isinstance(image, bytes | bytearray):
        return spool.add(bytes(image))
    if not isinstance(image, Image.Image):
        image = Image.fromarray(_pixels(np.asarray(image)))
    try:
        return spool.add(np.atleast_3d(np.asarray(images.normalised(image.copy()))))
    except OSError as error:
        raise LabelError(f"its image cannot be decoded ({error}).") from None


def _pixels(array: np.ndarray) -> np.ndarray:
    """An array as 8-bit [H,W] or [H,W,C]. Floats run from 0 to 1."""
    array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if not shaped or not array.size or array.dtype.kind not in "buif":
        raise LabelError(
            f"its image is {array.dtype} of shape {array.shape}. Give numbers of shape [H,W] or "
            "[H,W,C] with 1, 3 or 4 channels, a Pillow image, a file's bytes or a path."
        )
    if array.dtype == np.uint8:
        return array
    white = 1 if array.dtype.kind in "bf" else 65535 if array.dtype == np.uint16 else 255
    if not (array.min() >= 0 and array.max() <= white):
        raise LabelError(f"its {array.dtype} pixels lie outside 0 to {white}. Convert to uint8.")
    return np.rint(array * (255 / white)).astype(np.uint8)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
