"""Building blocks. All are stock Keras layers, so a saved model needs nothing of ours."""

from typing import Any

import keras


def convolve(features: Any, filters: int, *, stride: int = 1, kernel: int = 3) -> Any:
    features = keras.layers.Conv2D(filters, kernel, stride, "same", use_bias=False)(features)
    # The usual 0.99 leaves the moving statistics far behind in a training of a few hundred steps.
    features = keras.layers.BatchNormalization(momentum=0.9)(features)
    return keras.layers.ReLU()(features)


def merge_upwards(levels: list[Any], filters: int) -> Any:
    """Feature maps from fine to coarse, merged into one at the finest grid."""
    *finer, features = levels
    for level in reversed(finer):
        coarse = keras.layers.UpSampling2D()(keras.layers.Conv2D(filters, 1)(features))
        surplus = [(0, coarse.shape[axis] - level.shape[axis]) for axis in (1, 2)]
        coarse = keras.layers.Cropping2D(surplus)(coarse)
        features = convolve(coarse + keras.layers.Conv2D(filters, 1)(level), filters)
    return features
