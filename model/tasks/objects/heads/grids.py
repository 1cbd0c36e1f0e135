"""Finding and reading the cells of an output map, in operations that every export has."""

from typing import Any

import numpy as np
from keras import ops


def steps_within(radius: int) -> np.ndarray:
    """[W,2] the steps down and across from a cell to each of those in a square around it."""
    return np.indices((2 * radius + 1,) * 2, np.int32).reshape(2, -1).T - radius


def row_and_column(cells: Any, columns: int) -> tuple[Any, Any]:
    """Of cells that are numbered row by row."""
    row = cells // columns
    return row, cells - row * columns


def at_cells(maps: Any, row: Any, column: Any, channel: Any) -> Any:
    """The values of maps [B,h,w,c] at places [B,...]."""
    _, rows, columns, channels = maps.shape
    places = (row * columns + column) * channels + channel
    flat = ops.reshape(places, (-1, int(np.prod(places.shape[1:]))))
    values = ops.take_along_axis(ops.reshape(maps, (-1, rows * columns * channels)), flat, 1)
    return ops.reshape(values, (-1, *places.shape[1:]))
