"""Labels with a column for each class: float32 `label` [B,C]."""

import numpy as np
import tensorflow as tf

from shardline.loader.tasks.task import LoaderTask
from shardline.loader.tensors import Batch


class ColumnForEachClass(LoaderTask):
    absent: float
    """What stands in the column of a class that the dataset does not have."""

    def renumbered(self, batch: Batch, numbers: np.ndarray) -> Batch:
        width = len(numbers)
        sources = np.full(numbers.max() + 1, width)
        sources[numbers[numbers >= 0]] = np.flatnonzero(numbers >= 0)
        return {"label": tf.gather(self.widened(batch, width + 1)["label"], sources, axis=1)}

    def widened(self, batch: Batch, classes: int) -> Batch:
        more = [[0, 0], [0, classes - batch["label"].shape[1]]]
        return {"label": tf.pad(batch["label"], more, constant_values=self.absent)}
