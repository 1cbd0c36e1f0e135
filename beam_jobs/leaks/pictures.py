"""The source images of an index, for comparing a few of them in this process."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.indexing.index import Index
from shardline.dataset.resemblance import Pictures


def of(index: Index) -> Pictures:
    def read(numbers: np.ndarray, side: int) -> Iterator[Image.Image]:
        rows = index.take(numbers, references.COLUMNS).to_pylist()
        for row, content in zip(rows, references.read_checked(rows), strict=True):
            yield references.source_image(row, content, index.scale.levels, at_least=side)

    return Pictures(read)


def in_order(index: Index, chosen: np.ndarray) -> np.ndarray:
    """The rows where `chosen` [N] is true, in an order that is not that of the files."""
    rows = np.flatnonzero(chosen)
    return rows[np.argsort(index.column("hash")[rows], kind="stable")]
