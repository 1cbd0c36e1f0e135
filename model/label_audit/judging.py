"""Training a model for each fold, and having it judge the labels of the fold that it never saw."""

import dataclasses
import math

import keras
import numpy as np

from shardline.config.spec import Spec
from shardline.dataset import Dataset
from shardline.model import tasks
from shardline.model.label_audit import folds
from shardline.model.label_audit.suspect import Suspect
from shardline.model.networks import assembly
from shardline.model.networks.plan import Plan
from shardline.model.training import devices as device_setup
from shardline.model.training.epochs import Job, Training


def judge(dataset: Dataset, spec: Spec, work: str) -> list[Suspect | None]:
    """One for each row of the index; None if it has a class that no other fold has."""
    task, settings = tasks.named(dataset.manifest.task), spec.train
    devices = device_setup.set_up(settings.replicas)
    fold_of = folds.numbers(dataset, task.audit_effort.folds)
    folded = folds.write(dataset, fold_of, f"{work}/folds")
    plan = task.plan(folded, 0, settings.network, settings.input_size)
    plan, network = _shortened(plan, task.audit_effort.share), None
    found: list[Suspect | None] = [None] * len(fold_of)
    for fold, rows in enumerate(np.flatnonzero(fold_of == n) for n in np.unique(fold_of)):
        keras.utils.set_random_seed(settings.seed)
        with devices.strategy.scope():
            network = assembly.assemble(plan, folded, fold, rival=network)  # One frozen body.
        training = Training(
            Job(folded, fold, f"{work}/fold{fold}", spec, "audit", devices), network
        )
        training.run()
        outcome = training.val.outcome(training.predictions(), spec.evaluate.training_distance)
        judged = zip(rows, task.suspects(outcome), _can_be_judged(folded, fold), strict=True)
        for row, suspect, is_fair in judged:
            found[row] = suspect if is_fair else None
    return found


def _shortened(plan: Plan, share: float) -> Plan:
    defaults = plan.defaults._replace(steps=math.ceil(plan.defaults.steps * share))
    if views := defaults.views:
        fewer = dataclasses.replace(views, count=math.ceil(views.count * share))
        defaults = defaults._replace(views=fewer)
    return plan._replace(defaults=defaults)


def _can_be_judged(folded: Dataset, fold: int) -> np.ndarray:
    """[N] whether the model has had examples of every class that a row of the fold has."""
    splits = folded.manifest.splits
    taught = np.sum([splits[name].classes for name in folded.stored_splits("train", fold)], axis=0)
    rows = folded.read_index(splits=folded.stored_splits("val", fold))
    owner, classes = folded.manifest.asked.labels(rows)
    return np.bincount(owner[taught[classes] == 0], minlength=len(rows)) == 0
