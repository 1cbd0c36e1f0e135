"""Regression in a batch: float32 `label` [B,T], with NaN for a target that an example lacks."""

import math

import tensorflow as tf

from shardline.fileformats.record_keys import Key
from shardline.loader.tasks.columns import ColumnForEachClass
from shardline.loader.tasks.task import Frame
from shardline.loader.tensors import Batch
from shardline.tasks.regression import IMAGE_TARGETS, ROW_TARGETS


class Regression(ColumnForEachClass):
    absent = math.nan

    def keys(self, for_tables: bool) -> dict[str, Key]:
        return {"label": ROW_TARGETS if for_tables else IMAGE_TARGETS}

    def parse(self, values: Batch, frame: Frame) -> Batch:
        return {"label": tf.reshape(values["label"], [-1, frame.classes])}


TASK = Regression()
