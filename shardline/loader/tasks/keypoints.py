"""Objects in a batch, with `points` [B,N,K,2] as y and x from 0 to 1, and `visible` [B,N,K].

A point that is not visible has no position, and lies at 0, 0.
"""

import tensorflow as tf

from shardline.config.spec import Augment
from shardline.dataset.manifest import Manifest
from shardline.errors import InputError
from shardline.fileformats.record_keys import Key
from shardline.loader.affine import Affine
from shardline.loader.tasks.objects import Objects
from shardline.loader.tasks.task import Frame, LoaderTask
from shardline.loader.tensors import Batch, padded
from shardline.tasks.keypoints.keys import VISIBILITY_KEY, X_KEY, Y_KEY
from shardline.tasks.task import Skeleton

# A point on the edge stays in view, whatever rounding does to it.
_ROUNDING = 1e-5


class Keypoints(Objects):
    for_each_object = ("boxes", "classes", "points", "visible")

    def __init__(self, skeleton: Skeleton) -> None:
        self._skeleton = skeleton

    def for_dataset(self, manifest: Manifest) -> LoaderTask:
        return Keypoints(manifest.skeleton)

    def check(self, settings: Augment) -> None:
        if settings.flip != "none" and not self._skeleton.mirrored:
            raise InputError(
                "A flip must swap left and right points, and nothing says which those are among "
                f"{', '.join(self._skeleton.names[:6])}. Leave out the flip, name the points in "
                "pairs such as left_ear and right_ear, or give flip_idx in YOLO's data.yaml."
            )

    def keys(self, for_tables: bool) -> dict[str, Key]:
        return super().keys(for_tables) | {"y": Y_KEY, "x": X_KEY, "visibility": VISIBILITY_KEY}

    def parse(self, values: Batch, frame: Frame) -> Batch:
        shape = -1, frame.most_objects, len(self._skeleton.names)
        y, x, visibility = (
            tf.reshape(padded(values[name], shape[1] * shape[2]), shape)
            for name in ("y", "x", "visibility")
        )
        labels = super().parse(values, frame._replace(letterbox=None))
        labels |= {"points": tf.stack([y, x], axis=-1), "visible": visibility > 0}
        return labels | self.moved(labels, frame.letterbox) if frame.letterbox else labels

    def moved(self, batch: Batch, affine: Affine) -> Batch:
        """In a mirror image, left points become right ones."""
        _, most, count, _ = batch["points"].shape
        points = affine(tf.reshape(batch["points"], [-1, most * count, 2]))
        points, visible = tf.reshape(points, [-1, most, count, 2]), batch["visible"]
        if order := self._skeleton.mirrored:
            is_mirror = (tf.linalg.det(affine.matrix) < 0)[:, None, None]
            points = tf.where(is_mirror[..., None], tf.gather(points, order, axis=2), points)
            visible = tf.where(is_mirror, tf.gather(visible, order, axis=2), visible)
        return super().moved(batch, affine) | _only(points, visible)

    def clipped(self, batch: Batch) -> Batch:
        labels = super().clipped(batch)
        return labels | in_view(batch | labels)

    def for_users(self, batch: Batch) -> Batch:
        return super().for_users(batch | in_view(batch))


def in_view(batch: Batch) -> Batch:
    """The points, with those hidden that a move or a user's transform has taken out of view."""
    points = tf.clip_by_value(batch["points"], 0, 1)
    is_inside = tf.reduce_all(tf.abs(points - batch["points"]) <= _ROUNDING, axis=-1)
    return _only(points, batch["visible"] & is_inside & (batch["classes"] >= 0)[..., None])


def _only(points: tf.Tensor, visible: tf.Tensor) -> Batch:
    return {"points": tf.where(visible[..., None], points, 0.0), "visible": visible}


TASK = Keypoints(Skeleton())
