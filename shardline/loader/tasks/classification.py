"""Classification in a batch: `label` [B], from 0."""

import numpy as np
import tensorflow as tf

from shardline.fileformats.record_keys import Key
from shardline.loader.tasks.task import Frame, LoaderTask
from shardline.loader.tensors import Batch
from shardline.tasks.classification import IMAGE_LABEL, ROW_LABEL


class Classification(LoaderTask):
    def keys(self, for_tables: bool) -> dict[str, Key]:
        return {"label": ROW_LABEL if for_tables else IMAGE_LABEL}

    def parse(self, values: Batch, frame: Frame) -> Batch:
        return {"label": tf.cast(values["label"], tf.int32)}

    def renumbered(self, batch: Batch, numbers: np.ndarray) -> Batch:
        # A short batch is filled with label 0, which must stay a class even if that one is gone.
        return {"label": tf.gather(numbers.clip(0), batch["label"])}


TASK = Classification()
