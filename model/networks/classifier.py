"""Classification: a convolutional body for images, a dense one for table rows, and their head."""

from typing import Any

import keras
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf
from keras import ops

from shardline.fileformats import record_keys
from shardline.loader.parsing import Batch
from shardline.model.networks import layers
from shardline.model.serving.card import Design

_MOST_CATEGORIES = 200
# Standard deviations. One wild cell must not swamp its row.
_CLIP = 6


def convnet(features: Any) -> Any:
    filters = 32
    if min(features.shape[1:3]) < 48:
        features = layers.convolve(features, filters)
    while max(features.shape[1:3]) > 4:
        features = layers.convolve(features, filters, stride=2)
        features = (
            layers.convolve(features, filters) if max(features.shape[1:3]) <= 16 else features
        )
        filters = min(2 * filters, 128)
    return keras.layers.Dropout(0.3)(keras.layers.Flatten()(features))


def prepared_columns(design: Design, train: pa.Table) -> tuple[dict[str, Any], Any]:
    """The inputs, and their vector of normalised numbers and one-hot categories.

    Means, deviations and categories come from `train` alone and are saved in the layers.
    """
    inputs = column_inputs(design)
    numbers = [name for name, kind in design.columns.items() if kind == "number"]
    parts = []
    if numbers:
        values = np.ma.masked_invalid(
            np.stack([train[record_keys.FEATURE + n].to_numpy() for n in numbers], 1)
        )
        mean, variance = values.mean(0, np.float64).filled(0), values.var(0, np.float64).filled(0)
        scaling = keras.layers.Normalization(
            mean=mean.tolist(), variance=np.where(variance > 0, variance, 1).tolist()
        )
        stacked = ops.stack([inputs[name] for name in numbers], axis=1)
        missing = ops.isnan(stacked)
        parts.append(ops.clip(ops.where(missing, 0.0, scaling(stacked)), -_CLIP, _CLIP))
        if np.ma.is_masked(values):
            parts.append(ops.cast(missing, "float32"))
    for name in (name for name in design.columns if name not in numbers):
        counts = pc.value_counts(train[record_keys.FEATURE + name]).to_pylist()
        common = sorted(counts, key=lambda c: (-c["counts"], c["values"]))[:_MOST_CATEGORIES]
        lookup = keras.layers.StringLookup(
            vocabulary=[c["values"] for c in common], oov_token="\x01"
        )
        parts.append(ops.one_hot(lookup(inputs[name]), len(common) + 1))
    return inputs, ops.concatenate(parts, axis=1)


def mlp(plain: Any, examples: int) -> Any:
    """The features as they are, beside hidden layers' view of them.

    The first alone make a logistic regression, which is hard to beat on small tables; the penalty
    keeps the second quiet until there are examples enough.
    """
    decay = keras.regularizers.L2(20 / examples)
    hidden = keras.layers.Dense(64, "relu", kernel_regularizer=decay)(plain)
    hidden = keras.layers.Dense(64, "relu", kernel_regularizer=decay)(
        keras.layers.Dropout(0.1)(hidden)
    )
    return ops.concatenate([plain, hidden], axis=1)


def column_inputs(design: Design) -> dict[str, Any]:
    """Keras forbids some characters in a layer's name, so only the keys name the columns."""
    return {
        name: keras.Input((), dtype="float32" if kind == "number" else "string", name=f"column_{i}")
        for i, (name, kind) in enumerate(design.columns.items())
    }


def head(features: Any, design: Design) -> Any:
    if len(features.shape) == 4:
        features = keras.layers.GlobalAveragePooling2D()(features)
    start = "zeros" if design.task == "table" else "glorot_uniform"
    return keras.layers.Dense(len(design.classes), kernel_initializer=start, name="per_class")(
        features
    )


def loss(batch: Batch, outputs: tf.Tensor, design: Design) -> tf.Tensor:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(batch["label"], outputs)


def decode(outputs: Any, design: Design) -> dict[str, Any]:
    return {"probabilities": ops.softmax(outputs)}
