"""The baseline that users know: a small CNN that regresses y, x and a one-hot class."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from shardline.loader.tensors import Batch
from shardline.model.serving.card import Design


def body(features: Any) -> Any:
    for filters in (16, 32):
        features = keras.layers.Conv2D(filters, 3, padding="same", activation="relu")(features)
        features = keras.layers.MaxPooling2D(3, padding="same")(features)
    features = keras.layers.Dropout(0.2)(keras.layers.Flatten()(features))
    for units in (128, 64):
        features = keras.layers.Dense(units, activation="relu")(features)
    return keras.layers.BatchNormalization()(features)


def head(features: Any, design: Design) -> Any:
    return keras.layers.Dense(2 + len(design.classes), "sigmoid", name="vector")(features)


def loss(batch: Batch, outputs: tf.Tensor, design: Design) -> tf.Tensor:
    """[B] the mean squared error."""
    box, label = batch["boxes"][:, 0], batch["classes"][:, 0]
    centre = (box[:, :2] + box[:, 2:]) / 2
    wanted = tf.concat([centre, tf.one_hot(label, len(design.classes))], axis=1)
    return tf.reduce_mean(tf.square(outputs - wanted), axis=1)


def decode(outputs: Any, design: Design) -> dict[str, Any]:
    """One prediction, in a box of the usual size."""
    half = [side / length / 2 for side, length in zip(design.box, design.size or (), strict=True)]
    corners = [
        outputs[:, axis : axis + 1] + sign * half[axis] for sign in (-1, 1) for axis in (0, 1)
    ]
    scores, classes = ops.top_k(outputs[:, 2:], 1)
    return {"boxes": ops.stack(corners, axis=-1), "classes": classes, "scores": scores}
