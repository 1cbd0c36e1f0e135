"""A network of a frozen body and a trainable head.

The body gives the same features in every epoch, so training computes them once, for a few views of
each image, and then runs only the head.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras

from shardline.config.spec import Augment
from shardline.loader.tensors import Batch

FEATURES = "frozen/"
"""In a batch, the body's outputs are `frozen/0`, `frozen/1` and so on."""
STANDARDISED = "standardised"


@dataclass(frozen=True)
class Views:
    """The versions of each training image whose features are kept. The first is the plain one."""

    count: int = 1
    most_images: int = 1500
    """There are fewer views where all images' views together would be more than this."""
    make: Callable[[Batch, Augment | None, Any], Batch] | None = None
    """`make(one example, augmentation, seed)` gives every view, the first too."""
    vary: Callable[[Batch, Any], Batch] | None = None
    """`vary(batch, seed)` changes each training batch of features and labels."""
    augmentation: Augment | None = None
    """The user's settings, which training fills in unless augmentation is off."""


def inputs_for(body: keras.Model, views: Views | None) -> list[Any]:
    """Inputs for what follows this body. Where batches `vary`, maps can be crops of any size."""
    shapes = [output.shape[1:] for output in body.outputs]
    if views and views.vary:
        shapes = [(None, None, shape[-1]) if len(shape) == 3 else shape for shape in shapes]
    return [keras.Input(shape) for shape in shapes]


def standardised(features: Any) -> Any:
    """For a neck: each channel less its mean on `train`, over its deviation there."""
    return keras.layers.BatchNormalization(
        center=False, scale=False, epsilon=1e-5, trainable=False, name=STANDARDISED
    )(features)


def features_in(batch: Batch) -> list[Any]:
    count = sum(name.startswith(FEATURES) for name in batch)
    return [batch[f"{FEATURES}{i}"] for i in range(count)]


def learning_part(core: keras.Model) -> keras.Model:
    """The neck and head as one model, or the whole core if its body is not frozen."""
    return core if core.get_layer("body").trainable else core.get_layer("head")
