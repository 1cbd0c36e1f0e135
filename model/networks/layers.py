"""Building blocks. All are stock Keras layers, so a saved model needs nothing of ours."""

from typing import Any

import keras

_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def convolve(
    features: Any,
    filters: int,
    *,
    stride: int = 1,
    kernel: int = 3,
    dilation: int = 1,
    momentum: float = 0.9,
) -> Any:
    """Keras's usual `momentum`, 0.99, leaves the moving statistics far behind a quick learner."""
    features = keras.layers.Conv2D(
        filters, kernel, stride, "same", dilation_rate=dilation, use_bias=False
    )(features)
    features = keras.layers.BatchNormalization(momentum=momentum)(features)
    return keras.layers.ReLU()(features)


def projected(features: Any, filters: int, *, dropout: float = 0.2, momentum: float = 0.9) -> Any:
    """A frozen body's feature map, narrowed to `filters` channels for a neck."""
    features = keras.layers.SpatialDropout2D(dropout)(features)
    features = keras.layers.Conv2D(filters, 1, use_bias=False)(features)
    return keras.layers.BatchNormalization(momentum=momentum)(features)


def merge_upwards(levels: list[Any], filters: int) -> Any:
    """Feature maps from fine to coarse, merged into one at the finest grid."""
    *finer, features = levels
    for level in reversed(finer):
        coarse = keras.layers.UpSampling2D()(keras.layers.Conv2D(filters, 1)(features))
        if level.shape[1]:  # An input of any size must be whole cells of the coarsest level.
            surplus = [(0, coarse.shape[axis] - level.shape[axis]) for axis in (1, 2)]
            coarse = keras.layers.Cropping2D(surplus)(coarse)
        features = convolve(coarse + keras.layers.Conv2D(filters, 1)(level), filters)
    return features


def imagenet_normalised(pixels: Any) -> Any:
    variance = [deviation**2 for deviation in _IMAGENET_DEVIATION]
    return keras.layers.Normalization(mean=_IMAGENET_MEAN, variance=variance)(pixels)


def with_weights(layer: keras.Layer, inputs: Any, *weights: Any) -> Any:
    """The layer's output, with the layer set to these weights."""
    outputs = layer(inputs)
    layer.set_weights(weights)
    return outputs


def activation_of(layer: keras.Layer) -> str:
    """Such as "softmax", or "" for a layer without one."""
    if isinstance(layer, keras.layers.Softmax):
        return "softmax"
    return getattr(getattr(layer, "activation", None), "__name__", "")
