"""Masks in a batch: `label` [B,H,W] from 0, with -1 where a pixel is ignored or not of the image.

Each pixel takes the class that lies under its centre, so classes are never blended.
"""

from typing import ClassVar

import numpy as np
import tensorflow as tf

from shardline.fileformats.record_keys import Key
from shardline.imaging import letterboxing
from shardline.imaging.letterboxing import Size
from shardline.loader.affine import Affine, resampled
from shardline.loader.tasks.task import Frame, LoaderTask
from shardline.loader.tensors import Batch
from shardline.tasks.masks import MASK_KEY
from shardline.tasks.masks.stored import IGNORED


class Masks(LoaderTask):
    fillers: ClassVar = {"label": -1}

    def keys(self, for_tables: bool) -> dict[str, Key]:
        return {"mask": MASK_KEY}

    def parse(self, values: Batch, frame: Frame) -> Batch:
        """In 16 bits, as the cache holds every pixel."""

        def one(content: tf.Tensor) -> tf.Tensor:
            mask = tf.io.decode_png(content, channels=1)[..., 0]
            mask = tf.cast(_letterbox(mask, frame.size) if frame.letterbox else mask, tf.int16)
            return tf.ensure_shape(tf.where(mask == IGNORED, np.int16(-1), mask), frame.size)

        spec = tf.TensorSpec(frame.size, tf.int16)
        return {"label": tf.map_fn(one, values["mask"], fn_output_signature=spec)}

    def moved(self, batch: Batch, affine: Affine) -> Batch:
        masks = batch["label"]
        sides = tf.constant(tuple(masks.shape[1:]), tf.float32)
        back = tf.linalg.inv(affine.matrix) * sides
        steps = back * (affine.divisor / sides)[:, :, None]
        first = (affine.divisor / sides / 2 - affine.shift)[:, None] @ back - 0.5
        classes = tf.cast(masks, tf.int32)[..., None]
        moved = resampled(classes, tf.concat([steps, first], axis=1), -1.0, "NEAREST")
        return {"label": tf.cast(moved[..., 0], tf.int16)}

    def renumbered(self, batch: Batch, numbers: np.ndarray) -> Batch:
        return {"label": tf.gather(np.insert(numbers, 0, -1), self.for_users(batch) + 1)}

    def for_users(self, batch: Batch) -> tf.Tensor:
        return tf.cast(batch["label"], tf.int32)


def _letterbox(mask: tf.Tensor, size: Size) -> tf.Tensor:
    sides = tf.unstack(tf.cast(tf.shape(mask), tf.float32), 2)
    scale = letterboxing.fit(sides[0], sides[1], size)
    mask = tf.pad(mask, [[1, 1], [1, 1]], constant_values=IGNORED)
    for axis, side in enumerate(sides):
        centres = tf.range(size[axis], dtype=tf.float32) + (1 - size[axis]) / 2
        under = tf.clip_by_value(tf.floor(centres / scale + side / 2), -1, side)
        mask = tf.gather(mask, tf.cast(under, tf.int32) + 1, axis=axis)
    return mask


TASK = Masks()
