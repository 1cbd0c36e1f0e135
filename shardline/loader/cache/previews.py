"""Fetching the previews that a build kept of large JPEGs."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import tensorflow as tf

from shardline.dataset import Dataset, previews


class Previews:
    def __init__(self, folder: str, rows: pa.Table) -> None:
        self._folder, self._rows = folder, rows.sort_by("id").combine_chunks()
        self._ids = self._rows["id"].to_numpy()

    @classmethod
    def of(cls, dataset: Dataset, splits: Sequence[str]) -> "Previews | None":
        """Those of the named stored splits; None if the dataset has none."""
        if folder := previews.folder_for(dataset):
            return cls(folder, dataset.read_index(["id", *previews.COLUMNS], splits))
        return None

    def fetch(self, example_id: tf.Tensor, channels: int) -> tf.Tensor:
        """An example's preview [H,W,channels], which is empty if it has no such one."""

        def read(example_id: np.ndarray) -> np.ndarray:
            (row,) = self._rows.slice(int(self._ids.searchsorted(example_id)), 1).to_pylist()
            pixels = previews.read(self._folder, row)
            if pixels is None or pixels.shape[2] != channels:
                return np.zeros((0, 0, channels), np.uint8)
            return pixels

        pixels = tf.numpy_function(read, [example_id], tf.uint8, stateful=False)
        return tf.ensure_shape(pixels, [None, None, channels])
