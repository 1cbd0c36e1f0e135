"""Judging the labels of each fold by a model that has learnt only from the other folds."""

import dataclasses
import math
from collections.abc import Iterator

import keras
import numpy as np

from shardline.config.spec import Spec
from shardline.dataset import Dataset
from shardline.model import tasks
from shardline.model.evaluation.outcome import Outcome
from shardline.model.label_audit import folds
from shardline.model.label_audit.suspect import Suspect
from shardline.model.networks import assembly
from shardline.model.networks.plan import Plan
from shardline.model.training.epochs import Job, Training
from shardline.model.training.hardware import devices as device_setup
from shardline.model.training.hardware.devices import Devices

_FOLDS_WITHOUT_TRAINING = 10


def judge(dataset: Dataset, spec: Spec, work: str) -> list[Suspect | None]:
    """One for each row of the index; None if it has a class that no other fold has."""
    task, devices = tasks.named(dataset.manifest.task), device_setup.set_up(spec.train.replicas)
    fold_of = folds.numbers(dataset, _FOLDS_WITHOUT_TRAINING)
    if outcome := task.without_training(dataset, fold_of, spec.train):
        found = task.suspects(outcome)
    else:
        fold_of = folds.numbers(dataset, task.audit_effort.folds)
        outcomes = _by_training(folds.write(dataset, fold_of, f"{work}/folds"), spec, devices)
        by_fold = [suspect for outcome in outcomes for suspect in task.suspects(outcome)]
        found = [by_fold[i] for i in np.argsort(np.argsort(fold_of, kind="stable"))]
    fair = _can_be_judged(dataset, fold_of)
    return [suspect if is_fair else None for suspect, is_fair in zip(found, fair, strict=True)]


def _by_training(folded: Dataset, spec: Spec, devices: Devices) -> Iterator[Outcome]:
    """Each fold's labels against the predictions of a network that learnt from the others."""
    task, settings = tasks.named(folded.manifest.task), spec.train
    plan = task.plan(folded, 0, settings.network, settings.input_size)
    plan, network = _shortened(plan, task.audit_effort.share), None
    for fold in range(folded.manifest.folds):
        keras.utils.set_random_seed(settings.seed)
        with devices.strategy.scope():
            network = assembly.assemble(plan, folded, fold, rival=network)  # One frozen body.
        job = Job(folded, fold, f"{folded.path}/model{fold}", spec, "audit", devices)
        training = Training(job, network)
        training.run()
        yield training.val.outcome(training.predictions(), spec.evaluate.training_distance)


def _shortened(plan: Plan, share: float) -> Plan:
    defaults = plan.defaults._replace(steps=math.ceil(plan.defaults.steps * share))
    if views := defaults.views:
        fewer = dataclasses.replace(views, count=math.ceil(views.count * share))
        defaults = defaults._replace(views=fewer)
    return plan._replace(defaults=defaults)


def _can_be_judged(dataset: Dataset, fold_of: np.ndarray) -> np.ndarray:
    """[N] whether every class that a row has is in another fold too."""
    owner, classes = dataset.manifest.asked.labels(dataset.index)
    present = np.zeros((len(dataset.classes), fold_of.max() + 1), bool)
    present[classes, fold_of[owner]] = True
    return np.bincount(owner[present.sum(axis=1)[classes] < 2], minlength=len(fold_of)) == 0
