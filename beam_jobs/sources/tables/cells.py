"""A column's cells: Arrow text from a text table, or Python values from JSON Lines or Parquet."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import pyarrow as pa

Column: TypeAlias = pa.Array | list[Any]


def values(column: Column) -> list[Any]:
    return column if isinstance(column, list) else column.to_pylist()


def texts(column: Column) -> pa.Array:
    """The cells that are text, with null for the others."""
    if not isinstance(column, list):
        return column
    return pa.array([cell if isinstance(cell, str) else None for cell in column], pa.string())


def joined(columns: Sequence[Column]) -> Column:
    if any(isinstance(column, list) for column in columns):
        return list(itertools.chain(*map(values, columns)))
    return pa.concat_arrays(columns) if len(columns) > 1 else columns[0]


def distinct(column: Column) -> int:
    return len(set(map(str, column)) if isinstance(column, list) else column.unique())


def mapped(function: Callable[[Any], str], column: Column) -> pa.Array:
    """The function of each cell, worked out once for each distinct text."""
    if isinstance(column, list):
        of_text = functools.cache(function)
        return texts([of_text(c) if isinstance(c, str) else function(c) for c in column])
    coded = column.dictionary_encode()
    return texts(list(map(function, values(coded.dictionary)))).take(coded.indices)
