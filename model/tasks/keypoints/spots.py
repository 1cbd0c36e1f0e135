"""A heat map for each point, whose cells also say where exactly the point lies.

Maps are [B,h,w,3K]: for each point a logit, and the way (y, x) to it from the cell's middle. The
logits are compared by a softmax, so a map learns only from the objects on which its point is seen.
Lengths are in cells.
"""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from shardline.loader.tasks.keypoints import in_view
from shardline.loader.tensors import Batch
from shardline.model.tasks.objects.heads.grids import at_cells, row_and_column, steps_within

_SIGMA = 0.6
_NEVER = -1e4


class Grid(NamedTuple):
    rows: int
    columns: int
    extent: np.ndarray
    """The image's height and width. The last cells may reach past it."""

    @classmethod
    def of(cls, outputs: Any, size: Any) -> "Grid":
        rows, columns = outputs.shape[1:3]
        cell_sides = np.ceil(np.divide(size, (rows, columns)))
        return cls(rows, columns, (size / cell_sides).astype("float32"))


class Window(NamedTuple):
    """The W cells around a place, for each point of each object. All are [B,N,K,W]."""

    y: Any
    x: Any
    logits: Any
    """Very low where a cell lies outside the map."""


def layer(features: Any, points: int) -> Any:
    small = keras.initializers.RandomNormal(stddev=0.01)
    return keras.layers.Conv2D(3 * points, 1, kernel_initializer=small, name="spots")(features)


def loss(batch: Batch, maps: tf.Tensor, grid: Grid, radius: int | None) -> tf.Tensor:
    """[B] the mean over visible points. Cells compete within `radius` of a point, or all do."""
    maps = tf.reshape(maps, [-1, grid.rows, grid.columns, maps.shape[-1] // 3, 3])
    seen = tf.cast(tf.where(in_view(batch)["visible"]), tf.int32)
    image, point = seen[:, :1], seen[:, 2:]
    places = tf.gather_nd(batch["points"], seen)[:, None] * grid.extent
    cells = tf.cast(places, tf.int32) + steps_within(radius or 2)
    inside = tf.clip_by_value(cells, 0, [[[grid.rows - 1, grid.columns - 1]]])
    each = tf.zeros_like(cells[..., 0])
    own = tf.gather_nd(maps, tf.stack([image + each, *tf.unstack(inside, 2, -1), point + each], -1))

    ways = places - tf.cast(cells, tf.float32) - 0.5
    penalty = tf.where(tf.reduce_all(cells == inside, axis=-1), 0.0, _NEVER)
    wanted = tf.nn.softmax(penalty - tf.reduce_sum(tf.square(ways), -1) / (2 * _SIGMA**2))
    if radius:
        total = tf.reduce_logsumexp(own[..., 0] + penalty, axis=1)
    else:
        total = tf.gather_nd(tf.reduce_logsumexp(maps[..., 0], [1, 2]), seen[:, ::2])
    misses = tf.reduce_sum(tf.abs(own[..., 1:] - ways), axis=-1)
    # Less the target's own entropy, so that a perfect map has no loss.
    each_cell = wanted * (misses - own[..., 0]) + tf.math.xlogy(wanted, wanted)
    return mean_by_image(total + tf.reduce_sum(each_cell, axis=1), image[:, 0], tf.shape(maps)[0])


def mean_by_image(losses: tf.Tensor, image: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
    counts = tf.math.unsorted_segment_sum(tf.ones_like(losses), image, images)
    return tf.math.unsorted_segment_sum(losses, image, images) / tf.maximum(counts, 1)


def around(maps: Any, row: Any, column: Any, radius: int) -> Window:
    """Where the cells around those at `row` and `column` [B,N,K] say that each point is."""
    steps, first = steps_within(radius), 3 * np.arange(row.shape[-1], dtype=np.int32)[:, None]
    row, column = (ops.expand_dims(own, -1) + steps[:, i] for i, own in enumerate((row, column)))
    down, across = ops.clip(row, 0, maps.shape[1] - 1), ops.clip(column, 0, maps.shape[2] - 1)
    logits, y, x = (at_cells(maps, down, across, first + part) for part in range(3))
    outside = ops.cast(ops.abs(row - down) + ops.abs(column - across), "float32")
    y, x = (way + ops.cast(cell, "float32") + 0.5 for way, cell in ((y, down), (x, across)))
    return Window(y, x, logits + _NEVER * outside)


def refined(maps: Any, row: Any, column: Any, total: Any, grid: Grid) -> dict[str, Any]:
    """`points` [B,N,K,2] from 0 to 1, as the cells around the best vote, and their `point_scores`.

    A score is those cells' share of the softmax, whose denominator has the log `total`.
    """
    y, x, logits = around(maps, row, column, 1)
    own = log_total(logits)
    votes = ops.exp(logits - ops.expand_dims(own, -1))
    places = [
        ops.sum(votes * way, -1) / float(side)
        for way, side in zip((y, x), grid.extent, strict=True)
    ]
    scores = ops.exp(ops.minimum(own - total, 0.0))
    return {"points": ops.stack(places, axis=-1), "point_scores": scores}


def log_total(logits: Any) -> Any:
    """`logsumexp` along the last axis, in operations that every export has."""
    most = ops.max(logits, axis=-1)
    return most + ops.log(ops.sum(ops.exp(logits - ops.expand_dims(most, -1)), axis=-1))


def best(logits: Any, width: int) -> tuple[Any, Any]:
    """The row and column of the greatest along the last axis, which has rows of `width` cells."""
    return row_and_column(ops.top_k(logits, 1)[1][..., 0], width)
