"""What a detector trains on in place of plain images: mosaics, tiles, and crops of features."""

import numpy as np
import tensorflow as tf

from shardline.config.spec import Augment
from shardline.loader.affine import Affine
from shardline.loader.augment import augment, cropped
from shardline.loader.pixels import to_uint8
from shardline.loader.tasks.objects import TASK
from shardline.loader.tensors import Batch
from shardline.model.networks import frozen
from shardline.model.tasks.objects import pasting
from shardline.model.tasks.objects.heads.edges import STRIDE

_MOSAIC_SHARE, _ZOOMED_SHARE = 0.25, 0.5
# The logs of a window's least and greatest side, and how far its two sides can stray from that.
_ZOOM, _STRETCH, _SHIFT = (-0.18, 0.3), 0.15, 0.1
# In cells of the finest map. Training takes windows of at most this side from larger maps.
_WINDOW = 512 // STRIDE
_SHARE_ON_OBJECTS = 0.5


def scene(example: Batch, settings: Augment | None, seed: tf.Tensor) -> Batch:
    """A view for the pretrained detector."""
    if settings:
        example = pasting.with_neighbours(example, tf.random.fold_in(seed, 2))
    return alone_or_in_mosaic(example, settings, seed)


def alone_or_in_mosaic(example: Batch, settings: Augment | None, seed: tf.Tensor) -> Batch:
    """One augmented image, or now and then four at half size, which teach small objects."""
    if not settings:
        return example
    four = {name: tf.repeat(values[:1], 4, axis=0) for name, values in example.items()}
    four = {n: tf.ensure_shape(v, [4, *example[n].shape[1:]]) for n, v in four.items()}
    four = augment(four, TASK, settings, seed, 4)
    images, ids = four.pop("image"), four.pop("id")

    def in_one_row(labels: Batch) -> Batch:
        return {n: tf.reshape(v, [1, 4 * v.shape[1], *v.shape[2:]]) for n, v in labels.items()}

    def alone() -> Batch:
        classes = tf.where(tf.range(4)[:, None] == 0, four["classes"], -1)
        return in_one_row(four | {"classes": classes}) | {"image": images[:1]}

    def mosaic() -> Batch:
        a, b, c, d = tf.split(tf.nn.avg_pool2d(tf.cast(images, tf.float32), 2, 2, "VALID"), 4)
        image = to_uint8(tf.concat([tf.concat([a, b], 2), tf.concat([c, d], 2)], 1))
        corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)
        boxes = (four["boxes"] + np.tile(corners, 2)[:, None]) / 2
        return in_one_row(four | {"boxes": boxes}) | {"image": image}

    draw = tf.random.stateless_uniform([], tf.random.fold_in(seed, 1))
    return tf.cond(draw < _MOSAIC_SHARE, mosaic, alone) | {"id": ids[:1]}


def zoomed_features(batch: Batch, seed: tf.Tensor) -> Batch:
    """A window of each example's maps. It is far cheaper than another pass through the body."""
    maps = frozen.features_in(batch)
    count, *grid = maps[0].shape[:3]
    part = np.minimum(1, _WINDOW / np.array(grid, np.float32))
    draws = tf.random.stateless_uniform([count, 6], seed)
    zoom = _ZOOM[0] + draws[:, :1] * (_ZOOM[1] - _ZOOM[0])
    side = part * tf.exp(zoom + _STRETCH * (2 * draws[:, 1:3] - 1))
    start = (1 - side) / 2 + ((1 - part) / 2 + _SHIFT * part) * (2 * draws[:, 3:5] - 1)
    # Resampled maps are smoother than those that prediction sees, so the rest move by whole cells.
    coarsest = np.array(maps[-1].shape[1:3], np.float32)
    aligned = tf.round(draws[:, 3:5] * (1 - part) * coarsest) / coarsest
    is_zoomed = draws[:, 5:] < _ZOOMED_SHARE
    start, side = tf.where(is_zoomed, start, aligned), tf.where(is_zoomed, side, part)
    for number, values in enumerate(maps):
        size = np.rint(part * tuple(values.shape[1:3])).astype(int).tolist()
        crops, affine = cropped(values, start, side, count, size)
        batch = batch | {f"{frozen.FEATURES}{number}": crops}
    return _following(batch, affine)


def tile(example: Batch, settings: Augment | None, seed: tf.Tensor, side: int) -> Batch:
    """A square of an image's own pixels: around one of its objects, or anywhere.

    Each class in the image is as likely to be chosen as any other, however few objects it has.
    """
    image, classes = example["image"], example["classes"][0]
    sides = np.array(image.shape[1:3], np.float32)
    size = np.minimum(sides, side)
    draws = tf.random.stateless_uniform([5], tf.random.fold_in(seed, 1))
    is_real = (classes >= 0) & ~example["crowd"][0]
    _, kind, counts = tf.unique_with_counts(tf.where(is_real, classes, -1))
    ends = tf.cumsum(tf.cast(is_real, tf.float32) / tf.cast(tf.gather(counts, kind), tf.float32))
    box = example["boxes"][0, tf.argmax(tf.cast(ends > draws[0] * ends[-1], tf.int32))]
    on_object = (draws[1] < _SHARE_ON_OBJECTS) & (ends[-1] > 0)
    near = (box[:2] + box[2:]) / 2 * sides - size * (0.1 + 0.8 * draws[2:4])
    corner = tf.where(on_object, near, draws[2:4] * sides - size / 2)
    corner = tf.floor(tf.clip_by_value(corner, 0.0, sides - size))

    begin = tf.pad(tf.cast(corner, tf.int32), [[1, 1]])
    piece = tf.slice(image, begin, [1, *size.astype(int).tolist(), image.shape[-1]])
    affine = Affine(tf.linalg.diag(sides / size)[None], -corner[None] / size, tf.ones([1, 1]))
    example = _following(example | {"image": piece}, affine)
    if not settings:
        return example
    changed = augment(example, TASK, settings, seed, 1)
    return changed | {"cut": changed["cut"] | example["cut"]}


def _following(batch: Batch, affine: Affine) -> Batch:
    """The batch with its boxes moved, and then cut to what is in view."""
    batch = batch | TASK.moved(batch, affine)
    return batch | TASK.clipped(batch)
