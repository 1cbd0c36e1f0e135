"""The head for images with one object at most: each point is wherever its map is highest.

The output is [B,h,w,C+3K]: a logit for each class, which counts by its mean, and the `spots`.
"""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from shardline.loader.tensors import Batch
from shardline.model.serving.card import Design
from shardline.model.tasks.keypoints import spots


def head(features: Any, design: Design) -> Any:
    classes = keras.layers.Conv2D(len(design.classes), 1, name="per_class")(features)
    return keras.layers.Concatenate()([classes, spots.layer(features, len(design.points))])


def loss(batch: Batch, outputs: tf.Tensor, design: Design) -> tf.Tensor:
    count, grid = len(design.classes), spots.Grid.of(outputs, design.size)
    logits = tf.reduce_mean(outputs[..., :count], axis=[1, 2])
    is_there = tf.reduce_max(tf.one_hot(batch["classes"], count), axis=1)
    wrong = tf.reduce_sum(tf.nn.softplus(logits) - is_there * logits, axis=1)
    return wrong + spots.loss(batch, outputs[..., count:], grid, radius=None)


def decode(outputs: Any, design: Design) -> dict[str, Any]:
    """One object for each image. Its box is the one around the points that its class has."""
    count, grid = len(design.classes), spots.Grid.of(outputs, design.size)
    scores, classes = ops.top_k(ops.sigmoid(ops.mean(outputs[..., :count], axis=(1, 2))), 1)
    maps = outputs[..., count:]
    cells = ops.reshape(maps, (-1, 1, grid.rows * grid.columns, len(design.points), 3))
    logits = ops.transpose(cells[..., 0], (0, 1, 3, 2))
    found = spots.refined(maps, *spots.best(logits, grid.columns), spots.log_total(logits), grid)
    is_own = ops.take(design.points_by_class(), classes, axis=0)
    far = ops.expand_dims(1 - is_own, -1)
    corners = ops.min(found["points"] + far, axis=2), ops.max(found["points"] - far, axis=2)
    return found | {"boxes": ops.concatenate(corners, -1), "classes": classes, "scores": scores}
