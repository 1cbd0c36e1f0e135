"""DINOv2-small (Oquab et al., 2023), a vision transformer, in stock Keras layers."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from shardline.model.networks import layers, weights
from shardline.model.networks.weights import Weights

RELEASE = weights.DINOV2
PATCH, BLOCKS, WIDTH = 14, 12, 384
_HEADS = 6


class Features(NamedTuple):
    """What one block gives, after the network's last normalisation."""

    token: Any
    """[B,384]: the class token, which describes the whole image."""
    patches: Any
    """[B,H/14,W/14,384]"""


def fitted(size: tuple[int, int]) -> tuple[int, int]:
    """The nearest input size that is whole patches."""
    height, width = (PATCH * max(1, round(side / PATCH)) for side in size)
    return height, width


def features(pixels: Any, blocks: Sequence[int] = (BLOCKS,)) -> list[Features]:
    """The features of `blocks`, counted from 1, for RGB pixels from 0 to 1."""
    grid = pixels.shape[1] // PATCH, pixels.shape[2] // PATCH
    found = through(embedded(pixels), range(1, max(blocks) + 1))
    return [
        Features(tokens[:, 0], keras.layers.Reshape((*grid, WIDTH))(tokens[:, 1:]))
        for tokens in (normalised(found[number]) for number in blocks)
    ]


def through(tokens: Any, blocks: range) -> dict[int, Any]:
    """The tokens [B,N,384] after each of these blocks."""
    stored, found = weights.read(RELEASE), {}
    for number in blocks:
        found[number] = tokens = _block(tokens, stored, f"encoder.layer.{number - 1}")
    return found


def normalised(tokens: Any) -> Any:
    """Any block's tokens after the network's last normalisation."""
    return _normalised(tokens, weights.read(RELEASE), "layernorm")


def embedded(pixels: Any) -> Any:
    """The class token and then a token for each patch, each with its position added.

    No stock layer holds a table of positions, so they are the bias of the patches' projection.
    The class token is the bias of an empty patch.
    """
    stored, pixels = weights.read(RELEASE), layers.imagenet_normalised(pixels)
    rows, columns = grid = pixels.shape[1] // PATCH, pixels.shape[2] // PATCH
    strips = keras.layers.Reshape((rows, PATCH, columns, PATCH * 3))(pixels)
    patches = keras.layers.Reshape((rows * columns, -1))(keras.layers.Permute((1, 3, 2, 4))(strips))
    patches = keras.layers.ZeroPadding1D((1, 0))(patches)
    kernel, bias = _pair(stored, "embeddings.patch_embeddings.projection")
    positions = stored["embeddings.position_embeddings"][0]
    first = stored["embeddings.cls_token"][0] + positions[:1]
    biases = np.concatenate([first, _resampled(positions[1:], grid) + bias])
    projection = keras.layers.EinsumDense(
        "bnp,pc->bnc", biases.shape, bias_axes="nc", kernel_initializer="zeros"
    )
    kernel = kernel.transpose(2, 3, 1, 0).reshape(-1, WIDTH)
    return layers.with_weights(projection, patches, kernel, biases)


def _resampled(positions: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    side = math.isqrt(len(positions))
    square = positions.reshape(side, side, WIDTH)
    return np.reshape(ops.image.resize(square, grid, "bicubic"), (-1, WIDTH))


def _block(tokens: Any, stored: Weights, name: str) -> Any:
    def branch_end(inputs: Any, layer: str, scale: str) -> Any:
        gain = stored[f"{name}.{scale}.lambda1"]
        kernel, bias = _pair(stored, f"{name}.{layer}")
        return _dense(inputs, kernel * gain[:, None], bias * gain)

    attended = _attention(_normalised(tokens, stored, f"{name}.norm1"), stored, name)
    tokens = tokens + branch_end(attended, "attention.output.dense", "layer_scale1")
    hidden = _normalised(tokens, stored, f"{name}.norm2")
    hidden = _dense(hidden, *_pair(stored, f"{name}.mlp.fc1"), activation="gelu")
    return tokens + branch_end(hidden, "mlp.fc2", "layer_scale2")


def _attention(tokens: Any, stored: Weights, name: str) -> Any:
    def by_head(part: str, gain: float = 1) -> Any:
        kernel, bias = _pair(stored, f"{name}.attention.attention.{part}")
        projected = _dense(tokens, kernel * gain, bias * gain)
        return ops.transpose(ops.reshape(projected, (-1, count, _HEADS, depth)), (0, 2, 1, 3))

    count, depth = tokens.shape[1], WIDTH // _HEADS
    query, key, value = by_head("query", depth**-0.5), by_head("key"), by_head("value")
    attention = ops.softmax(ops.matmul(query, ops.transpose(key, (0, 1, 3, 2))))
    mixed = ops.transpose(ops.matmul(attention, value), (0, 2, 1, 3))
    return ops.reshape(mixed, (-1, count, WIDTH))


def _dense(inputs: Any, kernel: np.ndarray, bias: np.ndarray, activation: str | None = None) -> Any:
    layer = keras.layers.Dense(len(bias), activation, kernel_initializer="zeros")
    return layers.with_weights(layer, inputs, kernel.T, bias)


def _normalised(tokens: Any, stored: Weights, name: str) -> Any:
    layer = keras.layers.LayerNormalization(epsilon=1e-6)
    return layers.with_weights(layer, tokens, *_pair(stored, name))


def _pair(stored: Weights, name: str) -> tuple[np.ndarray, np.ndarray]:
    return stored[f"{name}.weight"], stored[f"{name}.bias"]
