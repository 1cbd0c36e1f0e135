"""Training one network: epochs of steps, each followed by validation and a checkpoint."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardline.config.spec import Spec
from shardline.dataset import Dataset
from shardline.errors import CheckError, plural
from shardline.model.evaluation.outcome import Arrays, finite
from shardline.model.evaluation.split_reader import SplitReader, explained
from shardline.model.networks.assembly import Network
from shardline.model.networks.frozen import Views
from shardline.model.training import checkpoint
from shardline.model.training.checkpoint import Checkpoint, Position
from shardline.model.training.features import Features
from shardline.model.training.hardware import gpus
from shardline.model.training.hardware.devices import Devices
from shardline.model.training.tensorboard_logs import TensorBoardLogs
from shardline.model.training.trainer import Trainer
from shardline.progress import Progress, log

CHECKPOINT_SECONDS = 120
# Reading a loss waits for the device to finish, so a GPU is left to run this many steps ahead.
_GPU_STEPS_AHEAD = 20


@dataclass(frozen=True)
class Job:
    """The making of one model."""

    dataset: Dataset
    fold: int
    folder: str
    spec: Spec
    key: str
    """Of its checkpoints."""
    devices: Devices
    features: dict[Any, Features] = field(default_factory=dict)
    """By frozen body and split, for the networks that share one."""


class Training:
    """Once `run`, the network has the weights of its best epoch, and `position` has the history."""

    def __init__(self, job: Job, network: Network, attempt: int = 0) -> None:
        self._job, self.network, settings = job, network, job.spec.train
        self._train, self.val = (
            SplitReader(job.dataset, name, job.fold, network.design) for name in ("train", "val")
        )
        self._trainer = Trainer(network, self._train, settings, job.devices)
        logs = f"{job.folder}/logs" + (f"/attempt{attempt + 1}" if attempt else "")
        self._logs = TensorBoardLogs(logs, settings, job.devices.is_chief)
        self.position, self._best = Position(attempt), list[np.ndarray]()
        self._best_predictions: Arrays | None = None
        self._clock = self._saved = time.monotonic()

    def run(self) -> None:
        job, (_, steps, epochs, _) = self._job, self._trainer.schedule
        self._announce()
        train, val = self._features()
        self._predict = self.val.predictor(
            self.network.core,
            job.devices,
            cache=job.spec.train.cache,
            with_loss=True,
            batches_of=val.in_order if val else None,
        )
        stored = checkpoint.load(job.folder, job.key)
        # An earlier attempt is quick, so it is repeated. It must not replace a later checkpoint.
        is_repeat = stored and stored.position.attempt > self.position.attempt
        self._may_save = job.devices.is_chief and not is_repeat
        if stored and stored.position.attempt == self.position.attempt:
            self._trainer.restore(stored.state)
            self.position, self._best = stored.position, stored.best_weights
            log.info("Resuming at epoch %d, step %d.", self.position.epoch + 1, self.position.step)
        title = f"Training fold {job.fold}" if job.dataset.manifest.folds else "Training"
        progress = Progress(title, epochs * steps)
        patience = job.spec.train.patience or math.ceil(epochs / 2)
        position = self.position
        batches = self._trainer.batches(position.epoch, position.step, train)
        with explained(job.dataset):
            while position.epoch < epochs and position.epoch - position.best_epoch < patience:
                with self._logs.profiling(position.epoch, epochs):
                    self._learn(batches, progress)
                self._validate()
        best = position.best_epoch
        progress.update(
            epochs * steps, f"kept epoch {best} of {position.epoch}: {self._shown(best)}"
        )
        self._trainer.learning.set_weights(self._best)
        if job.devices.is_chief:
            self._logs.close()

    def predictions(self) -> Arrays:
        """The best epoch's, for `val`."""
        self._best_predictions = self._best_predictions or self._predict()
        return self._best_predictions

    def _announce(self) -> None:
        plan, (batch_size, _, epochs, rate) = self.network.plan, self._trainer.schedule
        size = plan.design.size
        log.info(
            "Training %s (%s%s) on %s (%s, %s): batch %d, rate %.2g, up to %s.",
            plan.title,
            plural(self.network.core.count_params(), "parameter"),
            f", input {size[1]}×{size[0]}" if size else "",
            plural(self._job.devices.replicas, "replica"),
            gpus.in_use(),
            self._trainer.policy,
            batch_size,
            rate,
            plural(epochs, "epoch"),
        )

    def _features(self) -> tuple[Features | None, Features | None]:
        """Of `train` and `val`, if the network trains on its frozen body's features or tiles."""
        job, core, views = self._job, self.network.core, self._trainer.views
        if not views:
            return None, None
        if self.network.design.tile:
            return Features(None, self._train, job.spec.train, job.devices, views), None
        body, found = core.get_layer("body"), []
        for split, own in ((self._train, views), (self.val, Views())):
            if (key := (body, split.name, own)) not in job.features:
                job.features[key] = Features(body, split, job.spec.train, job.devices, own)
            found.append(job.features[key])
        train, val = found
        if job.spec.train.from_model is None:
            train.standardise(core.get_layer("head").get_layer("neck"))
        return train, val

    def _learn(self, batches: Iterator[Any], progress: Progress) -> None:
        position, (_, steps, epochs, _) = self.position, self._trainer.schedule
        detail = f"epoch {position.epoch + 1}/{epochs}"
        if position.epoch:
            detail += f"; after epoch {position.epoch}: {self._shown(position.epoch)}"
        while position.step < steps:
            ahead = min(_GPU_STEPS_AHEAD if self._job.devices.gpus else 1, steps - position.step)
            for loss in [self._trainer.step(next(batches)) for _ in range(ahead)]:
                position.loss_sum += float(loss)
                position.step += 1
                self._check_finite("loss", [position.loss_sum])
            progress.update(min(position.epoch * steps + position.step, epochs * steps - 1), detail)
            if position.step < steps and time.monotonic() - self._saved > CHECKPOINT_SECONDS:
                self._save()

    def _validate(self) -> None:
        position, weights = self.position, self._trainer.learning.get_weights()
        self._check_finite("weights", weights)
        loss = float((predicted := self._predict()).pop("loss").mean())
        outcome = self.val.outcome(predicted, self._job.spec.evaluate.training_distance)
        result = outcome.validation(loss, self.network.design)
        now = time.monotonic()
        position.seconds += now - self._clock
        self._clock = now
        figures = {f"val_{n}": v for n, v in (finite({"loss": loss}) | result.figures).items()}
        position.history.append(
            {"loss": position.loss_sum / position.step, **figures, "seconds": position.seconds}
        )
        position.epoch, position.step, position.loss_sum = position.epoch + 1, 0, 0.0
        if result.score > position.best_score or not self._best:
            position.best_score, position.best_epoch = float(result.score), position.epoch
            position.min_confidence = result.min_confidence
            self._best, self._best_predictions = weights, predicted
        self._logs.record(position.epoch, position.history[-1])
        self._save()

    def _shown(self, epoch: int) -> str:
        figures = self.position.history[epoch - 1]
        known = {n: v for n, v in figures.items() if n.startswith("val_") and v is not None}
        shown = [f"{name.removeprefix('val_')} {value:.4g}" for name, value in known.items()]
        return f"val {'  '.join(shown)}" if shown else ""

    def _check_finite(self, what: str, values: list[Any]) -> None:
        if not all(np.isfinite(value).all() for value in values):
            raise CheckError(
                f"The {what} stopped being finite in epoch {self.position.epoch + 1}, step "
                f"{self.position.step}, so no model was saved. Lower --learning-rate (it was "
                f"{self._trainer.schedule.learning_rate:.2g})."
            )

    def _save(self) -> None:
        if self._may_save:
            state = Checkpoint(self.position, self._trainer.state(), self._best)
            checkpoint.save(self._job.folder, self._job.key, state)
        self._saved = time.monotonic()
