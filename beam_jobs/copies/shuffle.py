"""Passing records from one Beam job to the next, regrouped by bucket, through files.

Beam's own shuffle would take each record as a Python object, and on one machine holds them all in
the driver's memory.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardline.runtime import hashing, storage


class Piece(NamedTuple):
    """Records of one file."""

    path: str
    first: int
    records: int


def scatter(folder: str, records: np.ndarray, buckets: np.ndarray, count: int) -> pa.Table:
    """Stores records in the order of their buckets, of which there are `count`.

    Returns a unit's result, for `divide`.
    """
    content = records.take(np.argsort(buckets, kind="stable")).tobytes()
    storage.write(path := f"{folder}/{hashing.of_bytes(content):016x}", content, durable=False)
    return pa.table(
        {"path": [path], "bytes": [len(content)], "sizes": [np.bincount(buckets, minlength=count)]}
    )


def is_whole(result: pa.Table) -> bool:
    """Whether the records that a unit's result refers to, if any, have survived a crash."""
    if "path" not in result.column_names:
        return True
    file = storage.stat(result["path"][0].as_py())
    return file is not None and file.size == result["bytes"][0].as_py()


def divide(results: Sequence[pa.Table], among: range, most: int) -> Iterator[list[Piece]]:
    """Shares of some buckets. Each has whole buckets, and about `most` records or fewer."""
    stored = pa.concat_tables(results)
    sizes = np.stack(stored["sizes"].to_numpy())
    starts, totals = np.cumsum(sizes, axis=1) - sizes, sizes[:, among].sum(axis=0)
    share = (np.cumsum(totals) - totals) // most
    for own in np.split(np.array(among), np.flatnonzero(np.diff(share)) + 1):
        spans = (
            stored["path"].to_pylist(),
            starts[:, own[0]].tolist(),
            sizes[:, own].sum(axis=1).tolist(),
        )
        if pieces := [piece for piece in map(Piece, *spans) if piece.records]:
            yield pieces


def gather(pieces: Sequence[Piece], kind: np.dtype) -> np.ndarray:
    """The records of a share. Within a bucket they keep the order of the results."""
    size = kind.itemsize
    parts = (storage.read(path, first * size, records * size) for path, first, records in pieces)
    return np.frombuffer(b"".join(parts), kind)
