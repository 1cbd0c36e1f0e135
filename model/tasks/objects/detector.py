"""The pretrained detector: a small neck that learns on two frozen networks.

DINOv2 knows what things are, on a coarse grid. The first stages of ResNet-18 know where their
edges lie.
"""

import math
from functools import partial
from typing import Any

import keras

from shardline.imaging.letterboxing import Size
from shardline.model.networks import dinov2, layers, pretrained, resnet
from shardline.model.networks.frozen import Views
from shardline.model.networks.plan import Plan, TrainingDefaults
from shardline.model.serving.card import Design
from shardline.model.tasks.objects import views

RELEASES = dinov2.RELEASE, resnet.RELEASE
_BLOCKS = (9, 12)
_COARSE_FILTERS, _FINE_FILTERS = 64, 48
# Batches are small and unlike each other, so the moving statistics are taken over many.
_MOMENTUM = 0.98
_convolve = partial(layers.convolve, momentum=_MOMENTUM)
_projected = partial(layers.projected, filters=_COARSE_FILTERS, momentum=_MOMENTUM)
# In a larger input, a patch of DINOv2 covers 32 pixels and not 16, which costs a quarter as much.
_MOST_PIXELS_FOR_FINE_PATCHES = 288 * 288
# All the views of all training images together have about this many pixels, on a CPU.
_PIXELS_OF_VIEWS, _GPU_FACTOR = 150_000_000, 10


def plan(design: Design) -> Plan:
    assert design.size
    pixels = math.prod(design.size)
    stride = 16 if pixels <= _MOST_PIXELS_FOR_FINE_PATCHES else 32
    affordable = _PIXELS_OF_VIEWS // pixels * (_GPU_FACTOR if pretrained.has_gpu() else 1)
    shown = Views(6, affordable, make=views.scene, vary=views.zoomed_features)
    defaults = TrainingDefaults(8, 4e-3, 1500, views=shown)
    body = partial(_body, size=design.size, stride=stride)
    return Plan(pretrained.FROZEN, design, defaults, body, partial(_neck, stride=stride))


def _body(pixels: Any, size: Size, stride: int) -> list[Any]:
    """Feature maps at strides 8 and 16, and then DINOv2's at `stride`."""
    height, width = (side // stride * dinov2.PATCH for side in size)
    # Halved by averaging first: a plain resize would skip pixels, and LiteRT has no smooth one.
    smaller = keras.layers.AveragePooling2D(2)(pixels) if stride == 32 else pixels
    blocks = dinov2.features(keras.ops.image.resize(smaller, (height, width)), _BLOCKS)
    return [*resnet.pyramid(pixels, coarsest=16).values()][1:] + [one.patches for one in blocks]


def _neck(maps: list[Any], stride: int) -> Any:
    fine, middle, *blocks = maps
    features = keras.layers.ReLU()(keras.layers.Add()([_projected(one) for one in blocks]))
    # Ever wider steps let a cell see the edges of a large object.
    for dilation in (1, 2, 4):
        features += _convolve(features, _COARSE_FILTERS, dilation=dilation)
    if stride == 32:
        features = _doubled(features)
    features = _convolve(keras.layers.ReLU()(features + _projected(middle)), _COARSE_FILTERS)
    features = _doubled(keras.layers.Conv2D(_FINE_FILTERS, 1)(features))
    features = keras.layers.ReLU()(features + _projected(fine, filters=_FINE_FILTERS, dropout=0.1))
    return _convolve(_convolve(features, _FINE_FILTERS), _FINE_FILTERS)


def _doubled(features: Any) -> Any:
    return keras.layers.UpSampling2D(interpolation="bilinear")(features)
