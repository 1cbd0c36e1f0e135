"""Pasting copies of an image's objects against others, which teaches to tell touching ones apart.

Most datasets have few objects that touch, and a detector then draws one box around two.
"""

import math

import numpy as np
import tensorflow as tf

from shardline.loader.pixels import to_uint8
from shardline.loader.tensors import Batch
from shardline.model.tasks.objects.heads import suppression

_SHARE_OF_IMAGES, _MOST_COPIES = 0.4, 2
# The distance between the two centres, where 1 leaves the boxes side by side.
_NEAREST, _FARTHEST = 0.55, 0.9
# A copy may hide at most this share of any object.
_MOST_HIDDEN = 0.5
# An object this near the image's edge may be cut off by it.
_MARGIN = 0.005


def with_neighbours(example: Batch, seed: tf.Tensor) -> Batch:
    """One example with room for two more objects, which some images get."""
    is_wanted = tf.random.stateless_uniform([], seed) < _SHARE_OF_IMAGES
    for number in range(_MOST_COPIES):
        draws = tf.random.stateless_uniform([4], tf.random.fold_in(seed, number))
        example = _with_copy(example, is_wanted, draws)
    return example


def _with_copy(example: Batch, is_wanted: tf.Tensor, draws: tf.Tensor) -> Batch:
    image, boxes, classes = example["image"], example["boxes"][0], example["classes"][0]
    sides, is_real = np.array(image.shape[1:3], np.float32), (classes >= 0) & ~example["crowd"][0]
    counts = tf.cumsum(tf.cast(is_real, tf.float32))
    chosen = tf.argmax(tf.cast(counts > draws[:2, None] * counts[-1], tf.int32), axis=1)
    own, other = tf.unstack(tf.reshape(tf.gather(boxes, chosen), [2, 2, 2]))

    way = tf.stack([tf.sin(2 * math.pi * draws[2]), tf.cos(2 * math.pi * draws[2])])
    way *= (_NEAREST + draws[3] * (_FARTHEST - _NEAREST)) / tf.reduce_max(tf.abs(way))
    reach = (own[1] - own[0] + other[1] - other[0]) / 2
    shift = tf.round((tf.reduce_mean(other - own, axis=0) + way * reach) * sides)
    box = tf.reshape(own + shift / sides, [4])

    hidden, _ = suppression.shared_and_union(box, boxes)
    is_in_view = hidden <= _MOST_HIDDEN * suppression.area(boxes[:, 2:] - boxes[:, :2])
    is_whole = tf.abs(tf.concat([box, tf.reshape(own, [4])], 0) - 0.5) < 0.5 - _MARGIN
    fits = is_wanted & (counts[-1] > 0) & tf.reduce_all(is_whole) & tf.reduce_all(is_in_view)

    def pasted() -> tf.Tensor:
        pixels, opacity = tf.cast(image, tf.float32), _opacity(box, sides)
        moved = tf.roll(pixels, tf.cast(shift, tf.int32), [1, 2])
        return tf.ensure_shape(to_uint8(pixels + opacity * (moved - pixels)), image.shape)

    added = {"boxes": box, "classes": tf.where(fits, tf.gather(classes, chosen[0]), -1)}
    added["crowd"] = tf.constant(False)
    labels = {name: tf.concat([example[name], v[None, None]], 1) for name, v in added.items()}
    return example | labels | {"image": tf.cond(fits, pasted, lambda: image)}


def _opacity(box: tf.Tensor, sides: np.ndarray) -> tf.Tensor:
    """[H,W,1] a rounded square that fades out, as a sharp seam would give the box away."""
    centre, half = (box[:2] + box[2:]) / 2, (box[2:] - box[:2]) / 2
    y, x = (((tf.range(side) + 0.5) / side - centre[i]) / half[i] for i, side in enumerate(sides))
    distance = (y[:, None] ** 4 + x**4) ** 0.25
    return tf.clip_by_value((1.15 - distance) / 0.25, 0, 1)[..., None]
