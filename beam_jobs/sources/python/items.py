"""An item that the user's code gives, as an example."""

import io
import json
import os
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.indexing.references import Reference, Spool
from shardline.beam_jobs.sources.discovery.splits import split_in_cell
from shardline.beam_jobs.sources.interface import Example, Item, LabelError
from shardline.beam_jobs.sources.keypoints import in_arrays, values
from shardline.beam_jobs.sources.label_values import decoded, take_several
from shardline.beam_jobs.sources.masks import spooling
from shardline.beam_jobs.sources.parsing import label_text, number
from shardline.fileformats import rejects
from shardline.imaging import conversion, images
from shardline.imaging.depth import SIXTEEN_BITS
from shardline.runtime import storage
from shardline.tasks.objects.box import Box

_CLASS_KEYS = ("label", "class", "category")
_SEVERAL_KEYS = ("labels", "targets", "target")
_PIXEL_KEYS = ("xmin", "ymin", "xmax", "ymax")


def as_example(
    reference: str, i: int, item: Any, classes: list[str], spool: Spool, *, with_points: bool
) -> Item:
    place = f"{posixpath.basename(reference)}#{i}"
    try:
        fields = _fields(item)
        image, name = fields.pop("image"), fields.pop("name", None)
        if isinstance(image, str | os.PathLike):
            folder = posixpath.dirname(reference)
            # Names stay the same when the folder moves.
            name = name or os.fspath(image).removeprefix(f"{folder}/")
            image = os.path.join(folder, image)
        example = Example(
            str(name or place), _image(image, spool), origin=place, anonymous=not name
        )
        if (mask := _mask(fields)) is None:
            _take_labels(example, fields, classes, with_points)
        else:
            example.mask = spooling.of_array(spool, mask, classes)
        example.identity = label_text(fields.pop("identity", None)) or None
        example.split = split_in_cell(fields.pop("split", None))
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


def _mask(fields: dict[str, Any]) -> np.ndarray | None:
    """Takes out a `label` that is a picture, or a `mask` that stands beside no other labels."""
    label: Any = fields.get("label")
    if isinstance(label, Image.Image) or (getattr(label, "ndim", 0) >= 2 and label.shape[0] > 1):
        return np.asarray(fields.pop("label"))
    if "mask" in fields and not fields.keys() & {"objects", "boxes", *_CLASS_KEYS}:
        return np.asarray(fields.pop("mask"))
    return None


def _take_labels(
    example: Example, fields: dict[str, Any], classes: list[str], with_points: bool
) -> None:
    if "objects" in fields:
        example.boxes = [_object(one, classes, with_points) for one in fields.pop("objects")]
    elif with_points and isinstance(fields.get("points"), Mapping):
        own = {
            key: fields.pop(key) for key in ("points", *_CLASS_KEYS, *_PIXEL_KEYS) if key in fields
        }
        example.boxes = [_object(own, classes, with_points)]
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
            Box(label=_class(label, classes), ymin=ymin, xmin=xmin, ymax=ymax, xmax=xmax)
            for label, (ymin, xmin, ymax, xmax) in zip(labels, corners.tolist(), strict=True)
        ]
        if with_points and "points" in fields:
            points = in_arrays.as_loaded(fields.pop("points"), fields.pop("visible", None))
            for box, own in zip(example.boxes, points, strict=True):
                box.points = own
    else:
        key = next((key for key in (*_CLASS_KEYS, *_SEVERAL_KEYS) if key in fields), "")
        value = fields.pop(key, None)
        if key == "labels" or isinstance(value, set | frozenset):
            example.tags = [_class(one, classes) for one in _members(value)]
        elif isinstance(value, Mapping) or (value is not None and np.size(value) != 1):
            take_several(example, value, classes, is_vector=True)
        else:
            example.label = _class(value, classes)


def _members(value: Any) -> list[Any]:
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return np.ravel(value).tolist()


def _object(fields: Mapping[str, Any], classes: list[str], with_points: bool) -> Box:
    points = in_arrays.by_name(fields.get("points", ())) if with_points else {}
    given = (fields[key] for key in _CLASS_KEYS if key in fields)
    label = _class(next(given, values.OBJECT if points else None), classes)
    if points and fields.keys().isdisjoint(_PIXEL_KEYS):
        return Box.of_points(label, points)
    xmin, ymin, xmax, ymax = (number(fields.get(key), f'"{key}"') for key in _PIXEL_KEYS)
    crowd = bool(fields.get("crowd"))
    return Box(label=label, ymin=ymin, xmin=xmin, ymax=ymax, xmax=xmax, crowd=crowd, points=points)


def _class(value: Any, classes: Sequence[str]) -> str:
    if value is None or np.size(value) != 1 or isinstance(value, Mapping):
        raise LabelError(f'its class is {value!r:.60}. Give one name or number as "label".')
    value = np.asarray(value).item()
    if classes and isinstance(value, int) and 0 <= value < len(classes):
        return classes[value]
    return label_text(decoded(value))


def _image(image: Any, spool: Spool) -> Reference:
    if isinstance(image, str):
        if file := storage.stat(image):
            return references.whole(file)
        raise LabelError(f"there is no image {image}. Paths are relative to the Python file.")
    if isinstance(image, bytes | bytearray):
        return spool.add(bytes(image))
    if not isinstance(image, Image.Image):
        image = images.from_array(np.asarray(image))
    try:
        if image.mode.startswith("I"):  # As a file, it gets the scale of the whole dataset.
            image.copy().save(stream := io.BytesIO(), "TIFF")
            return spool.add(stream.getvalue())
        converted = conversion.convert(image.copy(), b"", SIXTEEN_BITS)
        return spool.add(np.atleast_3d(np.asarray(converted.image)))
    except OSError as error:
        raise LabelError(f"its image cannot be decoded ({error}).") from None


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
