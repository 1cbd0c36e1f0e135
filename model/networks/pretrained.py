"""When to start from a pretrained network, and the plans that sum up an image with DINOv2."""

from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from shardline.dataset import Dataset
from shardline.imaging.letterboxing import Size
from shardline.model.networks import dinov2, frozen, inputs, weights
from shardline.model.networks.frozen import Views
from shardline.model.networks.plan import Plan, TrainingDefaults
from shardline.model.serving.card import Design

FROZEN, TUNED, PATCHES = "dinov2", "dinov2-tuned", "dinov2-patches"
FROZEN_RESNET = "resnet18"
OWN_NAMES = FROZEN, TUNED, PATCHES, FROZEN_RESNET

_LEAST_SIDE, _USUAL_SIDE = 112, 224
# On a CPU, the side of the input by the most examples that it is for. Cost grows with its square.
_CPU_SIDES = {3000: _USUAL_SIDE, 6000: 168}
# Early blocks know colour and texture, and the last knows what things are.
_BLOCKS = (3, 6, 9, 12)
LAST_BLOCK = 2 * dinov2.WIDTH
"""How many numbers at the end of a `summary` come from the last block."""


def suits(dataset: Dataset, *releases: weights.Release) -> bool:
    """Whether `auto` starts from these weights. It downloads them, or says why it cannot."""
    return weights.suit(dataset) and weights.can_have(*releases)


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def size_for(dataset: Dataset, longer_side: int | None = None) -> Size:
    """The input for summing up an image: whole patches, and fewer where a CPU has much to do."""
    affordable = next((s for most, s in _CPU_SIDES.items() if len(dataset) <= most), _LEAST_SIDE)
    largest = _USUAL_SIDE if has_gpu() else affordable
    side = min(max(inputs.native_side(dataset), _LEAST_SIDE), largest)
    return dinov2.fitted(inputs.size_for(dataset, longer_side or side, dinov2.PATCH))


def closer_side(dataset: Dataset, most_examples: int, most_side: int) -> int | None:
    """A longer side above the usual one, if the dataset is small and its images are large."""
    side = min(inputs.native_side(dataset), most_side)
    return side if side > max(size_for(dataset)) and len(dataset) <= most_examples else None


def plan(name: str, design: Design) -> Plan:
    """A linear head on the frozen network, or with `TUNED` also its last blocks."""
    if name == FROZEN:
        defaults = TrainingDefaults(32, 1e-3, 500, weight_decay=1, views=Views(4, most_images=400))
        return Plan(name, design, defaults, summary, scaled)
    if has_gpu():
        kept, steps, views = 6, 1000, Views(8, most_images=20_000)
    else:
        kept, steps, views = 10, 150, Views(4, most_images=400)
    defaults = TrainingDefaults(16, 4e-5, steps, least_epochs=3, views=views)
    return Plan(name, design, defaults, partial(_first_blocks, kept), partial(_last_blocks, kept))


def rivals(first: Plan) -> list[Plan]:
    """Plans to try after the frozen one."""
    if first.name != FROZEN:
        return []
    last_block = first._replace(neck=_last_block_only, variant="on its last block only")
    return [last_block, *tuned_on_a_gpu(first.design)]


def tuned_on_a_gpu(design: Design) -> list[Plan]:
    """On a CPU, fine-tuning takes minutes more."""
    return [plan(TUNED, design)] if has_gpu() else []


def summary(pixels: Any) -> list[Any]:
    """One vector for each image: the class token and the mean patch of four blocks."""
    found = dinov2.through(dinov2.embedded(pixels), range(1, dinov2.BLOCKS + 1))
    return [ops.concatenate(pooled(found), axis=1)]


def pooled(found: dict[int, Any]) -> list[Any]:
    levels = [dinov2.normalised(found[block]) for block in _BLOCKS if block in found]
    return [part for level in levels for part in (level[:, 0], ops.mean(level[:, 1:], axis=1))]


def scaled(features: list[Any], length: float = 20) -> Any:
    """Standardised to about one `length`, so that one learning rate suits any number of them."""
    (vector,) = features
    even = keras.layers.Rescaling(length / vector.shape[1] ** 0.5)(frozen.standardised(vector))
    return keras.layers.Dropout(0.3)(even)


def _last_block_only(features: list[Any]) -> Any:
    return scaled([features[0][:, -LAST_BLOCK:]])


def _first_blocks(kept: int, pixels: Any) -> list[Any]:
    found = dinov2.through(dinov2.embedded(pixels), range(1, kept + 1))
    return [ops.concatenate(pooled(found), axis=1), found[kept]]


def _last_blocks(kept: int, features: list[Any]) -> Any:
    early, tokens = features
    late = pooled(dinov2.through(tokens, range(kept + 1, dinov2.BLOCKS + 1)))
    # The blocks need a low learning rate. A longer vector lets the fresh head learn faster at it.
    return scaled([ops.concatenate([early, *late], axis=1)], length=250)
