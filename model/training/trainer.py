"""One training step, the same on one device, many devices and many machines.

Keras's `fit` fails under MultiWorkerMirroredStrategy, so the step is ours.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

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
from shardline.model.training import devices as device_setup
from shardline.model.training.devices import Devices
from shardline.model.training.features import Features
from shardline.model.training.kernels import FusedAdam, fuse_normalisation, set_precision

_MOST_EPOCHS = 100
_WARM_UP_STEPS = 50
# Memory grows with the heat-map cells in a batch. This many take about 1.5 GB.
_MOST_CELLS = 1 << 20


class Schedule(NamedTuple):
    batch_size: int
    """Global."""
    steps: int
    """In an epoch."""
    epochs: int
    learning_rate: float


def schedule(network: Network, settings: Train, examples: int, devices: Devices) -> Schedule:
    """Every batch is full: BatchNorm turns a replica's share of a short one into NaN weights."""
    defaults, replicas = network.plan.defaults, devices.replicas
    if examples < replicas:
        raise InputError(f"train has {examples} examples, too few for {replicas} replicas.")
    if settings.batch_size and settings.batch_size % replicas:
        raise InputError(
            f"batch_size {settings.batch_size} does not divide among {replicas} replicas. "
            "Choose a multiple."
        )
    # A GPU is worth a batch of its own; logical devices share the cores that one would have had.
    gpus = len(tf.config.get_visible_devices("GPU")) or 1
    cells = math.prod(side or 1 for side in network.core.output.shape[1:-1])
    each = min(defaults.batch_size, _MOST_CELLS // cells)
    wanted = settings.batch_size or max(each * gpus * devices.workers, 2 * replicas)
    batch_size = min(wanted, examples) // replicas * replicas
    steps = examples // batch_size
    needed = round(defaults.steps * defaults.batch_size / (steps * batch_size))
    epochs = settings.epochs or min(max(needed, defaults.least_epochs), _MOST_EPOCHS)
    growth = batch_size / defaults.batch_size
    rate = defaults.learning_rate * (growth if defaults.plain_sgd else math.sqrt(growth))
    return Schedule(batch_size, steps, epochs, settings.learning_rate or rate)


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
        policy = device_setup.precision(settings.precision)
        set_precision(network.core, policy)
        with devices.strategy.scope():
            self._optimizer = self._make_optimizer()
            if policy == "mixed_float16":
                self._optimizer = keras.optimizers.LossScaleOptimizer(self._optimizer)
            self._optimizer.build(network.core.trainable_variables)
        fuse_normalisation(network.core, self._optimizer.iterations)
        self.step = tf.function(self._step, autograph=False)

    def batches(self, epoch: int, step: int, features: Features | None) -> Iterator[Batch]:
        """This worker's training batches from a position on: of `features`, else of the loader."""
        if not features:
            return iter(self.loader(epoch=epoch, step=step).epochs().repeat())
        size, steps = self.schedule.batch_size // self._devices.workers, self.schedule.steps
        return iter(features.shuffled(size, steps, epoch * steps + step))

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

    def _step(self, batch: Any) -> tf.Tensor:
        """Learns from one global batch and returns its mean loss."""
        core, optimizer = self._network.core, self._optimizer

        def on_replica(share: Batch) -> tf.Tensor:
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
            return loss

        return self._devices.strategy.reduce("SUM", self._devices.run(on_replica, batch), axis=None)
