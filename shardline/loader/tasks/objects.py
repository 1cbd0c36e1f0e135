"""Objects in a batch: `boxes` [B,N,4] from 0 to 1, `classes` [B,N] padded with -1, and flags [B,N].

Objects flagged `crowd` or `cut` are left out of the loss. Users get cut ones, but no crowds.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from shardline.fileformats.record_keys import Key
from shardline.loader.affine import Affine
from shardline.loader.tasks import objects_in_transform
from shardline.loader.tasks.task import Frame, LoaderTask
from shardline.loader.tensors import Batch, padded
from shardline.tasks.objects import CLASS_KEY, CORNER_KEYS, CORNERS, CROWD_KEY

# An object with less than this share left in view is treated as a crowd region.
_VISIBLE_SHARE = 0.4
# With less than this it is marked `cut`: nobody can say whether a labeller would have drawn it.
_WHOLE_SHARE = 0.85


class Objects(LoaderTask):
    fillers: ClassVar = {"classes": -1}
    transform_example = staticmethod(objects_in_transform.with_objects)
    for_each_object: ClassVar[Sequence[str]] = ("boxes", "classes")
    """The labels that users get."""

    def keys(self, for_tables: bool) -> dict[str, Key]:
        corners = dict(zip(CORNERS, CORNER_KEYS, strict=True))
        return corners | {"classes": CLASS_KEY, "crowd": CROWD_KEY}

    def parse(self, values: Batch, frame: Frame) -> Batch:
        labels = {
            "boxes": padded(tf.stack([values[name] for name in CORNERS], -1), frame.most_objects),
            "classes": padded(tf.cast(values["classes"], tf.int32), frame.most_objects) - 1,
            "crowd": padded(values["crowd"], frame.most_objects) > 0,
        }
        return labels | self.moved(labels, frame.letterbox) if frame.letterbox else labels

    def moved(self, batch: Batch, affine: Affine) -> Batch:
        """Each box becomes the upright one around its four corners."""
        most = batch["boxes"].shape[1]
        corners = tf.gather(batch["boxes"], [0, 1, 0, 3, 2, 1, 2, 3], axis=-1)
        corners = tf.reshape(affine(tf.reshape(corners, [-1, 4 * most, 2])), [-1, most, 4, 2])
        boxes = tf.concat([tf.reduce_min(corners, 2), tf.reduce_max(corners, 2)], axis=-1)
        return {"boxes": tf.where(batch["classes"][..., None] >= 0, boxes, 0.0)}

    def clipped(self, batch: Batch) -> Batch:
        boxes = tf.clip_by_value(batch["boxes"], 0, 1)
        visible = tf.math.divide_no_nan(_area(boxes), _area(batch["boxes"]))
        return {
            "boxes": boxes,
            "classes": tf.where(visible > 0, batch["classes"], -1),
            "crowd": batch["crowd"] | (visible < _VISIBLE_SHARE),
            "cut": visible < _WHOLE_SHARE,
        }

    def renumbered(self, batch: Batch, numbers: np.ndarray) -> Batch:
        return {"classes": tf.gather(np.insert(numbers, 0, -1), batch["classes"] + 1)}

    def unflagged(self, batch: Batch) -> Batch:
        flags = {name: tf.zeros_like(batch[name]) for name in batch.keys() & {"crowd", "cut"}}
        return flags | {"classes": tf.where(batch["crowd"], -1, batch["classes"])}

    def for_users(self, batch: Batch) -> Batch:
        """Real objects come first."""
        real = (batch["classes"] >= 0) & ~batch["crowd"]
        labels = {}
        for name in self.for_each_object:
            values = batch[name]
            is_real = real[(..., *[None] * (values.shape.rank - 2))]
            labels[name] = tf.where(
                is_real, values, tf.cast(self.fillers.get(name, 0), values.dtype)
            )
        if real.shape[1] > 1:
            order = tf.math.top_k(tf.cast(real, tf.int32), real.shape[1]).indices
            labels = {name: tf.gather(part, order, batch_dims=1) for name, part in labels.items()}
        return labels

    def unpadded(self, labels: Any) -> Any:
        return {name: values[labels["classes"] >= 0] for name, values in labels.items()}


def _area(boxes: tf.Tensor) -> tf.Tensor:
    return tf.reduce_prod(boxes[..., 2:] - boxes[..., :2], axis=-1)


TASK = Objects()
