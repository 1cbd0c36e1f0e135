"""Plans for whole images whose label can rest on a small part of them, such as a crack.

A summary of the image loses such a part. So a small network looks at each of DINOv2's patches, and
its strongest answers count. It shares one pass through the body with the usual linear head.
"""

import math
from functools import partial
from typing import Any

import keras
from keras import ops

from shardline.dataset import Dataset
from shardline.model.networks import dinov2, frozen, pretrained
from shardline.model.networks.frozen import Views
from shardline.model.networks.plan import Plan, TrainingDefaults
from shardline.model.serving.card import Design

# The last blocks turn from what a patch shows to what the image is about.
_BLOCK = 10
_SUMMARY_ROWS = 8
_WIDTH = 128
# A dataset of up to so many images gets a larger input. Past the second, features take gigabytes.
_MOST_TO_SEE_CLOSELY, _CLOSE_SIDE, _MOST_EXAMPLES = 1000, 308, 10_000
_DEFAULTS = TrainingDefaults(16, 2e-3, 500, weight_decay=1, views=Views(4, most_images=400))


def suits(dataset: Dataset) -> bool:
    return len(dataset) <= _MOST_EXAMPLES


def longer_side(dataset: Dataset) -> int | None:
    """Of the input, where that is larger than a summary's."""
    return pretrained.closer_side(dataset, _MOST_TO_SEE_CLOSELY, _CLOSE_SIDE)


def plan(design: Design) -> Plan:
    return Plan(
        pretrained.PATCHES, design, _DEFAULTS, _summary_and_patches, partial(_pooled, design)
    )


def rivals(first: Plan) -> list[Plan]:
    """The linear head on the same features, and on a GPU a fine-tuned network."""
    linear = first._replace(name=pretrained.FROZEN, neck=_summary_only)
    return [linear, *pretrained.tuned_on_a_gpu(first.design)]


def _summary_and_patches(pixels: Any) -> list[Any]:
    """[B,8+N,384]: the vectors of `pretrained.summary`, and then the N patches."""
    found = dinov2.through(dinov2.embedded(pixels), range(1, dinov2.BLOCKS + 1))
    summary = ops.stack(pretrained.pooled(found), axis=1)
    return [ops.concatenate([summary, dinov2.normalised(found[_BLOCK])[:, 1:]], axis=1)]


def _summary_only(features: list[Any]) -> Any:
    """A short vector learns slowly, as a linear head should at the patches' learning rate."""
    return pretrained.scaled([keras.layers.Flatten()(features[0][:, :_SUMMARY_ROWS])], length=5)


def _pooled(design: Design, features: list[Any]) -> Any:
    patches = frozen.standardised(features[0][:, _SUMMARY_ROWS:])
    patches = keras.layers.SpatialDropout1D(0.3)(patches)
    hidden = keras.layers.Dense(max(_WIDTH, len(design.classes)), "relu")(patches)
    # A soft maximum, through which more than one patch learns.
    top = ops.max(hidden, axis=1, keepdims=True)
    strongest = top[:, 0] + ops.log(ops.sum(ops.exp(hidden - top), axis=1))
    both = [strongest - math.log(hidden.shape[1]), 2 * ops.mean(hidden, axis=1)]
    return keras.layers.Dropout(0.2)(ops.concatenate(both, axis=1))
