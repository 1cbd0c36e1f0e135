"""The one kind of map by which labels follow their pixels."""

from typing import NamedTuple

import tensorflow as tf


class Affine(NamedTuple):
    """For each image, `(point @ matrix + shift) / divisor`, where a point is y, x from 0 to 1."""

    matrix: tf.Tensor
    """[B,2,2]"""
    shift: tf.Tensor
    """[B,2]"""
    divisor: tf.Tensor
    """[B,1], [B,2] for each axis, or [1,1] for all."""

    @classmethod
    def about_centre(cls, scale: tf.Tensor) -> "Affine":
        """Scales each axis by `scale` [B,2]: below 1 for a letterbox, -1 for a flip."""
        return cls(tf.linalg.diag(scale), (1 - scale) / 2, tf.ones([1, 1]))

    def __call__(self, points: tf.Tensor) -> tf.Tensor:
        """Where points [B,N,2] land."""
        return (points @ self.matrix + self.shift[:, None]) / self.divisor[:, None]
