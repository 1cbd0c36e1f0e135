"""Training: epochs of steps, each followed by validation and a checkpoint."""

import math
import time
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shardline import __version__
from shardline.config.spec import Spec
from shardline.dataset import Dataset, open_dataset
from shardline.errors import CheckError, InputError, plural
from shardline.model.evaluation import seen_examples
from shardline.model.evaluation.outcome import finite
from shardline.model.evaluation.split_reader import SplitReader, explained
from shardline.model.networks import assembly
from shardline.model.networks.assembly import Network
from shardline.model.serving import card as cards
from shardline.model.serving import saving
from shardline.model.serving.card import Card
from shardline.model.training import checkpoint, training_key
from shardline.model.training import devices as device_setup
from shardline.model.training.checkpoint import Checkpoint, Position
from shardline.model.training.devices import Devices
from shardline.model.training.kernels import set_precision
from shardline.model.training.tensorboard_logs import TensorBoardLogs
from shardline.model.training.trainer import Trainer
from shardline.progress import Progress, log
from shardline.runtime import storage

CHECKPOINT_SECONDS = 120


def train(path: str, out: str, spec: Spec) -> list[str]:
    """Trains a model into `out`, or one for each fold, and returns their files."""
    dataset, devices = open_dataset(path), device_setup.set_up(spec.train.replicas)
    if not dataset.manifest.folds and "val" not in dataset.manifest.splits:
        raise InputError(
            f"{dataset.path} has no val split to choose an epoch on. Build it with one."
        )
    key, files = training_key.training_key(dataset, spec), []
    folders = [f"{out}/fold{fold}" for fold in range(dataset.manifest.folds)] or [out]
    for fold, folder in enumerate(folders):
        files.append(file := f"{folder}/{cards.MODEL_FILE}")
        # An interrupted run over folds need not repeat those that it finished.
        if len(folders) == 1 or not (cards.is_whole(file) and cards.read_card(file).key == key):
            _Training(dataset, fold, folder, spec, key, devices).run()
    return files


def prepare(dataset: Dataset, fold: int, spec: Spec, devices: Devices) -> tuple[Network, Trainer]:
    keras.utils.set_random_seed(spec.train.seed)
    with devices.strategy.scope():
        if spec.train.from_model:
            parent = cards.read_card(file := cards.model_file(spec.train.from_model))
            core = saving.load_core(file)
            network = assembly.adapt(core, parent.network, parent.design, dataset, fold)
        else:
            network = assembly.assemble(dataset, spec.train, fold)
    saving.check_portable(network.core, network.name)
    split = SplitReader(dataset, "train", fold, network.design)
    return network, Trainer(network, split, spec.train, devices)


