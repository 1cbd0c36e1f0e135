"""Moving a box's edges to where the cells that lie on them say they are.

A cell at an object's centre sees its edges only from afar. So every cell also gives, for each of
the four kinds of edge, the way from its middle to the nearest one, and the log of its vote's
weight. That makes eight channels.
"""

from typing import Any

import keras
import numpy as np
from keras import ops

CHANNELS = 8
# The cells that vote on an edge: in steps across it, and at shares of its length.
_ACROSS, _ALONG = np.array(np.meshgrid([-1, 0, 1, 2], [0.35, 0.5, 0.65]), np.float32).reshape(2, -1)
# Before any learning, all the votes together weigh about as much as the box's own edge.
_FIRST_WEIGHT = 1 / 8
_LARGEST_LOG = 6.0


def refined(boxes: Any, votes: Any) -> Any:
    """[B,K,4] better `boxes`, in cells, by the `votes` [B,h,w,8] of the cells near their edges."""
    rows, columns = votes.shape[1:3]
    edges = ops.expand_dims(boxes, -1)
    top, left, bottom, right = ops.split(rough := ops.stop_gradient(edges), 4, axis=2)
    start, end = ops.concatenate([left, top] * 2, 2), ops.concatenate([right, bottom] * 2, 2)
    across = _cells(ops.floor(rough - 0.5) + _ACROSS, rows, columns)
    along = _cells(start + (end - start) * _ALONG, columns, rows)
    cells = across * _by_edge(columns, 1) + along * _by_edge(1, columns)

    places = keras.layers.Flatten(dtype="int32")(
        cells * CHANNELS + np.arange(0, CHANNELS, 2, dtype=np.int32)[:, None]
    )
    flat, unflatten = keras.layers.Flatten()(votes), keras.layers.Reshape((-1, 4, len(_ACROSS)))
    offsets, logs = (unflatten(ops.take_along_axis(flat, places + i, 1)) for i in (0, 1))

    middles = ops.cast(across, "float32") + 0.5
    nearness = -0.5 * ops.square(middles - rough)
    weights = _FIRST_WEIGHT * ops.exp(ops.minimum(logs, _LARGEST_LOG) + nearness)
    return boxes + ops.sum(weights * (middles + offsets - edges), -1) / (1 + ops.sum(weights, -1))


def _cells(positions: Any, for_level: int, for_upright: int) -> Any:
    """Whole positions, within the grid's sides."""
    cells = ops.maximum(ops.cast(positions, "int32"), 0)
    return ops.minimum(cells, _by_edge(for_level, for_upright) - 1)


def _by_edge(for_level: int, for_upright: int) -> np.ndarray:
    """[4,1] for the top, left, bottom and right edge."""
    return np.array([[for_level], [for_upright]] * 2, np.int32)
