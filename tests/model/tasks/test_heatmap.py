import numpy as np
import pytest
import tensorflow as tf

import shardline
from shardline.loader.augment import augment
from shardline.loader.tasks.objects import TASK
from shardline.model.serving.card import Design
from shardline.model.tasks.objects.heads import heatmap, targets


def dense_loss(batch, outputs, design, stride):
    """The heat-map loss with every object drawn over the whole grid."""
    middles, totals = np.moveaxis(np.indices(outputs.shape[1:3]), 0, -1) + 0.5, []
    real = (batch["classes"] >= 0) & ~batch["crowd"] & ~batch["cut"]
    for i, output in enumerate(outputs.astype(float)):
        logits, geometry = output[..., :-4], output[..., -4:]
        peaks, heat, left_out = np.zeros((3, *logits.shape))
        weight, error = np.zeros((2, *logits.shape[:2]))
        for n in np.flatnonzero(batch["classes"][i] >= 0):
            start, end = batch["boxes"][i, n].reshape(2, 2) * design.size / stride
            offset, size, label = middles - (start + end) / 2, end - start, batch["classes"][i, n]
            if not real[i, n]:
                left_out[..., label] += (abs(offset) <= size / 2 + 0.5).all(-1)
                continue
            bell = np.exp(-0.5 * np.square(offset / np.maximum(0.09 * size, 0.6)).sum(-1))
            heat[..., label] += bell
            peaks[..., label] += ((offset > -0.5) & (offset <= 0.5)).all(-1)
            own = abs(geometry[..., :2] + offset)
            own += abs(geometry[..., 2:] - np.log(np.maximum(size * stride, 0.5) / design.box))
            error = np.where(bell / bell.sum() > weight, own.sum(-1), error)
            weight = np.maximum(weight, bell / bell.sum())
        peaks, heat, counted = peaks.clip(0, 1), heat.clip(0, 1), 1 - left_out.clip(0, 1)
        chance = 1 / (1 + np.exp(-logits))
        focal = -peaks * (1 - chance) ** 2 * np.log(chance)
        focal -= (1 - heat) ** 4 * (1 - peaks) * counted * chance**2 * np.log(1 - chance)
        entropy = -heat * np.log(chance) - (1 - heat) * np.log(1 - chance)
        totals.append(
            (focal + entropy * np.where(heat > 0.05, 1, counted)).sum() + (weight * error).sum()
        )
    return np.array(totals) / max(real.sum(axis=1).mean(), 1)


@pytest.mark.parametrize(("cells_at_once", "share"), [(1 << 20, 0.7), (300, 0.7), (300, 0)])
def test_the_heat_map_loss_equals_the_dense_formula(monkeypatch, cells_at_once, share):
    monkeypatch.setattr(targets, "_CELLS_AT_ONCE", cells_at_once)
    design = Design(task="objects", head="heatmap", classes=[*"abc"], size=(64, 96), box=(9, 12))
    random, shape = np.random.default_rng(0), (4, 25)
    centres, half = random.random((*shape, 2)), random.random((*shape, 2)) ** 4 / 2 + 0.001
    batch = {
        "boxes": np.float32(np.concatenate([centres - half, centres + half], -1).clip(0, 1)),
        "classes": np.int32(
            np.where(random.random(shape) < share, random.integers(0, 3, shape), -1)
        ),
        "crowd": random.random(shape) < 0.1,
        "cut": random.random(shape) < 0.1,
    }
    batch["classes"][1] = -1
    outputs = np.float32(random.normal([-4] * 3 + [0] * 4, 1, (4, 16, 24, 7)))
    loss = tf.function(lambda *given: heatmap.loss(*given, design), autograph=False)(batch, outputs)
    np.testing.assert_allclose(loss, dense_loss(batch, outputs, design, 4), rtol=1e-5)


def test_an_object_that_a_crop_cuts_is_left_out_of_the_loss():
    design = Design(task="objects", head="heatmap", classes=["a"], size=(64, 64), box=(16, 16))
    batch = {
        "image": tf.zeros([200, 64, 64, 3], tf.uint8),
        "boxes": tf.constant([[[0.4, 0.0, 0.65, 0.25]]] * 200),
        "classes": tf.zeros([200, 1], tf.int32),
        "crowd": tf.zeros([200, 1], tf.bool),
    }
    moved = augment(batch, TASK, shardline.Augment(scale=0, shift=0.1), tf.constant([0, 1]), 200)
    outputs = tf.zeros([200, 8, 8, 5])
    with tf.GradientTape() as tape:
        tape.watch(outputs)
        loss = heatmap.loss(moved, outputs, design)
    boxes = moved["boxes"].numpy()[:, 0]
    rows, columns = (4 * (boxes[:, :2] + boxes[:, 2:])).astype(int).T
    at_centre = tape.gradient(loss, outputs).numpy()[np.arange(200), rows, columns, 0]
    in_view = (boxes[:, 3] - boxes[:, 1]) / 0.25
    assert 40 < (in_view < 0.85).sum() < 160
    np.testing.assert_array_equal(np.sign(at_centre), np.where(in_view < 0.85, 0, -1))
