"""Making a network compute and learn faster, without changing what is saved.

Both fused kernels rely on Keras's private parts. That is why pyproject.toml bounds Keras's version,
and why tests compare each with the stock one.
"""

import functools
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf


class FusedAdam(keras.optimizers.Adam):
    """Adam in TensorFlow's single kernel. Keras 3's many operations are slow to trace."""

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        place, step = self._get_variable_index(variable), tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[place].value.handle,
            v=self._velocities[place].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=tf.convert_to_tensor(gradient),
        )


def layers_of(model: Any) -> Iterator[Any]:
    """A model and every layer in it, however nested."""
    yield model
    for layer in getattr(model, "layers", ()):
        yield from layers_of(layer)


def fuse_normalisation(core: keras.Model, steps: Any) -> None:
    """Has BatchNorm use TensorFlow's single kernel while training.

    Keras 3 spells it out in a dozen operations, which make a small network's step slower.
    Only the instances are changed, so they are saved as the stock layers that they are.

    While `steps`, the optimizer's count, is low, the moving statistics forget faster. Their
    starting values would otherwise spoil every prediction of a short training.
    """
    for layer in layers_of(core):
        if type(layer) is keras.layers.BatchNormalization and layer.trainable:
            plain = layer.scale and layer.center and not layer.synchronized
            if plain and layer.input_spec.ndim == 4 and layer.axis in (-1, 3):
                # Past Keras's attribute tracking, which would take the function for state.
                vars(layer)["call"] = functools.partial(_fused, layer, steps)


def _fused(
    layer: Any, steps: Any, inputs: tf.Tensor, training: bool | None = None, mask: Any = None
) -> tf.Tensor:
    if not training:
        return type(layer).call(layer, inputs, training=False)
    outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
        inputs,
        tf.cast(layer.gamma, tf.float32),
        tf.cast(layer.beta, tf.float32),
        epsilon=layer.epsilon,
    )
    momentum = tf.minimum(layer.momentum, 1 - 1 / (1 + tf.cast(steps, tf.float32) / 4))
    # The kernel's variance is divided by one less than the count, and Keras's by the count.
    count = tf.cast(tf.reduce_prod(tf.shape(inputs)[:3]), tf.float32)
    variance *= (count - 1) / count
    for moving, current in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        moving.assign(moving * momentum + current * (1 - momentum))
    return outputs
