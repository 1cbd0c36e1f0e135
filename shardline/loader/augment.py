"""Seeded augmentation of whole batches. Boxes move with the pixels."""

import tensorflow as tf

from shardline.config.spec import Augment
from shardline.loader.parsing import Batch, padded
from shardline.loader.pixels import to_uint8

# An object with less than this share left in view counts as neither there nor absent.
_VISIBLE_SHARE = 0.4
# With less than this it is marked `cut`: nobody can say whether a labeller would have drawn it.
_WHOLE_SHARE = 0.85


def augment(batch: Batch, settings: Augment, seed: tf.Tensor, most: int) -> Batch:
    """Changes each of up to `most` images in its own way, as decided by `seed` [2]."""
    count = tf.shape(batch["image"])[0]
    draws = tf.random.stateless_uniform([8, count], seed, -1, 1)
    batch = dict(batch)
    for axis, direction in ((1, "vertical"), (2, "horizontal")):
        if settings.flip in (direction, "both"):
            batch |= _flipped(batch, axis, draws[axis - 1] > 0)
    if settings.scale or settings.shift:
        side = 1 + settings.scale * draws[2]
        start = (1 - side[:, None]) / 2 + settings.shift * tf.transpose(draws[3:5])
        batch |= _cropped(batch, start, side[:, None], most)
    strengths = (settings.brightness, settings.contrast, settings.saturation)
    if any(strengths):
        factors = 1 + tf.constant(strengths, tf.float32)[:, None] * draws[5:]
        batch["image"] = _recoloured(tf.cast(batch["image"], tf.float32), *tf.unstack(factors, 3))
    if batch["image"].dtype != tf.uint8:
        batch["image"] = to_uint8(batch["image"])
    return batch


def _flipped(batch: Batch, axis: int, chosen: tf.Tensor) -> Batch:
    images = batch["image"]
    result = {"image": tf.where(chosen[:, None, None, None], tf.reverse(images, [axis]), images)}
    if "boxes" in batch:
        corners = tf.unstack(batch["boxes"], axis=-1)
        corners[axis - 1], corners[axis + 1] = 1 - corners[axis + 1], 1 - corners[axis - 1]
        result["boxes"] = tf.where(chosen[:, None, None], tf.stack(corners, -1), batch["boxes"])
    return result


def _cropped(batch: Batch, start: tf.Tensor, side: tf.Tensor, most: int) -> Batch:
    """Fills each image with its window from `start` [B,2] of `side` [B,1], both from 0 to 1."""
    size = tuple(batch["image"].shape[1:3])
    sides = tf.constant(size, tf.float32)
    # crop_and_resize wants the centres of the first and last pixel, where boxes use their edges.
    first = (start * sides + side / 2 - 0.5) / (sides - 1)
    windows = tf.concat([first, first + side], axis=1)
    # Given an unknown number of windows, TensorFlow prints a long false alarm in every epoch.
    filled = (padded(values, most, axis=0) for values in (batch["image"], windows))
    images = tf.image.crop_and_resize(*filled, tf.range(most), size)[: tf.shape(side)[0]]
    images = tf.ensure_shape(images, batch["image"].shape)
    if "boxes" not in batch:
        return {"image": images}
    moved = (batch["boxes"] - tf.tile(start, [1, 2])[:, None]) / side[:, None]
    boxes = tf.clip_by_value(moved, 0, 1)
    visible = tf.math.divide_no_nan(_area(boxes), _area(moved))
    return {
        "image": images,
        "boxes": boxes,
        "classes": tf.where(visible > 0, batch["classes"], -1),
        "crowd": batch["crowd"] | (visible < _VISIBLE_SHARE),
        "cut": visible < _WHOLE_SHARE,
    }


def _area(boxes: tf.Tensor) -> tf.Tensor:
    return tf.reduce_prod(boxes[..., 2:] - boxes[..., :2], axis=-1)


def _recoloured(
    images: tf.Tensor, brightness: tf.Tensor, contrast: tf.Tensor, saturation: tf.Tensor
) -> tf.Tensor:
    """All three as one matrix and offset for each image. None of them turns a hue."""
    channels = images.shape[-1]
    flat = tf.reshape(images, [-1, images.shape[1] * images.shape[2], channels])
    mean = tf.reduce_mean(flat, axis=[1, 2])
    saturation = saturation[:, None, None]
    matrix = saturation * tf.eye(channels) + (1 - saturation) / channels
    matrix *= (brightness * contrast)[:, None, None]
    offset = (brightness * (1 - contrast) * mean)[:, None, None]
    return tf.reshape(tf.matmul(flat, matrix) + offset, [-1, *images.shape[1:]])
