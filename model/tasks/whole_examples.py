"""What the tasks share that give an image or a table row one output for each class."""

from functools import partial
from typing import Any, ClassVar

import keras
import numpy as np
import pyarrow as pa
from keras import ops

from shardline.dataset import Dataset
from shardline.model.networks import backbones, dinov2, inputs, layers, patches, pretrained
from shardline.model.networks.choosing import Networks
from shardline.model.networks.plan import FINE_TUNING, Plan, TrainingDefaults
from shardline.model.serving.card import Design
from shardline.model.tasks.task import Effort, ModelTask

_FOR_ROWS = Networks(from_scratch=["mlp"])
_CONVNET_SIDE, _BACKBONE_SIDE = 96, 224
# A backbone shrinks its input 32 times.
_LEAST_BACKBONE_SIDE = 64


class WholeExamples(ModelTask):
    networks = Networks(
        from_scratch=["convnet"],
        pretrained=[pretrained.FROZEN, pretrained.TUNED, pretrained.PATCHES],
        releases=[dinov2.RELEASE],
    )
    audit_effort: ClassVar = Effort(folds=5, share=1)
    by_patches: ClassVar[bool] = True
    """Whether `auto` also looks at the small parts of an image."""

    def plan(self, dataset: Dataset, fold: int, network: str, longer_side: int | None) -> Plan:
        (head,) = self.heads
        if not dataset.manifest.images:
            return _plan_for_rows(dataset, fold, network, head)
        choice = self.networks.choose(network, dataset)
        name, design = choice.name, partial(choice.design, dataset, head=head)
        is_auto_pretrained = network == "auto" and choice.is_pretrained
        if name == pretrained.PATCHES or (
            is_auto_pretrained and self.by_patches and patches.suits(dataset)
        ):
            size = pretrained.size_for(dataset, longer_side or patches.longer_side(dataset))
            return patches.plan(design(size=size))
        if name in self.networks.pretrained:
            return pretrained.plan(name, design(size=pretrained.size_for(dataset, longer_side)))
        most_side = _CONVNET_SIDE if name == "convnet" else _BACKBONE_SIDE
        side = min(inputs.native_side(dataset), most_side)
        if choice.is_pretrained:
            size = inputs.size_for(dataset, longer_side or max(side, _LEAST_BACKBONE_SIDE))
            return Plan(name, design(size=size), FINE_TUNING, partial(backbones.backbone, name))
        size = inputs.size_for(dataset, longer_side or side)
        return Plan(name, design(size=size), TrainingDefaults(32, 2e-3, 800), _convnet)

    def rivals(self, first: Plan, dataset: Dataset, fold: int) -> list[Plan]:
        return (patches if first.name == pretrained.PATCHES else pretrained).rivals(first)


def _plan_for_rows(dataset: Dataset, fold: int, network: str, head: str) -> Plan:
    choice = _FOR_ROWS.choose(network, dataset, may_pretrain=False)
    examples = sum(split.examples for split in inputs.training_splits(dataset, fold))
    design, body = choice.design(dataset, head=head), partial(_mlp, examples=examples)
    return Plan(choice.name, design, TrainingDefaults(64, 5e-3, 600), body)


def _convnet(features: Any) -> Any:
    filters = 32
    if min(features.shape[1:3]) < 48:
        features = layers.convolve(features, filters)
    while max(features.shape[1:3]) > 4:
        features = layers.convolve(features, filters, stride=2)
        if max(features.shape[1:3]) <= 16:
            features = layers.convolve(features, filters)
        filters = min(2 * filters, 128)
    return keras.layers.Dropout(0.3)(keras.layers.Flatten()(features))


def _mlp(plain: Any, examples: int) -> Any:
    """The features as they are, beside hidden layers' view of them.

    The first alone make a logistic regression, which is hard to beat on small tables; the penalty
    keeps the hidden layers' weights small unless there are many examples.
    """
    decay = keras.regularizers.L2(20 / examples)
    first, second = (keras.layers.Dense(64, "relu", kernel_regularizer=decay) for _ in range(2))
    hidden = second(keras.layers.Dropout(0.1)(first(plain)))
    return ops.concatenate([plain, hidden], axis=1)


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


def in_columns(values: np.ndarray, numbers: np.ndarray, width: int, absent: float) -> np.ndarray:
    """[N,width] with column `i` of `values` at `numbers[i]`. Of two that meet, the larger stays."""
    moved = np.full((width, len(values)), absent, values.dtype)
    for number, column in zip(numbers, values.T, strict=True):
        if number >= 0:
            moved[number] = np.fmax(moved[number], column)
    return moved.T
