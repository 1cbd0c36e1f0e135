"""Computing in 16 bits."""

from typing import Any

import keras
import tensorflow as tf

from shardline.model.networks.layers import activation_of
from shardline.model.training.hardware.kernels import layers_of


def policy_for(wanted: str) -> str:
    """The dtype policy for `auto`: bfloat16 from compute capability 8, float16 from 7."""
    if wanted != "auto":
        return wanted
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    oldest = min((d.get("compute_capability", (0,))[0] for d in details), default=0)
    if oldest >= 8:
        return "mixed_bfloat16"
    return "mixed_float16" if oldest >= 7 else "float32"


def set_precision(core: keras.Model, policy: str) -> None:
    """Sets the dtype that an image body computes in. Weights and the head stay float32.

    So does a softmax or sigmoid: in float16 its small chances would be 0, and their logs infinite.
    """
    if isinstance(core.input, dict):  # Table rows.
        return
    for layer in layers_of(core.get_layer("body")):
        if not isinstance(layer, keras.layers.InputLayer):
            gives_chances = activation_of(layer) in ("softmax", "sigmoid")
            layer.dtype_policy = "float32" if gives_chances else policy


class LossScaling(keras.optimizers.LossScaleOptimizer):
    """Skips a step on all replicas if it overflows on any. Keras's own asks only the first."""

    def check_finite(self, grads: list[Any]) -> tf.Tensor:
        overflows = 1 - tf.cast(super().check_finite(grads), tf.float32)
        return tf.equal(tf.distribute.get_replica_context().all_reduce("SUM", overflows), 0)

    def reported(self, loss: tf.Tensor) -> tf.Tensor:
        """0 for a step whose loss overflowed, until so many have that the scale is below 1."""
        return tf.where(tf.math.is_finite(loss) | (self.dynamic_scale < 1), loss, 0)
