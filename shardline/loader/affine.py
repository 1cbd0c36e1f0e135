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


def resampled(images: tf.Tensor, back: tf.Tensor, fill: float, interpolation: str) -> tf.Tensor:
    """Images [B,H,W,C] of which pixel (y, x) is taken from `(y, x, 1) @ back`, for `back` [B,3,2].

    So `back` leads from the centre of a new pixel to that of an old one.
    """
    (yy, yx), (xy, xx), (y, x) = (tf.unstack(row, 2, axis=1) for row in tf.unstack(back, 3, axis=1))
    moved = tf.raw_ops.ImageProjectiveTransformV3(
        images=images,
        transforms=tf.stack([xx, yx, x, xy, yy, y, 0 * x, 0 * x], axis=1),
        output_shape=tuple(images.shape[1:3]),
        fill_value=fill,
        interpolation=interpolation,
    )
    return tf.ensure_shape(moved, images.shape)
