"""A head for real boxes: each cell near an object's centre gives its class and its four edges.

The output is [B,h,w,C+4+8]: a logit for each class, the logs of the distances to the top, left,
bottom and right edge over the usual ones, and the votes of `refinement`. A score learns how well
its box overlaps the true one, as in Generalized Focal Loss (Li et al., 2020), so the tightest boxes
come first.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from shardline.loader.tensors import Batch
from shardline.model.serving.card import Design
from shardline.model.tasks.objects.heads import grids, heatmap, refinement, suppression, targets

STRIDE = 8
# Cells where an object's bell is at least this high should give its full score.
_PLATEAU = 0.3
_REFINED_WEIGHT = 2.0
_LARGEST_LOG = 6.0
# The cells that vote on a peak's box, as steps down and across from it.
_VOTERS = grids.steps_within(2)


def head(features: Any, design: Design) -> Any:
    votes = keras.layers.Conv2D(refinement.CHANNELS, 1, kernel_initializer="zeros", name="votes")
    return keras.layers.Concatenate()([heatmap.head(features, design), votes(features)])


def _boxes(logs: Any, row: Any, column: Any, design: Design) -> Any:
    """[...,4] in cells, from the four distances of the cells at `row` and `column`."""
    # One cell is taken off, so that a cell can give a small box that lies beside its middle.
    usual = np.array([side / (2 * STRIDE) + 1 for side in design.box * 2], np.float32)
    distances = ops.exp(ops.minimum(logs, _LARGEST_LOG)) * usual - 1
    middles = ops.cast(ops.stack([row, column, row, column], axis=-1), "float32") + 0.5
    return middles + distances * np.array([-1, -1, 1, 1], np.float32)


def loss(batch: Batch, outputs: tf.Tensor, design: Design) -> tf.Tensor:
    """[B] a quality focal loss on the scores, and an IoU loss on rough and refined boxes."""
    outputs, votes = outputs[..., : -refinement.CHANNELS], outputs[..., -refinement.CHANNELS :]
    count, (rows, columns) = len(design.classes), outputs.shape[1:3]
    objects = targets.objects_in(batch, batch["crowd"], np.array([rows, columns], np.float32))
    drawn = targets.draw(objects, tf.shape(outputs)[0], (rows, columns), count)
    marks = tf.reshape(tf.minimum(drawn.marks, 1), [-1, rows * columns, count, 3])
    _, heat, left_out = tf.unstack(marks, axis=-1)
    share, owner = (tf.reshape(part, [-1, rows * columns]) for part in (drawn.weight, drawn.owner))

    flat = tf.reshape(outputs, [-1, rows * columns, count + 4])
    row, column = np.indices((rows, columns)).reshape(2, -1)
    mine = _boxes(flat[..., count:], row, column, design)
    true = tf.concat([objects.centre - objects.size / 2, objects.centre + objects.size / 2], 1)
    theirs = tf.gather(tf.pad(true, [[1, 0], [0, 0]]), owner)
    shared, union = suppression.shared_and_union(mine, theirs)

    # A cell gives one box, so it should score only the class of the object that owns it.
    own_class = tf.one_hot(tf.gather(tf.pad(objects.label, [[1, 0]]), owner), count)
    logits, nearness = flat[..., :count], own_class * tf.minimum(heat / _PLATEAU, 1)
    wanted = nearness * tf.stop_gradient(shared / tf.maximum(union, 1e-3))[..., None]
    focal = (tf.nn.softplus(logits) - wanted * logits) * tf.square(tf.sigmoid(logits) - wanted)
    focal *= tf.maximum(1 - left_out, nearness)

    emphasis = tf.constant(design.class_weights or [1.0] * count)
    share *= tf.reduce_sum(own_class * emphasis, axis=-1)
    focal, positives = (tf.reduce_sum(part * emphasis, axis=[1, 2]) for part in (focal, nearness))

    # Only the cells that should give a full score are refined, as only their boxes are kept.
    is_central = tf.cast(tf.reduce_max(nearness, axis=-1) >= 1, tf.int32)
    most = tf.maximum(tf.reduce_max(tf.reduce_sum(is_central, axis=1)), 1)
    weights, cells = tf.math.top_k(share * tf.cast(is_central, tf.float32), most)
    rough, true = (tf.gather(boxes, cells, batch_dims=1) for boxes in (mine, theirs))
    refined = _misfit(refinement.refined(rough, votes), true, weights)
    return (
        _per_positive(focal, positives) + _misfit(mine, theirs, share) + _REFINED_WEIGHT * refined
    )


def _misfit(mine: tf.Tensor, theirs: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """[B] the generalised IoU loss of boxes [B,K,4]."""
    shared, union = suppression.shared_and_union(mine, theirs)
    hull = tf.maximum(mine[..., 2:], theirs[..., 2:]) - tf.minimum(mine[..., :2], theirs[..., :2])
    each = 2 - shared / tf.maximum(union, 1e-3) - union / tf.maximum(suppression.area(hull), 1e-3)
    return _per_positive(tf.reduce_sum(weights * each, axis=1), tf.reduce_sum(weights, axis=1))


def _per_positive(total: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """[B] the loss for each positive. A crowded image counts no more than an average one."""
    return total / tf.maximum(count, tf.maximum(tf.reduce_mean(count), 1))


def decode(outputs: Any, design: Design) -> dict[str, Any]:
    """One box for each object, in order: `boxes` [B,K,4] from 0 to 1, `classes`, `scores` [B,K]."""
    outputs, votes = outputs[..., : -refinement.CHANNELS], outputs[..., -refinement.CHANNELS :]
    count, (rows, columns) = len(design.classes), outputs.shape[1:3]
    scores, cells, classes = suppression.peaks(outputs[..., :count], design.most_objects)
    row, column = grids.row_and_column(ops.expand_dims(cells, -1), columns)
    row = ops.clip(row + _VOTERS[:, 0], 0, rows - 1)
    column = ops.clip(column + _VOTERS[:, 1], 0, columns - 1)
    logs = ops.stack([grids.at_cells(outputs, row, column, count + i) for i in range(4)], axis=-1)
    own_logits = grids.at_cells(outputs, row, column, ops.expand_dims(classes, -1))
    boxes = suppression.voted(_boxes(logs, row, column, design), ops.sigmoid(own_logits))
    grid = np.array([rows, columns] * 2, np.float32)
    boxes = ops.clip(refinement.refined(boxes, votes) / grid, 0, 1)
    # An untrained cell can put an edge past the opposite one.
    boxes = ops.concatenate([boxes[..., :2], ops.maximum(boxes[..., :2], boxes[..., 2:])], axis=-1)
    return suppression.without_repeats(boxes, classes, scores)
