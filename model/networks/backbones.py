"""Bodies made by others: a pretrained backbone, or the user's own function."""

import inspect
from typing import Any

import keras
from keras import ops

from shardline.errors import InputError
from shardline.model.networks import layers, resnet
from shardline.model.serving.card import Design
from shardline.runtime import usercode

_NECK_FILTERS = 64


def backbone(name: str, pixels: Any, stride: int | None = None, largest: float = 0) -> Any:
    """A convolutional backbone. With `stride`, its pyramid is merged down to that."""
    strides = stride and [s for s in (4, 8, 16, 32, 64, 128) if stride <= s <= max(16, largest / 6)]
    if name == resnet.RELEASE.name:
        levels = resnet.pyramid(pixels, coarsest=max(strides or [32]))
        features = [levels[s] for s in strides or [32] if s in levels]
    else:
        features = _from_keras_hub(name, pixels, strides or [])
    if not stride:
        return features[0]
    return keras.layers.SpatialDropout2D(0.2)(layers.merge_upwards(features, _NECK_FILTERS))


def _from_keras_hub(name: str, pixels: Any, strides: list[int]) -> list[Any]:
    try:
        import keras_hub
    except ImportError:
        raise InputError(f"The backbone {name} needs Shardline's `backbones` extra.") from None
    try:
        preset = f"hf://{name}" if "/" in name and "://" not in name else name
        network = keras_hub.models.Backbone.from_preset(preset)
    except Exception as error:  # Each hub fails in its own way.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f'The backbone "{name}" cannot be loaded: {cause} Check its name.'
        ) from None
    outputs = network.output
    if strides:
        if not (pyramid := getattr(network, "pyramid_outputs", None)):
            raise InputError(f'"{name}" has no feature pyramid to locate with. Try a ResNet.')
        levels = {2 ** int(key[1:]): level for key, level in pyramid.items()}
        outputs = [levels[s] for s in strides if s in levels]
    # A plain Model over the same layers loads without keras-hub.
    plain = keras.Model(network.input, outputs, name="backbone")
    return keras.tree.flatten(plain(layers.imagenet_normalised(pixels)))


def users_network(
    reference: str, design: Design, prepared: Any, needs_map: bool
) -> tuple[Any, bool]:
    """The output of `function(input_shape, num_classes)`'s model, and whether that is the classes.

    It gets `prepared`: pixels from 0 to 1, or a vector of normalised features.
    """
    function = usercode.load(reference)
    with usercode.blamed(f"Calling {reference}"):
        arguments = (tuple(prepared.shape[1:]), len(design.classes))
        theirs = function(*arguments[: len(inspect.signature(function).parameters)])
        if not isinstance(theirs, keras.Model):
            raise InputError(f"{reference} returned {type(theirs).__name__}. Return a keras.Model.")
        features = theirs(prepared)
    rank = len(getattr(features, "shape", ()))
    if rank != 4 and (needs_map or rank != 2):
        wanted = "" if needs_map else ", a vector of features or one score per class"
        raise InputError(f"The model of {reference} must give one feature map [B,h,w,c]{wanted}.")
    is_whole = rank == 2 and features.shape[1] == len(design.classes)
    # The losses take logits, so a last step to chances is undone.
    last = layers.activation_of(theirs.layers[-1]) if is_whole else ""
    if last == "softmax":
        features = _log(features)
    elif last == "sigmoid":
        features = _log(features) - _log(1 - features)
    return features, is_whole


def _log(chances: Any) -> Any:
    return ops.log(ops.maximum(chances, 1e-9))
