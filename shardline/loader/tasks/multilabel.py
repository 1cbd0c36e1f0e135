"""Several classes in a batch: float32 `label` [B,C] of 0 and 1."""

import tensorflow as tf

from shardline.fileformats.record_keys import Key
from shardline.loader.tasks.columns import ColumnForEachClass
from shardline.loader.tasks.task import Frame
from shardline.loader.tensors import Batch
from shardline.tasks.multilabel import IMAGE_LABELS, ROW_LABELS


class Multilabel(ColumnForEachClass):
    absent = 0.0

    def keys(self, for_tables: bool) -> dict[str, Key]:
        return {"label": ROW_LABELS if for_tables else IMAGE_LABELS}

    def parse(self, values: Batch, frame: Frame) -> Batch:
        return {"label": tf.reduce_sum(tf.one_hot(values["label"], frame.classes), axis=1)}


TASK = Multilabel()