class _Training:
    def __init__(
        self, dataset: Dataset, fold: int, folder: str, spec: Spec, key: str, devices: Devices
    ) -> None:
        self._dataset, self._fold, self._folder = dataset, fold, folder
        self._spec, self._key, self._devices = spec, key, devices
        self._network, self._trainer = prepare(dataset, fold, spec, devices)
        self._val = SplitReader(dataset, "val", fold, self._network.design)
        self._predict = self._val.predictor(
            self._network.core, devices, cache=spec.train.cache, with_loss=True
        )
        # Taken now, because the version may be pruned before the training ends.
        self._seen, self._marks = seen_examples.of_training(
            dataset, fold, self._network.design.columns, spec.train.from_model
        )
        self._logs = TensorBoardLogs(f"{folder}/logs", spec.train, devices.is_chief)
        self._at, self._best = Position(), list[np.ndarray]()
        self._clock = self._saved = time.monotonic()

    def run(self) -> None:
        core, (batch_size, steps, epochs, rate) = self._network.core, self._trainer.schedule
        size = self._network.design.size
        log.info(
            "Training %s (%s%s) on %s: batch %d, rate %.2g, up to %s.",
            self._network.name,
            plural(core.count_params(), "parameter"),
            f", input {size[1]}×{size[0]}" if size else "",
            plural(self._devices.replicas, "replica"),
            batch_size,
            rate,
            plural(epochs, "epoch"),
        )
        if stored := checkpoint.load(self._folder, self._key):
            self._trainer.restore(stored.state)
            self._at, self._best = stored.position, stored.best_weights
            log.info("Resuming at epoch %d, step %d.", self._at.epoch + 1, self._at.step)
        title = f"Training fold {self._fold}" if self._dataset.manifest.folds else "Training"
        progress = Progress(title, epochs * steps)
        patience = self._spec.train.patience or math.ceil(epochs / 2)
        loader = self._trainer.loader(epoch=self._at.epoch, step=self._at.step)
        batches = iter(loader.epochs().repeat())
        with explained(self._dataset):
            while self._at.epoch < epochs and self._at.epoch - self._at.best_epoch < patience:
                with self._logs.profiling(self._at.epoch, epochs):
                    self._learn(batches, progress)
                self._validate()
        best = self._at.best_epoch
        kept = f"kept epoch {best} of {self._at.epoch}: {self._shown(best)}"
        progress.update(epochs * steps, kept)
        self._finish()

    def _learn(self, batches: Iterator[Any], progress: Progress) -> None:
        at, (_, steps, epochs, _) = self._at, self._trainer.schedule
        detail = f"epoch {at.epoch + 1}/{epochs}  {self._shown(at.epoch)}"
        while at.step < steps:
            at.loss_sum += float(self._trainer.step(next(batches)))
            at.step += 1
            self._check_finite("loss", [at.loss_sum])
            progress.update(min(at.epoch * steps + at.step, epochs * steps - 1), detail)
            if at.step < steps and time.monotonic() - self._saved > CHECKPOINT_SECONDS:
                self._save()

    def _validate(self) -> None:
        at, weights = self._at, self._network.core.get_weights()
        self._check_finite("weights", weights)
        loss = float((predicted := self._predict()).pop("loss").mean())
        outcome = self._val.outcome(predicted, self._spec.evaluate.training_distance)
        result = outcome.validation(loss, self._network.design)
        at.seconds, self._clock = at.seconds + time.monotonic() - self._clock, time.monotonic()
        figures = {f"val_{n}": v for n, v in (finite({"loss": loss}) | result.figures).items()}
        at.history.append({"loss": at.loss_sum / at.step, **figures, "seconds": at.seconds})
        at.epoch, at.step, at.loss_sum = at.epoch + 1, 0, 0.0
        if result.score > at.best_score or not self._best:
            at.best_score, at.best_epoch, self._best = float(result.score), at.epoch, weights
            at.min_confidence = result.min_confidence
        self._logs.record(at.epoch, at.history[-1])
        self._save()

    def _shown(self, epoch: int) -> str:
        figures = self._at.history[epoch - 1] if epoch else {}
        known = {n: v for n, v in figures.items() if n.startswith("val_") and v is not None}
        shown = [f"{name.removeprefix('val_')} {value:.4g}" for name, value in known.items()]
        return f"val {'  '.join(shown)}" if shown else ""

    def _check_finite(self, what: str, values: list[Any]) -> None:
        if not all(np.isfinite(value).all() for value in values):
            raise CheckError(
                f"The {what} stopped being finite in epoch {self._at.epoch + 1}, step "
                f"{self._at.step}, so no model was saved. Lower --learning-rate (it was "
                f"{self._trainer.schedule.learning_rate:.2g})."
            )

    def _save(self) -> None:
        if self._devices.is_chief:
            state = Checkpoint(self._at, self._trainer.state(), self._best)
            checkpoint.save(self._folder, self._key, state)
        self._saved = time.monotonic()

    def _finish(self) -> None:
        core, spec = self._network.core, self._spec
        core.set_weights(self._best)
        set_precision(core, "float32")
        card = Card(
            design=self._network.design,
            network=self._network.name,
            parameters=core.count_params(),
            min_confidence=self._at.min_confidence,
            max_distance=spec.evaluate.training_distance,
            dataset=self._dataset.path,
            fold=self._fold,
            sightings=self._seen,
            spec=self._dataset.manifest.spec
            | spec.model_dump(mode="json", include={"train", "evaluate"}),
            key=self._key,
            libraries={
                "shardline": __version__,
                **{m.__name__: m.__version__ for m in (tf, keras, np)},
            },
            history=self._at.history,
            best_epoch=self._at.best_epoch,
            seconds=self._at.seconds,
        )
        if self._devices.is_chief:
            saving.save(core, card, self._marks, f"{self._folder}/{cards.MODEL_FILE}")
            storage.write(f"{self._folder}/card.json", card.model_dump_json(indent=1))
            storage.remove(f"{self._folder}/{checkpoint.CHECKPOINT}")
            self._logs.close()
        self._devices.wait_for_all()
