"""A batch, which is a flat dict of tensors with fixed shapes, and what its users share."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

Batch = dict[str, Any]


def padded(values: tf.Tensor, length: int, *, axis: int = 1, filler: Any = None) -> tf.Tensor:
    """The values with zeros or `filler` added at the end of `axis`, whose length is then known."""
    margins, shape = [[0, 0]] * values.shape.rank, values.shape.as_list()
    margins[axis], shape[axis] = [0, length - tf.shape(values)[axis]], length
    filling = tf.zeros([], values.dtype) if filler is None else filler
    return tf.ensure_shape(tf.pad(values, margins, constant_values=filling), shape)


def from_numpy(
    function: Callable[..., Batch], inputs: list[Any], specs: Mapping[str, Any], *, stateful: bool
) -> Batch:
    """The batch, of the shapes in `specs`, that a Python function makes of `inputs` as arrays."""

    def columns(*arrays: Any) -> list[Any]:
        batch = function(*arrays)
        return [batch[name] for name in specs]

    made = tf.numpy_function(columns, inputs, [spec.dtype for spec in specs.values()], stateful)
    return {n: tf.ensure_shape(v, specs[n].shape) for n, v in zip(specs, made, strict=True)}


def joined(batches: Iterable[Any]) -> Any:
    """Batches of one structure as one, in NumPy. Rows of several shapes become objects."""

    def join(*parts: Any) -> np.ndarray:
        if len({tuple(part.shape[1:]) for part in parts}) == 1:
            return np.concatenate(parts)
        return np.fromiter((row for part in parts for row in part), object)

    return tf.nest.map_structure(join, *batches)
