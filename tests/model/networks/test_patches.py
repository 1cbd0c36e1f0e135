import keras
import numpy as np
import tensorflow as tf

from shardline.model.networks import dinov2, patches
from shardline.model.serving.card import Design


def test_one_patch_counts_wherever_it_lies_also_in_litert():
    keras.utils.set_random_seed(0)
    plan = patches.plan(Design(task="regression", head="amounts", classes=["crack"]))
    features = keras.Input((8 + 400, dinov2.WIDTH))
    neck = keras.Model(features, plan.neck([features]))
    given = np.zeros((3, *features.shape[1:]), np.float32)
    given[1, 8] = given[2, -1] = np.random.default_rng(0).normal(0, 100, dinov2.WIDTH)
    blank, first, last = answers = np.asarray(neck(given))
    np.testing.assert_allclose(first, last, atol=1e-3)
    assert np.isfinite(answers).all() and (first - blank).max() > 100

    call = tf.function(neck).get_concrete_function(tf.TensorSpec(given.shape))
    assert tf.lite.TFLiteConverter.from_concrete_functions([call]).convert()
