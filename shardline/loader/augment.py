"""Seeded augmentation of whole batches. Labels move with the pixels."""

import math
from collections.abc import Sequence

import tensorflow as tf

from shardline.config.spec import Augment
from shardline.loader.affine import Affine, resampled
from shardline.loader.pixels import to_uint8
from shardline.loader.tasks.task import LoaderTask
from shardline.loader.tensors import Batch, padded


def augment(batch: Batch, task: LoaderTask, settings: Augment, seed: tf.Tensor, most: int) -> Batch:
    """Changes each of up to `most` images in its own way, as decided by `seed` [2]."""
    images, batch = batch["image"], dict(batch)
    draws = tf.random.stateless_uniform([10, tf.shape(images)[0]], seed, -1, 1)
    if settings.flip != "none":
        images, affine = _flipped(images, settings.flip, tf.transpose(draws[:2]) > 0)
        batch |= task.moved(batch, affine)
    turns = settings.turn or settings.quarter_turns
    if settings.scale or settings.shift or turns:
        side = 1 + settings.scale * draws[2, :, None]
        start = (1 - side) / 2 + settings.shift * tf.transpose(draws[3:5])
        if turns:
            degrees = settings.turn * draws[8]
            if settings.quarter_turns:
                degrees += 90 * tf.floor(2 * draws[9])
            images, affine = _turned_and_cropped(images, degrees, start, side)
        else:
            images, affine = cropped(images, start, side, most, images.shape[1:3])
        batch |= task.moved(batch, affine)
        batch |= task.clipped(batch)
    strengths = (settings.brightness, settings.contrast, settings.saturation)
    if any(strengths):
        factors = 1 + tf.constant(strengths, tf.float32)[:, None] * draws[5:8]
        images = _recoloured(tf.cast(images, tf.float32), *tf.unstack(factors, 3))
    return batch | {"image": images if images.dtype == tf.uint8 else to_uint8(images)}


def _flipped(images: tf.Tensor, flip: str, chosen: tf.Tensor) -> tuple[tf.Tensor, Affine]:
    """Mirrors each image along those of its `chosen` [B,2] axes that `flip` allows."""
    allowed = [flip in (direction, "both") for direction in ("vertical", "horizontal")]
    for axis in (axis for axis in (0, 1) if allowed[axis]):
        images = tf.where(chosen[:, axis, None, None, None], tf.reverse(images, [axis + 1]), images)
    return images, Affine.about_centre(tf.where(chosen & allowed, -1.0, 1.0))


def cropped(
    images: tf.Tensor, start: tf.Tensor, side: tf.Tensor, most: int, size: Sequence[int]
) -> tuple[tf.Tensor, Affine]:
    """Each image's window from `start` [B,2] of `side` [B,1 or 2], both from 0 to 1, at `size`."""
    old, new = (tf.constant(tuple(sides), tf.float32) for sides in (images.shape[1:3], size))
    # crop_and_resize wants the centres of the first and last pixel, where boxes use their edges.
    first = (start * old + side * (old / new) / 2 - 0.5) / tf.maximum(old - 1, 1)
    span = side * (old / new) * ((new - 1) / tf.maximum(old - 1, 1))
    windows = tf.concat([first, first + span], axis=1)
    # Given an unknown number of windows, TensorFlow prints a long false alarm in every epoch.
    filled = (padded(values, most, axis=0) for values in (images, windows))
    crops = tf.image.crop_and_resize(*filled, tf.range(most), tuple(size))[: tf.shape(side)[0]]
    crops = tf.ensure_shape(crops, [images.shape[0], *size, images.shape[-1]])
    return crops, Affine(tf.linalg.diag(tf.ones_like(start)), -start, side)


def _turned_and_cropped(
    images: tf.Tensor, degrees: tf.Tensor, start: tf.Tensor, side: tf.Tensor
) -> tuple[tf.Tensor, Affine]:
    """Turns each image about its centre, and takes the window of `cropped` in the same pass."""
    sides = tf.constant(tuple(images.shape[1:3]), tf.float32)
    cos, sin = (function(degrees * (math.pi / 180)) for function in (tf.cos, tf.sin))
    turn = tf.reshape(tf.stack([cos, -sin, sin, cos], axis=1), [-1, 2, 2])
    # Points run from 0 to 1 along both sides, so they are turned in pixels and scaled back.
    matrix = turn * sides[:, None] / sides
    affine = Affine(matrix, 0.5 - tf.reduce_sum(matrix, axis=1) / 2 - start, side)

    back = tf.linalg.matrix_transpose(turn)
    first = ((start - 0.5) * sides + side / 2)[:, None] @ back + (sides - 1) / 2
    steps = tf.concat([back * side[:, None], first], axis=1)
    return resampled(tf.cast(images, tf.float32), steps, 0.0, "BILINEAR"), affine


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
