"""A dataset that is made anew for each iteration."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def made_anew(make: Callable[[], tf.data.Dataset]) -> tuple[tf.data.Dataset, Any]:
    """`Dataset.range(1).flat_map(lambda _: make())`, and a function that must outlive it.

    `flat_map` optimises its function at the start of every iteration, which takes longer than a
    small cached pass does. TensorFlow skips that for a function that is tied to one device.
    """
    specs = []

    @tf.function(autograph=False, experimental_attributes={"experimental_ints_on_device": True})
    def as_variant(number: tf.Tensor) -> tf.Tensor:
        specs.append((dataset := make()).element_spec)
        return tf.data.experimental.to_variant(dataset)

    traced = as_variant.get_concrete_function(tf.TensorSpec([], tf.int64))
    parts = tf.nest.flatten(specs[0])
    variant = tf.raw_ops.FlatMapDataset(
        input_dataset=tf.data.experimental.to_variant(tf.data.Dataset.range(1)),
        other_arguments=traced.captured_inputs,
        f=traced,
        output_types=[part.dtype for part in parts],
        output_shapes=[part.shape for part in parts],
    )
    return tf.data.experimental.from_variant(variant, specs[0]), traced
