"""The pretrained network: the detector's frozen body and neck, and how they learn points."""

import tensorflow as tf

from shardline.loader.augment import cropped
from shardline.loader.tasks.keypoints import TASK
from shardline.loader.tensors import Batch
from shardline.model.networks import frozen, pretrained
from shardline.model.networks.frozen import Views
from shardline.model.networks.plan import Plan, TrainingDefaults
from shardline.model.serving.card import Design
from shardline.model.tasks.objects import detector

_VIEWS, _STEPS = 8, 700
_VARIED_SHARE, _ZOOM, _SHIFT = 0.7, 0.15, 0.08


def plan(design: Design) -> Plan:
    usual = detector.plan(design)
    assert usual.defaults.views
    views = Views(_VIEWS, usual.defaults.views.most_images, vary=_zoomed_features)
    steps = _STEPS * (5 if pretrained.has_gpu() else 1)
    return usual._replace(defaults=TrainingDefaults(8, 8e-3, steps, weight_decay=0.05, views=views))


def _zoomed_features(batch: Batch, seed: tf.Tensor) -> Batch:
    """Most examples' maps, stretched and shifted. That is far cheaper than another view."""
    maps = frozen.features_in(batch)
    count = maps[0].shape[0]
    draws = tf.random.stateless_uniform([count, 5], seed, -1, 1)
    draws *= tf.cast(tf.abs(draws[:, 4:]) < _VARIED_SHARE, tf.float32)
    side = tf.exp(_ZOOM * draws[:, :2])
    start = (1 - side) / 2 + _SHIFT * draws[:, 2:4]
    for number, values in enumerate(maps):
        crops, affine = cropped(values, start, side, count, values.shape[1:3])
        batch = batch | {f"{frozen.FEATURES}{number}": crops}
    batch = batch | TASK.moved(batch, affine)
    clipped = TASK.clipped(batch)
    return batch | clipped | {"cut": clipped["cut"] | batch["cut"]}
