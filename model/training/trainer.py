"""One training step, the same on one device, many devices and many machines.

Keras's `fit` fails under MultiWorkerMirroredStrategy, so the step is ours.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shardline.config.spec import Train
from shardline.errors import InputError
from shardline.loader.loading import Loader
from shardline.loader.tensors import Batch
from shardline.model.evaluation.split_reader import SplitReader
from shardline.model.networks import frozen
from shardline.model.networks.assembly import Network
from shardline.model.training.features import Features
from shardline.model.training.hardware.devices import Devices
from shardline.model.training.hardware.kernels import FusedAdam, fuse_normalisation, layers_of
from shardline.model.training.hardware.precision import LossScaling, policy_for, set_precision
from shardline.model.training.schedule import schedule

_WARM_UP_STEPS = 50


class Trainer:
    def __init__(
        self, network: Network, split: SplitReader, settings: Train, devices: Devices
    ) -> None:
        self._network, self._split = network, split
        self._settings, self._devices = settings, devices
        self._defaults, self.learning = network.plan.defaults, frozen.learning_part(network.core)
        self.views = views = self._views()
        examples = len(split.rows) * (views.count if views else 1)
        self.schedule = schedule(network, settings, examples, devices)
        self.policy = policy_for(settings.precision)
        set_precision(network.core, self.policy)
        with devices.strategy.scope():
            self._optimizer = self._make_optimizer()
            if self.policy == "mixed_float16":
                self._optimizer = LossScaling(self._optimizer)
            self._optimizer.build(network.core.trainable_variables)
        fuse_normalisation(network.core, self._optimizer.iterations)
        self.step = tf.function(self._step, autograph=False)

    def batches(self, epoch: int, step: int, features: Features | None) -> Iterator[list[Batch]]:
        """What `step` takes, from a position on: of `features`, else of the loader."""
        if features:
            size, steps = self.schedule.batch_size // self._devices.workers, self.schedule.steps
            return self._devices.prefetched(features.shuffled(size, steps, epoch * steps + step))
        return self._devices.prefetched(self.loader(epoch=epoch, step=step).epochs().repeat())

    def loader(self, **position: int) -> Loader:
        settings = self._settings
        loader = self._split.loader(
            self._devices,
            batch_size=self.schedule.batch_size // self._devices.workers,
            drop_remainder=True,
            seed=settings.seed,
            augment=self._augments and settings.augmentation,
            transform=settings.transform,
            cache=settings.cache,
            **position,
        )
        if settings.transform:
            taken, given = self._network.core.input, loader.epochs().element_spec["image"]
            if given.dtype != tf.uint8 or given.shape[1:] != taken.shape[1:]:
                raise InputError(
                    f"{settings.transform} gives {given.dtype.name} images of {given.shape[1:]}, "
                    f"and the network takes uint8 ones of {taken.shape[1:]}. Make it keep the "
                    "shape and type."
                )
        return loader

    def state(self) -> list[np.ndarray]:
        """All that the next step depends on: weights, random generators and the optimizer."""
        return [variable.numpy() for variable in self._variables]

    def restore(self, state: list[np.ndarray]) -> None:
        for variable, value in zip(self._variables, state, strict=True):
            variable.assign(value)

    def _views(self) -> frozen.Views | None:
        """The plan's views, as the settings and the number of images allow."""
        if not (views := self._defaults.views):
            return None
        settings, is_tiled = self._settings, self._network.design.tile
        if not self._augments:
            return replace(views, count=views.count if is_tiled else 1, vary=None)
        count = views.count
        if not (settings.augment or is_tiled):
            count = min(count, max(1, views.most_images // len(self._split.rows)))
        return replace(views, count=count, augmentation=settings.augmentation)

    @property
    def _augments(self) -> bool:
        if self._settings.augment is not None:
            return self._settings.augment
        manifest = self._split.dataset.manifest
        return manifest.images is not None and not manifest.generated and self._defaults.augment

    @property
    def _variables(self) -> list[Any]:
        return [*self.learning.variables, *self._optimizer.variables]

    def _make_optimizer(self) -> keras.optimizers.Optimizer:
        _, steps, epochs, rate = self.schedule
        if self._defaults.plain_sgd:
            return keras.optimizers.SGD(rate, momentum=0.9)
        warm_up = min(_WARM_UP_STEPS, steps * epochs // 10)
        rates = keras.optimizers.schedules.CosineDecay(
            rate / 10,
            steps * epochs - warm_up,
            alpha=0.002,
            warmup_target=rate,
            warmup_steps=warm_up,
        )
        optimizer = FusedAdam(rates, weight_decay=self._defaults.weight_decay)
        optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
        return optimizer

    def _step(self, shares: list[Batch]) -> tf.Tensor:
        """Learns from each replica's share of a batch, and returns the mean loss."""
        core, optimizer = self._network.core, self._optimizer
        is_scaled = isinstance(optimizer, LossScaling)
        statistics = _moving_statistics(core) if is_scaled or self._devices.replicas > 1 else []

        def on_replica(share: Batch) -> tf.Tensor:
            before = [tf.identity(values) for values in statistics]
            with tf.GradientTape() as tape:
                outputs = self._split.outputs(core, share, training=True)
                losses = self._split.loss(share, outputs)
                if self._defaults.weigh:
                    losses *= self._defaults.weigh(share)
                # Gradients are summed over replicas, so each divides by the global batch.
                loss = tf.reduce_sum(losses) / self.schedule.batch_size
                penalty = sum(tf.cast(term, tf.float32) for term in core.losses)
                scaled = optimizer.scale_loss(loss + penalty / self._devices.replicas)
            variables = core.trainable_variables
            optimizer.apply(tape.gradient(scaled, variables), variables)
            _agree_on(statistics, before)
            return loss

        loss = self._devices.strategy.reduce("SUM", self._devices.run(on_replica, shares), None)
        return optimizer.reported(loss) if is_scaled else loss


def _moving_statistics(core: keras.Model) -> list[Any]:
    layers = (one for one in layers_of(core) if isinstance(one, keras.layers.BatchNormalization))
    return [v for one in layers if one.trainable for v in (one.moving_mean, one.moving_variance)]


def _agree_on(statistics: list[Any], before: list[tf.Tensor]) -> None:
    """Gives each replica the mean of all replicas' statistics, which Keras leaves to drift apart.

    After an overflow they stay as they were `before`.
    """
    if not statistics:
        return
    means = tf.distribute.get_replica_context().all_reduce("MEAN", tf.concat(statistics, 0))
    means = tf.where(tf.reduce_all(tf.math.is_finite(means)), means, tf.concat(before, 0))
    parts = tf.split(means, [variable.shape[0] for variable in statistics])
    for variable, values in zip(statistics, parts, strict=True):
        variable.assign(values)
