"""Columns that hold a list for each row, taken apart and put together."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def owners(column: pa.ChunkedArray) -> np.ndarray:
    """The row of every item."""
    return np.repeat(np.arange(len(column)), pc.list_value_length(column).fill_null(0).to_numpy())


def flattened(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.ChunkedArray]:
    """The row of every item, and the items."""
    return owners(column), pc.list_flatten(column)


def gathered(owner: np.ndarray, items: np.ndarray | pa.Array, rows: int) -> pa.Array:
    """A list for each of so many rows. `owner` is sorted, and has the row of every item."""
    return pa.ListArray.from_arrays(owner.searchsorted(np.arange(rows + 1)).astype(np.int32), items)
