"""The head for images with several objects, after CenterNet (Zhou et al., 2019).

The output is [B,h,w,C+4+5K]: the objects' heat map, then the way (y, x) from a cell's middle to
each point of the object whose centre lies there, and then the `spots`. The way says roughly where a
point is, and so whose it is. The best cell near there says where exactly.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from shardline.loader.tasks.keypoints import in_view
from shardline.loader.tensors import Batch
from shardline.model.serving.card import Design
from shardline.model.tasks.keypoints import spots
from shardline.model.tasks.objects.heads import grids, heatmap, suppression

# In cells: how far from a point its map learns, and how far from the rough place it is looked for.
_LEARNT_WITHIN, _SOUGHT_WITHIN = 6, 4
# How far off a rough place usually is, as a share of the object's size, and at least in cells.
_ROUGHNESS, _LEAST_ROUGHNESS = 0.1, 0.5
_FOUR_CELLS = np.array([*np.ndindex(2, 2)], np.float32)
_BOX_WEIGHT, _WAY_WEIGHT = 0.2, 4


def head(features: Any, design: Design) -> Any:
    count = len(design.points)
    ways = keras.layers.Conv2D(2 * count, 1, kernel_initializer="zeros", name="ways")(features)
    parts = [heatmap.head(features, design), ways, spots.layer(features, count)]
    return keras.layers.Concatenate()(parts)


def loss(batch: Batch, outputs: tf.Tensor, design: Design) -> tf.Tensor:
    boxes, ways, maps = _parts(outputs, design)
    grid = spots.Grid.of(outputs, design.size)
    seen = tf.cast(tf.where(in_view(batch)["visible"] & ~batch["crowd"][..., None]), tf.int32)
    corners = tf.reshape(tf.gather_nd(batch["boxes"], seen[:, :2]), [-1, 2, 2]) * grid.extent
    # The four cells nearest to an object's centre learn the ways to its points.
    cells = tf.floor(tf.reduce_mean(corners, 1, keepdims=True) - 0.5) + _FOUR_CELLS
    cells = tf.clip_by_value(cells, 0.0, [[[grid.rows - 1.0, grid.columns - 1.0]]])
    row, column = tf.unstack(tf.cast(cells, tf.int32), 2, axis=-1)
    ways = tf.reshape(ways, [-1, grid.rows, grid.columns, len(design.points), 2])
    image, point = seen[:, :1] + tf.zeros_like(row), seen[:, 2:] + tf.zeros_like(row)
    own = tf.gather_nd(ways, tf.stack([image, row, column, point], -1))
    wanted = tf.gather_nd(batch["points"], seen)[:, None] * grid.extent - cells - 0.5
    misses = tf.reduce_mean(tf.abs(own - wanted / _usual_side(design, grid)), axis=[1, 2])
    return (
        _BOX_WEIGHT * heatmap.loss(batch, boxes, design)
        + _WAY_WEIGHT * spots.mean_by_image(misses, seen[:, 0], tf.shape(outputs)[0])
        + spots.loss(batch, maps, grid, _LEARNT_WITHIN)
    )


def decode(outputs: Any, design: Design) -> dict[str, Any]:
    """The objects in order, as the heat map gives them, with their `points` and `point_scores`."""
    boxes, ways, maps = _parts(outputs, design)
    grid = spots.Grid.of(outputs, design.size)
    found = suppression.without_repeats(**heatmap.decode(boxes, design))
    near, far = (
        [found["boxes"][..., i : i + 1] * float(grid.extent[i % 2]) for i in pair]
        for pair in ((0, 1), (2, 3))
    )

    def cell(place: Any, axis: int) -> Any:
        return ops.cast(ops.clip(place, 0.0, grid[axis] - 0.5), "int32")

    centre = [cell((near[axis] + far[axis]) / 2, axis) for axis in (0, 1)]
    first, usual = 2 * np.arange(len(design.points), dtype=np.int32), _usual_side(design, grid)
    y, x = (
        grids.at_cells(ways, centre[0], centre[1], first + axis) * usual
        + ops.cast(centre[axis], "float32")
        + 0.5
        for axis in (0, 1)
    )
    row, column = cell(y, 0), cell(x, 1)
    window = spots.around(maps, row, column, _SOUGHT_WITHIN)
    gaps = ops.square(window.y - ops.expand_dims(y, -1))
    gaps += ops.square(window.x - ops.expand_dims(x, -1))
    spread = _ROUGHNESS * ops.maximum(far[0] - near[0], far[1] - near[1]) + _LEAST_ROUGHNESS
    likely = window.logits - gaps / ops.expand_dims(2 * ops.square(spread), -1)
    down, across = spots.best(likely, 2 * _SOUGHT_WITHIN + 1)
    row, column = row + down - _SOUGHT_WITHIN, column + across - _SOUGHT_WITHIN
    return found | spots.refined(maps, row, column, spots.log_total(window.logits), grid)


def _parts(outputs: Any, design: Design) -> tuple[Any, Any, Any]:
    first, last = len(design.classes) + 4, len(design.classes) + 4 + 2 * len(design.points)
    return outputs[..., :first], outputs[..., first:last], outputs[..., last:]


def _usual_side(design: Design, grid: spots.Grid) -> float:
    """In cells. It is the unit of the ways, which keeps them small."""
    assert design.size
    return max(1.0, float(max(design.box) * grid.extent[0] / design.size[0]))
