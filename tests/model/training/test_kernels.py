import keras
import numpy as np
import pytest
import tensorflow as tf
from support import put

import shardline
from shardline.model.training.hardware.kernels import FusedAdam, fuse_normalisation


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


@pytest.mark.parametrize("shape", [(4, 5, 6, 3), (2, 1, 1, 3)])
def test_fused_batch_norm_equals_keras_own(shape):
    def observed(is_fused):
        random, layer = np.random.default_rng(0), keras.layers.BatchNormalization(momentum=0.9)
        model = keras.Sequential([keras.Input(shape[1:]), layer])
        layer.set_weights(list(random.uniform(0.5, 2, (4, 3))))
        if is_fused:
            fuse_normalisation(model, tf.constant(1000))
        inputs, slope = tf.constant(random.normal(1, 3, (2, *shape)), tf.float32)
        graph = tf.function(lambda x: model(x, training=True)).get_concrete_function(inputs).graph
        assert any("FusedBatchNorm" in op.type for op in graph.get_operations()) == is_fused
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = model(inputs, training=True)
        gradients = tape.gradient(outputs, [inputs, *layer.trainable_variables], slope)
        return [outputs, *gradients, model(inputs, training=False), *layer.get_weights()]

    for fused, stock in zip(observed(True), observed(False), strict=True):
        np.testing.assert_allclose(fused, stock, rtol=1e-4, atol=1e-4)


def test_one_image_at_a_time_is_kept_from_onednn(dots, tmp_path):
    code = "import os\ndef network():\n    raise ValueError(os.environ['TF_ENABLE_ONEDNN_OPTS'])"
    network = f"{put(tmp_path / 'net.py', code)}:network"
    with pytest.raises(shardline.ShardlineError, match="ValueError: 0"):
        shardline.train(dots, tmp_path / "model", network=network, batch_size=1)
