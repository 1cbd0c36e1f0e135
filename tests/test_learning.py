"""The parts of a training step, each against a value worked out another way."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import put

import shardline
from shardline.loader.augment import augment
from shardline.model.card import Design
from shardline.model.kernels import FusedAdam
from shardline.model.networks import heatmap


def test_fused_adam_takes_the_steps_of_keras_own():
    def after_steps(kind):
        random = np.random.default_rng(0)
        variables = [keras.Variable(random.normal(size=s).astype("f4")) for s in ((3, 4), (5,))]
        optimizer = kind(keras.optimizers.schedules.CosineDecay(0.1, 8))
        for _ in range(6):
            gradients = [tf.constant(random.normal(size=v.shape), tf.float32) for v in variables]
            optimizer.apply(gradients, variables)
        return np.concatenate([variable.numpy().ravel() for variable in variables])

    np.testing.assert_allclose(
        after_steps(FusedAdam), after_steps(keras.optimizers.Adam), atol=1e-5
    )


def test_an_object_that_a_crop_cuts_teaches_neither_way():
    design = Design(task="objects", head="heatmap", classes=["a"], size=(64, 64), box=(16, 16))
    batch = {
        "image": tf.zeros([200, 64, 64, 3], tf.uint8),
        "boxes": tf.constant([[[0.4, 0.0, 0.65, 0.25]]] * 200),
        "classes": tf.zeros([200, 1], tf.int32),
        "crowd": tf.zeros([200, 1], tf.bool),
    }
    moved = augment(batch, shardline.Augment(scale=0, shift=0.1), tf.constant([0, 1]), 200)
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


def test_one_image_at_a_time_is_kept_from_onednn(dots, tmp_path):
    code = "import os\ndef network():\n    raise ValueError(os.environ['TF_ENABLE_ONEDNN_OPTS'])"
    network = f"{put(tmp_path / 'net.py', code)}:network"
    with pytest.raises(shardline.ShardlineError, match="ValueError: 0"):
        shardline.train(dots, tmp_path / "model", network=network, batch_size=1)
