"""A centre heat map for each class, with sub-pixel offsets and box sizes.

The output is [B,h,w,C+4]: a logit for each class, the offset (y, x) from the cell's middle to the
object's centre in cells, and the log of the object's height and width over the usual ones.
"""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from shardline.loader.tensors import Batch
from shardline.model.networks import layers
from shardline.model.serving.card import Design
from shardline.model.tasks.objects.heads import grids, suppression, targets

_FILTERS = {2: 16, 4: 32, 8: 48, 16: 64, 32: 96, 64: 128}
_PRIOR = 0.01
_FOOT_OF_BELL = 0.05


def stride_for(smallest: float, several: bool) -> int:
    """The coarsest grid on which neighbouring objects of the smallest class stay apart."""
    if smallest < 8 and several:
        return 2
    return 4 if smallest < 14 else 8


def body(features: Any, stride: int, largest: float) -> Any:
    """Deep enough that the coarsest level sees the largest objects whole."""
    levels = []
    for level, filters in _FILTERS.items():
        features = layers.convolve(features, filters, stride=2)
        if level >= stride:
            features = layers.convolve(features, filters)
            levels.append(features)
            if 5 * level >= largest:
                break
    return layers.merge_upwards(levels, _FILTERS[stride])


def head(features: Any, design: Design) -> Any:
    prior = keras.initializers.Constant(math.log(_PRIOR / (1 - _PRIOR)))
    heat = keras.layers.Conv2D(len(design.classes), 1, bias_initializer=prior, name="per_class")
    geometry = keras.layers.Conv2D(4, 1, kernel_initializer="zeros", name="geometry")
    return keras.layers.Concatenate()([heat(features), geometry(features)])


def _cell(outputs: Any, size: Any) -> tuple[np.ndarray, np.ndarray]:
    """The side of a cell in pixels, and the middle of each cell [h*w,2] in cells."""
    grid = tuple(outputs.shape[1:3])
    side = np.ceil(np.divide(size, grid))
    return side.astype(np.float32), np.indices(grid, np.float32).reshape(2, -1).T + 0.5


def loss(batch: Batch, outputs: tf.Tensor, design: Design) -> tf.Tensor:
    """[B] a focal and a cross-entropy loss on the heat, and an L1 loss on the geometry."""
    size = tuple(batch["image"].shape[1:3]) if design.tile else design.size
    count, (side, middles) = len(design.classes), _cell(outputs, size)
    rows, columns = outputs.shape[1:3]
    flat = tf.reshape(outputs, [-1, rows * columns, count + 4])
    logits, geometry = flat[..., :count], flat[..., count:]
    # Datasets differ in whether objects at the edge get labels, so those cut by the crop are
    # left out of the loss.
    is_cut, images = batch.get("cut", tf.constant(False)), tf.shape(outputs)[0]
    objects = targets.objects_in(batch, batch["crowd"] | is_cut, np.array(size / side, np.float32))
    _, _, centres, sizes, is_real = objects
    drawn = targets.draw(objects, images, (rows, columns), count)

    marks = tf.reshape(tf.minimum(drawn.marks, 1), [-1, rows * columns, count, 3])
    peaks, heat, left_out = tf.unstack(marks, axis=-1)
    counted = 1 - left_out
    chance, too_high = tf.sigmoid(logits), tf.nn.softplus(logits)
    blame = tf.square(tf.square(1 - heat)) * (1 - peaks) * counted
    focal = peaks * tf.square(1 - chance) * (too_high - logits)
    focal += blame * tf.square(chance) * too_high
    # The focal loss rewards a sharp peak. This one makes its height the chance of a label there.
    entropy = (too_high - heat * logits) * tf.where(heat > _FOOT_OF_BELL, 1.0, counted)

    # The cells beside a centre learn it too, so that it does not matter which of them wins.
    weight, owner = (tf.reshape(part, [-1, rows * columns]) for part in (drawn.weight, drawn.owner))
    wanted = tf.concat([centres, tf.math.log(tf.maximum(sizes * side, 0.5) / design.box)], axis=-1)
    nearest = tf.gather(tf.pad(wanted, [[1, 0], [0, 0]]), owner)
    errors = tf.abs(geometry - (nearest - tf.pad(middles, [[0, 0], [0, 2]])))
    regression = weight * tf.reduce_sum(errors, axis=-1)

    total = tf.reduce_sum(focal + entropy, axis=[1, 2]) + tf.reduce_sum(regression, axis=1)
    real_per_image = tf.reduce_sum(tf.cast(is_real, tf.float32)) / tf.cast(images, tf.float32)
    return total / tf.maximum(real_per_image, 1)


def decode(outputs: Any, design: Design) -> dict[str, Any]:
    """The highest peaks, in order: `boxes` [B,K,4] from 0 to 1, `classes` and `scores` [B,K]."""
    count, (side, _) = len(design.classes), _cell(outputs, design.size)
    rows, columns = outputs.shape[1:3]
    scores, cells, classes = suppression.peaks(outputs[..., :count], design.most_objects)
    geometry = ops.reshape(outputs[..., count:], (-1, rows * columns, 4))
    geometry = ops.take_along_axis(geometry, ops.expand_dims(cells, -1), axis=1)
    starts, ends = [], []
    for axis, cell in enumerate(grids.row_and_column(cells, columns)):
        length = (design.size or (1, 1))[axis]
        in_cells = ops.cast(cell, "float32") + 0.5 + geometry[..., axis]
        centre = in_cells * float(side[axis] / length)
        half = ops.exp(ops.minimum(geometry[..., 2 + axis], 8.0)) * (design.box[axis] / length / 2)
        starts.append(centre - half)
        ends.append(centre + half)
    boxes = ops.stack(starts + ends, axis=-1)
    return {"boxes": boxes, "classes": classes, "scores": scores}
