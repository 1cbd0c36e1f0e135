"""The networks for masks, their head and its loss."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from shardline.loader.tensors import Batch
from shardline.model.networks import frozen, layers, resnet
from shardline.model.serving.card import Design

STRIDE = 16
"""Of the coarsest features. Inputs and crops are whole multiples of it."""
_COARSE_FILTERS, _FINE_FILTERS = 32, 16
# In pixels. A class that a picture lacks costs little until about this many are given to it.
_SMOOTHING = 16
_UNKNOWN_SHARE = 0.01


def pretrained_body(pixels: Any) -> list[Any]:
    """The pixels themselves, and ResNet's features at strides 4, 8 and 16."""
    return [2 * pixels - 1, *resnet.pyramid(pixels, coarsest=STRIDE).values()]


def neck(features: list[Any]) -> Any:
    """Merges the levels, coarse to fine. The last step sees the pixels, for edges and specks."""
    pixels, *levels = features
    *finer, merged = (layers.projected(level, _COARSE_FILTERS) for level in levels)
    for level in reversed(finer):
        merged = keras.layers.UpSampling2D()(layers.convolve(merged, _COARSE_FILTERS)) + level
    merged = layers.convolve(keras.layers.ReLU()(merged), _FINE_FILTERS)
    fine = layers.convolve(pixels, _FINE_FILTERS, stride=2, kernel=4)
    return layers.convolve(keras.layers.UpSampling2D()(merged) + fine, _FINE_FILTERS)


def unet(pixels: Any) -> Any:
    """A small U-Net. Only tiny images are worth features at their full size."""
    levels = [layers.convolve(pixels, 16, stride=1 if max(pixels.shape[1:3]) <= 64 else 2)]
    for filters in (32, 48, 64):
        levels.append(layers.convolve(layers.convolve(levels[-1], filters, stride=2), filters))
    return layers.merge_upwards(levels, 24)


def head(features: Any, design: Design) -> Any:
    """[B,H,W,C] logits. They start at the classes' shares, or a rare class would take long."""
    shares = getattr(design, "shares", {})
    start = [math.log(shares.get(name) or _UNKNOWN_SHARE) for name in design.classes]
    layer = keras.layers.Conv2D(len(design.classes), 1, name="per_class")
    logits = layer(features)
    layer.bias.assign(start)
    if features.shape[1] is None:  # The neck's, which learns on crops.
        return keras.layers.UpSampling2D(interpolation="bilinear")(logits)
    assert design.size
    return keras.layers.Resizing(*design.size)(logits)


def loss(batch: Batch, outputs: tf.Tensor, design: Design) -> tf.Tensor:
    """Cross-entropy, and a soft Dice loss in which a tiny class counts as much as a large one."""
    # With the classes first, sums over them are quick however few they are.
    logits = tf.transpose(outputs, [3, 0, 1, 2])
    labels = tf.cast(batch["label"], tf.int32)
    wanted = tf.one_hot(labels, len(design.classes), axis=0)
    counted = tf.cast(labels >= 0, tf.float32)
    logs = logits - tf.reduce_logsumexp(logits, axis=0)
    chances = tf.exp(logs) * counted
    entropy = -tf.reduce_sum(wanted * logs, [0, 2, 3]) / (tf.reduce_sum(counted, [1, 2]) + 1)
    shared, both = (tf.reduce_sum(part, [2, 3]) for part in (chances * wanted, chances + wanted))
    return entropy + 1 - tf.reduce_mean((2 * shared + _SMOOTHING) / (both + _SMOOTHING), axis=0)


def decode(outputs: Any, design: Design) -> dict[str, Any]:
    """`mask` [B,H,W]. LiteRT cannot run Keras's argmax."""
    is_best = ops.cast(outputs >= ops.max(outputs, axis=-1, keepdims=True), "int32")
    return {"mask": ops.max(is_best * ops.arange(len(design.classes), dtype="int32"), axis=-1)}


def cropped(side: int, batch: Batch, seed: tf.Tensor) -> Batch:
    """A window of each example's mask and features, around a pixel of any one of its classes.

    That shows a rare class far more often than whole images would, and for less work.
    """
    size = batch["label"].shape[1:]
    window = [min(side, length) for length in size]

    def corners(masks: np.ndarray, seed: np.ndarray) -> np.ndarray:
        draws = np.random.default_rng(seed)
        centres = np.array([_pixel_of_any_class(mask, draws) for mask in masks])
        starts = centres - draws.uniform(0.15, 0.85, centres.shape) * window
        return np.rint(starts.clip(0, np.subtract(size, window)) / STRIDE).astype(np.int32) * STRIDE

    starts = tf.numpy_function(corners, [batch["label"], seed], tf.int32, stateful=False)
    starts = tf.unstack(starts, batch["label"].shape[0])

    def crop(maps: tf.Tensor) -> tf.Tensor:
        stride, rest = size[0] // maps.shape[1], maps.shape[3:]
        shape = [1, *(length // stride for length in window), *rest]
        begins = (tf.concat([[i], at // stride, [0] * len(rest)], 0) for i, at in enumerate(starts))
        return tf.concat([tf.slice(maps, begin, shape) for begin in begins], axis=0)

    return batch | {
        n: crop(v) for n, v in batch.items() if n.startswith(("label", frozen.FEATURES))
    }


def _pixel_of_any_class(mask: np.ndarray, draws: np.random.Generator) -> tuple[Any, ...]:
    flat = mask.ravel()
    present = np.flatnonzero(np.bincount(flat + 1)[1:])
    pixels = np.flatnonzero(flat == draws.choice(present)) if len(present) else [0]
    return np.unravel_index(draws.choice(pixels), mask.shape)
