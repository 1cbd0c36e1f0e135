"""Choosing a body for a dataset, and the two bodies that sum up a whole example."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import keras
from keras import ops

from shardline.dataset import Dataset
from shardline.errors import InputError, suggest
from shardline.model.networks import backbones, dinov2, inputs, layers, patches, pretrained
from shardline.model.networks.plan import Plan, TrainingDefaults
from shardline.model.serving.card import Design
from shardline.runtime import usercode

_CONVNET_SIDE, _BACKBONE_SIDE = 96, 224
_FOR_IMAGES = ["convnet", pretrained.FROZEN, pretrained.TUNED, pretrained.PATCHES]


FINE_TUNING = TrainingDefaults(16, 5e-4, 600)


def choose(network: str, own: Sequence[str], dataset: Dataset) -> str:
    """The name that the `network` setting stands for. `auto` is the first of a task's `own`."""
    name = own[0] if network == "auto" else network
    is_borrowed = dataset.manifest.images and backbones.is_backbone(name)
    is_borrowed = is_borrowed and name not in pretrained.OWN_NAMES
    if not (name in own or is_borrowed or usercode.is_reference(name)):
        raise InputError(
            f'"{name}" is not a network for {dataset.manifest.task} data. {suggest(name, own)} A '
            "backbone's name or file.py:function can be given too."
        )
    return name


def design_for(dataset: Dataset, name: str, **fields: Any) -> Design:
    manifest = dataset.manifest
    if manifest.images:
        fields["channels"] = 3 if backbones.is_backbone(name) else manifest.images.channels
    fields["columns"] = manifest.columns
    return Design(task=manifest.task, classes=manifest.present_classes, **fields)


def for_whole_examples(
    dataset: Dataset, fold: int, network: str, longer_side: int | None, head: str, by_patches: bool
) -> Plan:
    """The plan of any task that has one answer for each image or table row.

    `by_patches` says whether `auto` also looks at the small parts of an image.
    """
    own = _FOR_IMAGES if dataset.manifest.images else ["mlp"]
    name = choose(network, own, dataset)
    if not dataset.manifest.images:
        train = (dataset.manifest.splits[split] for split in dataset.stored_splits("train", fold))
        body = partial(mlp, examples=sum(split.examples for split in train))
        return Plan(
            name, design_for(dataset, name, head=head), TrainingDefaults(64, 5e-3, 600), body
        )
    if network == "auto" and pretrained.suits(dataset, dinov2.RELEASE):
        name = pretrained.PATCHES if by_patches and patches.suits(dataset) else pretrained.FROZEN
    if name == pretrained.PATCHES:
        size = pretrained.size_for(dataset, longer_side or patches.longer_side(dataset))
        return patches.plan(design_for(dataset, name, head=head, size=size))
    if name in (pretrained.FROZEN, pretrained.TUNED):
        size = pretrained.size_for(dataset, longer_side)
        return pretrained.plan(name, design_for(dataset, name, head=head, size=size))
    side = min(inputs.native_side(dataset), _CONVNET_SIDE if name == "convnet" else _BACKBONE_SIDE)
    if is_backbone := backbones.is_backbone(name):
        side = max(side, 64)  # A backbone shrinks its input 32 times.
    design = design_for(
        dataset, name, head=head, size=inputs.size_for(dataset, longer_side or side)
    )
    if is_backbone:
        return Plan(name, design, FINE_TUNING, partial(backbones.backbone, name))
    return Plan(name, design, TrainingDefaults(32, 2e-3, 800), convnet)


def convnet(features: Any) -> Any:
    filters = 32
    if min(features.shape[1:3]) < 48:
        features = layers.convolve(features, filters)
    while max(features.shape[1:3]) > 4:
        features = layers.convolve(features, filters, stride=2)
        if max(features.shape[1:3]) <= 16:
            features = layers.convolve(features, filters)
        filters = min(2 * filters, 128)
    return keras.layers.Dropout(0.3)(keras.layers.Flatten()(features))


def mlp(plain: Any, examples: int) -> Any:
    """The features as they are, beside hidden layers' view of them.

    The first alone make a logistic regression, which is hard to beat on small tables; the penalty
    keeps the hidden layers' weights small unless there are many examples.
    """
    decay = keras.regularizers.L2(20 / examples)
    first, second = (keras.layers.Dense(64, "relu", kernel_regularizer=decay) for _ in range(2))
    hidden = second(keras.layers.Dropout(0.1)(first(plain)))
    return ops.concatenate([plain, hidden], axis=1)
