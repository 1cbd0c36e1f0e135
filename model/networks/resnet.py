"""ResNet-18 (He et al., 2015) with timm's ImageNet weights, in stock Keras layers."""

from typing import Any

import keras

from shardline.model.networks import layers, weights
from shardline.model.networks.weights import Weights

RELEASE = weights.RESNET


def pyramid(pixels: Any, coarsest: int = 32) -> dict[int, Any]:
    """Feature maps by their stride (4, 8, 16, 32), for RGB pixels from 0 to 1.

    They have 64, 128, 256 and 512 channels. Those past `coarsest` are left out.
    """
    stored = weights.read(RELEASE)
    features = _convolved(layers.imagenet_normalised(pixels), stored, "conv1", "bn1", stride=2)
    features = keras.layers.ZeroPadding2D(1)(keras.layers.ReLU()(features))
    features, levels = keras.layers.MaxPooling2D(3, 2)(features), {}
    for stage, stride in enumerate((4, 8, 16, 32), start=1):
        if stride <= coarsest:
            features = _block(features, stored, f"layer{stage}.0", stride=1 if stage == 1 else 2)
            levels[stride] = features = _block(features, stored, f"layer{stage}.1", stride=1)
    return levels


def _block(inputs: Any, stored: Weights, name: str, stride: int) -> Any:
    features = _convolved(inputs, stored, f"{name}.conv1", f"{name}.bn1", stride)
    features = _convolved(keras.layers.ReLU()(features), stored, f"{name}.conv2", f"{name}.bn2", 1)
    if stride > 1:
        inputs = _convolved(inputs, stored, f"{name}.downsample.0", f"{name}.downsample.1", stride)
    return keras.layers.ReLU()(features + inputs)


def _convolved(inputs: Any, stored: Weights, convolution: str, norm: str, stride: int) -> Any:
    kernel = stored[f"{convolution}.weight"].transpose(2, 3, 1, 0)
    side, filters = kernel.shape[0], kernel.shape[-1]
    if stride > 1 and side > 1:
        # With a stride, Keras's "same" pads one edge more than the other, and PyTorch pads alike.
        inputs = keras.layers.ZeroPadding2D(side // 2)(inputs)
    padding = "same" if stride == 1 else "valid"
    layer = keras.layers.Conv2D(
        filters, side, stride, padding, use_bias=False, kernel_initializer="zeros"
    )
    parts = (stored[f"{norm}.{p}"] for p in ("weight", "bias", "running_mean", "running_var"))
    normalisation = keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
    return layers.with_weights(normalisation, layers.with_weights(layer, inputs, kernel), *parts)
