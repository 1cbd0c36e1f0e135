"""Training a model: the network that the settings ask for, any rivals, and saving the best."""

import keras
import numpy as np
import tensorflow as tf

from shardline import __version__
from shardline.config.spec import Spec, Train
from shardline.dataset import Dataset, open_dataset
from shardline.errors import InputError
from shardline.model import tasks
from shardline.model.evaluation import seen_examples
from shardline.model.evaluation.reporting import verdict
from shardline.model.networks import assembly
from shardline.model.networks.assembly import Network
from shardline.model.serving import card as cards
from shardline.model.serving import saving
from shardline.model.serving.card import Card, SeenDataset
from shardline.model.training import checkpoint, training_key
from shardline.model.training.epochs import Job, Training
from shardline.model.training.hardware import devices as device_setup
from shardline.model.training.hardware import gpus
from shardline.model.training.hardware.devices import Devices
from shardline.model.training.hardware.precision import set_precision
from shardline.progress import log
from shardline.runtime import storage


def train(path: str, out: str, spec: Spec) -> list[str]:
    """Trains a model into `out`, or one for each fold, and returns their files."""
    dataset, devices = open_dataset(path), device_setup.set_up(spec.train.replicas)
    if not dataset.manifest.folds and "val" not in dataset.manifest.splits:
        raise InputError(
            f"{dataset.path} has no val split to choose an epoch on. Build it with one."
        )
    if warning := gpus.unusable():
        log.warning("%s", warning)
    key, files = training_key.training_key(dataset, spec), []
    folders = [f"{out}/fold{fold}" for fold in range(dataset.manifest.folds)] or [out]
    for fold, folder in enumerate(folders):
        files.append(file := f"{folder}/{cards.MODEL_FILE}")
        # An interrupted run over folds need not repeat those that it finished.
        if len(folders) == 1 or not (cards.is_whole(file) and cards.read_card(file).key == key):
            _make_model(dataset, fold, folder, spec, key, devices)
    if devices.is_chief:
        made = [cards.read_card(file) for file in files]
        sentences = verdict.sentences([card.val_metrics for card in made], made, dataset, "val")
        log.info("%s", " ".join(sentences))
    return files


def first_network(dataset: Dataset, fold: int, settings: Train, devices: Devices) -> Network:
    keras.utils.set_random_seed(settings.seed)
    with devices.strategy.scope():
        if settings.from_model:
            parent = cards.read_card(file := cards.model_file(settings.from_model))
            core = saving.load_core(file)
            network = assembly.adapt(core, parent.network, parent.design, dataset, fold)
        else:
            task = tasks.named(dataset.manifest.task)
            plan = task.plan(dataset, fold, settings.network, settings.input_size)
            network = assembly.assemble(plan, dataset, fold)
    saving.check_portable(network.core, network.plan.name)
    return network


def _make_model(
    dataset: Dataset, fold: int, folder: str, spec: Spec, key: str, devices: Devices
) -> None:
    network = first_network(dataset, fold, spec.train, devices)
    # Taken now, because the version may be pruned before the training ends.
    seen, fingerprints = seen_examples.of_training(
        dataset, fold, network.design.columns, spec.train.from_model
    )
    # What `auto` stands for can change between two tries, with the weights that can be had.
    started = f"{key} {network.plan.name} {network.design.size}"
    job = Job(dataset, fold, folder, spec, started, devices)
    attempts = _attempts(job, network)
    best = max(attempts, key=lambda attempt: attempt.position.best_score)
    if len(attempts) > 1:
        log.info("Keeping %s, which is the best on val.", best.network.plan.title)
    card = _card(job, best, key, seen, sum(attempt.position.seconds for attempt in attempts))
    if devices.is_chief:
        set_precision(best.network.core, "float32")
        saving.save(best.network.core, card, fingerprints, f"{folder}/{cards.MODEL_FILE}")
        storage.write(f"{folder}/card.json", card.model_dump_json(indent=1))
        storage.remove(f"{folder}/{checkpoint.CHECKPOINT}")
    devices.wait_for_all()


def _attempts(job: Job, network: Network) -> list[Training]:
    """Trains the network, and then its rivals unless the settings have made the choice."""
    settings, first = job.spec.train, Training(job, network)
    first.run()
    attempts = [first]
    if settings.network != "auto" or settings.from_model or settings.learning_rate:
        return attempts
    for plan in first.val.task.rivals(network.plan, job.dataset, job.fold):
        keras.utils.set_random_seed(settings.seed)
        with job.devices.strategy.scope():
            rival = assembly.assemble(plan, job.dataset, job.fold, rival=network)
        attempts.append(Training(job, rival, len(attempts)))
        attempts[-1].run()
    return attempts


def _card(job: Job, best: Training, key: str, seen: list[SeenDataset], seconds: float) -> Card:
    distance, every_row = job.spec.evaluate.training_distance, np.ones(len(best.val.rows), bool)
    outcome = best.val.outcome(best.predictions(), distance, best.position.min_confidence)
    guessing = verdict.of_guessing(best.val, best.predictions(), every_row, outcome)
    return Card(
        design=best.network.design,
        network=best.network.plan.name,
        parameters=best.network.core.count_params(),
        min_confidence=best.position.min_confidence,
        max_distance=distance,
        dataset=job.dataset.path,
        fold=job.fold,
        levels=job.dataset.manifest.levels,
        sightings=seen,
        spec=job.dataset.manifest.spec
        | job.spec.model_dump(mode="json", include={"train", "evaluate"}),
        key=key,
        libraries={
            "shardline": __version__,
            **{m.__name__: m.__version__ for m in (tf, keras, np)},
        },
        history=best.position.history,
        best_epoch=best.position.best_epoch,
        seconds=seconds,
        val_metrics=outcome.summary() | {"guessing": guessing},
    )
