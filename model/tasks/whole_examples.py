"""What the tasks share that give an image or a table row one output for each class."""

from typing import Any, ClassVar

import keras
import numpy as np
import pyarrow as pa

from shardline.dataset import Dataset
from shardline.model.networks import bodies, patches, pretrained
from shardline.model.networks.plan import Plan
from shardline.model.serving.card import Design
from shardline.model.tasks.task import Effort, ModelTask


class WholeExamples(ModelTask):
    audit_effort: ClassVar = Effort(folds=5, share=1)
    by_patches: ClassVar[bool] = True
    """Whether `auto` also looks at the small parts of an image."""

    def plan(self, dataset: Dataset, fold: int, network: str, longer_side: int | None) -> Plan:
        (head,) = self.heads
        return bodies.for_whole_examples(dataset, fold, network, longer_side, head, self.by_patches)

    def rivals(self, first: Plan, dataset: Dataset, fold: int) -> list[Plan]:
        return (patches if first.name == pretrained.PATCHES else pretrained).rivals(first)


def per_class(features: Any, design: Design, bias: Any = "zeros") -> Any:
    """[B,C] raw outputs from a vector or a map of features."""
    if len(features.shape) == 4:
        features = keras.layers.GlobalAveragePooling2D()(features)
    start = "zeros" if design.columns or design.is_frozen else "glorot_uniform"
    options = {"kernel_initializer": start, "bias_initializer": bias, "name": "per_class"}
    return keras.layers.Dense(len(design.classes), **options)(features)


def training_labels(dataset: Dataset, fold: int) -> pa.Table:
    columns = dataset.manifest.asked.indexed.names
    return dataset.read_index(columns, dataset.stored_splits("train", fold))


def with_fields(plan: Plan, **fields: Any) -> Plan:
    """The plan with a task's own fields in its design."""
    return plan._replace(design=plan.design.model_copy(update=fields))


def in_columns(values: np.ndarray, numbers: np.ndarray, width: int, absent: float) -> np.ndarray:
    """[N,width] with column `i` of `values` at `numbers[i]`. Of two that meet, the larger stays."""
    moved = np.full((width, len(values)), absent, values.dtype)
    for number, column in zip(numbers, values.T, strict=True):
        if number >= 0:
            moved[number] = np.fmax(moved[number], column)
    return moved.T
