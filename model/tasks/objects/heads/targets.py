"""What a heat map should show, drawn only in a window around each object."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from shardline.loader.tensors import Batch

# The spread of an object's peak: a share of its side, but never much under a cell.
_SIGMA_OF_SIDE, _LEAST_SIGMA = 0.09, 0.6
# Farther from its centre than this many sigmas, a bell is below 4e-6.
_WINDOW_SIGMAS = 5
# Windows are drawn about this many cells at a time, which bounds memory however large they are.
_CELLS_AT_ONCE = 1 << 20


class Objects(NamedTuple):
    """The M objects of a batch, without padding. Lengths are in cells."""

    image: tf.Tensor
    label: tf.Tensor
    centre: tf.Tensor
    size: tf.Tensor
    is_real: tf.Tensor
    """False for an object that is left out of the loss."""


class Targets(NamedTuple):
    """A row for each cell of each image."""

    marks: tf.Tensor
    """[cells*C,3] by class: centres in the cell, the sum of bells, left-out objects over it."""
    weight: tf.Tensor
    """[cells] the largest share of one object's bell that lies in the cell."""
    owner: tf.Tensor
    """[cells] that object's number plus 1, or 0 for none."""


def objects_in(batch: Batch, left_out: tf.Tensor, extent: np.ndarray) -> Objects:
    """`extent` is an image's height and width in cells."""
    places = tf.where(batch["classes"] >= 0)
    corners = tf.reshape(tf.gather_nd(batch["boxes"], places), [-1, 2, 2]) * extent
    centres, sizes = tf.reduce_mean(corners, axis=1), corners[:, 1] - corners[:, 0]
    labels, is_real = (tf.gather_nd(values, places) for values in (batch["classes"], ~left_out))
    return Objects(tf.cast(places[:, 0], tf.int32), labels, centres, sizes, is_real)


def draw(objects: Objects, images: tf.Tensor, grid: tuple[int, int], classes: int) -> Targets:
    """Segment sums do the drawing: on the CPU they add in a fixed order."""
    cells = images * grid[0] * grid[1]
    sigma = tf.maximum(objects.size * _SIGMA_OF_SIDE, _LEAST_SIGMA)
    radius = tf.where(objects.is_real[:, None], _WINDOW_SIGMAS * sigma, objects.size / 2 + 0.5)
    first, end = (
        tf.cast(tf.clip_by_value(edge, 0.0, tf.constant([grid], tf.float32)), tf.int32)
        for edge in (objects.centre - radius, objects.centre + radius + 1)
    )
    height, width = tf.unstack(end - first, 2, axis=1)
    areas = tf.cast(height * width, tf.int64)
    ends, count = tf.cumsum(areas), tf.size(areas)
    starts = ends - areas

    def add_windows(done: tf.Tensor, so_far: Targets) -> tuple[tf.Tensor, Targets]:
        stop = tf.searchsorted(starts, starts[done : done + 1] + _CELLS_AT_ONCE)[0]
        # One entry for each cell of each window, and the number of the object that it belongs to.
        entries = tf.range(starts[done], ends[stop - 1])
        number = tf.searchsorted(ends, entries, "right")
        own = Objects(*(tf.gather(values, number) for values in objects))
        within = tf.cast(entries - tf.gather(starts, number), tf.int32)
        across = tf.gather(width, number)
        place = tf.gather(first, number) + tf.stack([within // across, within % across], axis=1)
        cell = (own.image * grid[0] + place[:, 0]) * grid[1] + place[:, 1]

        offset = tf.cast(place, tf.float32) + 0.5 - own.centre
        real = tf.cast(own.is_real, tf.float32)
        bell = real * tf.exp(-0.5 * tf.reduce_sum(tf.square(offset / tf.gather(sigma, number)), 1))
        is_peak = tf.reduce_all((offset > -0.5) & (offset <= 0.5), axis=1) & own.is_real
        is_left_out = tf.reduce_all(tf.abs(offset) <= own.size / 2 + 0.5, axis=1) & ~own.is_real
        marks = tf.stack([tf.cast(is_peak, tf.float32), bell, tf.cast(is_left_out, tf.float32)], 1)
        marks = tf.math.unsorted_segment_sum(marks, cell * classes + own.label, cells * classes)

        volume = tf.math.unsorted_segment_sum(bell, number, count)
        share = bell / tf.maximum(tf.gather(volume, number), 1e-6)
        weight = tf.math.unsorted_segment_max(share, cell, cells)
        winners = tf.where(share == tf.gather(weight, cell), number + 1, count)
        owner = tf.math.unsorted_segment_min(winners, cell, cells)
        return stop, Targets(
            so_far.marks + marks,
            tf.maximum(weight, so_far.weight),
            tf.where(weight > so_far.weight, owner, so_far.owner),
        )

    blank = Targets(tf.zeros([cells * classes, 3]), tf.zeros([cells]), tf.zeros([cells], tf.int32))
    return tf.while_loop(
        lambda done, _: done < count, add_windows, (0, blank), parallel_iterations=1
    )[1]
