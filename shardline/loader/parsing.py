"""A batch of serialized records to a flat dict of tensors with fixed shapes."""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from shardline.dataset.manifest import Manifest
from shardline.fileformats import record_keys
from shardline.imaging import letterboxing
from shardline.imaging.letterboxing import Size
from shardline.loader import pixels
from shardline.tasks.objects import CORNERS

Batch = dict[str, Any]

_TEXT = tf.io.FixedLenFeature([], tf.string)
_INTEGER = tf.io.FixedLenFeature([], tf.int64)
_OBJECT = "image/object/"


@dataclass(frozen=True)
class Parser:
    """Its batches have `id`; `image` or `feature/<column>`; and `label` or `boxes`, `classes` and
    `crowd`, padded to `most_objects`."""

    manifest: Manifest
    size: Size
    channels: int
    most_objects: int

    @property
    def is_stored_ready(self) -> bool:
        """Whether the stored pixels need no decoding or scaling."""
        info = self.manifest.images
        return info is None or (info.encoding == "raw" and self._is_native)

    @property
    def _is_native(self) -> bool:
        info = self.manifest.images
        return info is not None and info.uniform and (info.height, info.width) == self.size

    def __call__(self, serialized: tf.Tensor) -> Batch:
        parsed = tf.io.parse_example(serialized, self._features())
        identifier = parsed.pop("id" if self.manifest.task == "table" else "image/source_id")
        batch = {"id": tf.strings.to_number(identifier, tf.int64)}
        if self.manifest.task == "table":
            return batch | parsed | {"label": tf.cast(parsed["label"], tf.int32)}
        batch["image"] = self._images(parsed)
        if self.manifest.task == "classification":
            return batch | {"label": tf.cast(parsed["image/class/label"], tf.int32)}
        return batch | self._objects(parsed)

    def _features(self) -> dict[str, Any]:
        if (info := self.manifest.images) is None:
            kinds = {"text": _TEXT, "number": tf.io.FixedLenFeature([], tf.float32)}
            own = {
                record_keys.FEATURE + c: kinds[kind] for c, kind in self.manifest.columns.items()
            }
            return own | {"id": _TEXT, "label": _INTEGER}
        features = {"image/source_id": _TEXT}
        features[record_keys.RAW if info.encoding == "raw" else record_keys.ENCODED] = _TEXT
        if not self._is_native:
            features |= {"image/height": _INTEGER, "image/width": _INTEGER}
        if self.manifest.task == "classification":
            return features | {"image/class/label": _INTEGER}
        lists = {f"bbox/{corner}": tf.float32 for corner in CORNERS}
        lists |= {"class/label": tf.int64, "is_crowd": tf.int64}
        return features | {
            _OBJECT + key: tf.io.FixedLenSequenceFeature([], dtype, allow_missing=True)
            for key, dtype in lists.items()
        }

    def _images(self, parsed: Batch) -> tf.Tensor:
        info, spec = self.manifest.images, tf.TensorSpec([*self.size, self.channels], tf.uint8)
        assert info
        if self.is_stored_ready:
            flat = tf.io.decode_raw(parsed[record_keys.RAW], tf.uint8)
            stored = tf.reshape(flat, [-1, *self.size, info.channels])
            return pixels.with_channels(stored, self.channels)

        def from_raw(example: tuple[tf.Tensor, ...]) -> tf.Tensor:
            content, height, width = example
            image = tf.reshape(tf.io.decode_raw(content, tf.uint8), [height, width, -1])
            return pixels.letterbox(pixels.with_channels(image, self.channels), self.size)

        def from_encoded(content: tf.Tensor) -> tf.Tensor:
            return pixels.from_encoded(content, self.size, self.channels)[0]

        if info.encoding == "encoded":
            return tf.map_fn(from_encoded, parsed[record_keys.ENCODED], fn_output_signature=spec)
        examples = tuple(parsed[key] for key in (record_keys.RAW, "image/height", "image/width"))
        return tf.map_fn(from_raw, examples, fn_output_signature=spec)

    def _objects(self, parsed: Batch) -> Batch:
        corners = [parsed[f"{_OBJECT}bbox/{corner}"] for corner in CORNERS]
        labels = tf.cast(parsed[f"{_OBJECT}class/label"], tf.int32)
        if not self._is_native:
            sides = [
                tf.cast(parsed[f"image/{s}"], tf.float32)[:, None] for s in ("height", "width")
            ]
            moved = letterboxing.into_letterbox(corners, sides[0], sides[1], self.size)
            corners = [tf.where(labels > 0, corner, 0.0) for corner in moved]
        return {
            "boxes": padded(tf.stack(corners, axis=-1), self.most_objects),
            "classes": padded(labels, self.most_objects) - 1,
            "crowd": padded(parsed[f"{_OBJECT}is_crowd"], self.most_objects) > 0,
        }


def padded(
    values: tf.Tensor, length: int, *, axis: int = 1, filler: int | None = None
) -> tf.Tensor:
    """The values with zeros or `filler` added at the end of `axis`, whose length is then known."""
    margins, shape = [[0, 0]] * values.shape.rank, values.shape.as_list()
    margins[axis], shape[axis] = [0, length - tf.shape(values)[axis]], length
    filling = tf.zeros([], values.dtype) if filler is None else filler
    return tf.ensure_shape(tf.pad(values, margins, constant_values=filling), shape)


def inputs_of(batch: Batch) -> Any:
    """What a network takes: the images, or a dict of columns."""
    if "image" in batch:
        return batch["image"]
    return {
        k.removeprefix(record_keys.FEATURE): v
        for k, v in batch.items()
        if k.startswith(record_keys.FEATURE)
    }


def labels_of(batch: Batch) -> Any:
    """The labels as users get them: real objects first, and no crowd regions."""
    if "label" in batch:
        return batch["label"]
    real = (batch["classes"] >= 0) & ~batch["crowd"]
    boxes, classes = (
        tf.where(real[..., None], batch["boxes"], 0.0),
        tf.where(real, batch["classes"], -1),
    )
    if classes.shape[1] > 1:
        order = tf.math.top_k(tf.cast(real, tf.int32), classes.shape[1]).indices
        boxes, classes = (tf.gather(part, order, batch_dims=1) for part in (boxes, classes))
    return {"boxes": boxes, "classes": classes}
