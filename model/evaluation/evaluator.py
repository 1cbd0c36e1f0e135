"""Scoring a saved model on a split, never on what it has seen."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shardline.config.spec import Spec
from shardline.dataset import Dataset, open_dataset
from shardline.errors import CheckError, InputError, plural
from shardline.model.evaluation import outcome, report, scoring, seen_examples
from shardline.model.evaluation.inference import Predictor, Split
from shardline.model.evaluation.outcome import Outcome
from shardline.model.serving import card as cards
from shardline.model.serving import locations, saving
from shardline.model.serving.card import Card
from shardline.model.training import devices as device_setup
from shardline.model.training.devices import Devices
from shardline.reports import pages
from shardline.runtime import storage
from shardline.tasks import METRICS


def evaluate(model: str, dataset: str | None, spec: Spec, out: str | None) -> dict[str, Any]:
    """The metrics of a model, or their mean and spread over its folds.

    With `out`, writes metrics.json, errors.csv and report.html there.
    """
    devices, files = device_setup.set_up(spec.train.replicas), cards.model_files(model)
    out = out if devices.is_chief else None
    results = [
        _evaluate_one(
            file, dataset, spec, devices, out and (f"{out}/fold{fold}" if files[1:] else out)
        )
        for fold, file in enumerate(files)
    ]
    metrics = _over_folds(results) if files[1:] else results[0]
    if out and files[1:]:
        storage.write(f"{out}/report.html", pages.render("folds.html", metrics=metrics))
    if out:
        storage.write(f"{out}/metrics.json", json.dumps(metrics, indent=1))
    devices.wait_for_all()
    return metrics


def split_for(card: Card, dataset: Dataset, name: str) -> Split:
    design, manifest = card.design, dataset.manifest
    if design.task != manifest.task:
        raise InputError(
            f"The model is for {design.task} data, and {dataset.path} has {manifest.task} data."
        )
    if lacking := [c for c, kind in design.columns.items() if manifest.columns.get(c) != kind]:
        raise InputError(
            f"{dataset.path} lacks the model's {design.columns[lacking[0]]} column {lacking[0]}."
        )
    split = Split(dataset, name, card.fold if card.fold < manifest.folds else 0, design)
    if not split.shared:
        raise InputError(
            f"The model knows {', '.join(design.classes[:5])}, and {dataset.path} has none of "
            "these classes. Build it with `rename` if they are only named otherwise."
        )
    return split


def unseen_rows(file: str, split: Split, roles: Sequence[str] = seen_examples.ROLES) -> np.ndarray:
    unseen = _unseen(file, split, roles)
    _check_some_left(unseen, split)
    return unseen


def outcome_of(
    card: Card, split: Split, predicted: scoring.Arrays, rows: np.ndarray, max_distance: float
) -> Outcome:
    """`predicted` has a row for each of the split's; `rows` says which of them count."""
    truth, predicted = (
        {name: values[rows] for name, values in side.items()} for side in (split.truth(), predicted)
    )
    if card.design.task == "objects":
        return outcome.of_objects(
            split.rows.filter(rows),
            split.classes,
            truth,
            predicted,
            max_distance,
            card.min_confidence,
            split.existing,
        )
    return outcome.of_classes(
        split.rows.filter(rows),
        split.classes,
        truth["label"],
        predicted["probabilities"],
        split.existing,
    )


def _unseen(file: str, split: Split, roles: Sequence[str]) -> np.ndarray:
    marks = locations.sightings_of(file), cards.read_fingerprints(file)
    columns = split.design.columns
    return ~seen_examples.seen(*marks, split.dataset, split.fold, split.rows, roles, columns)


def _check_some_left(unseen: np.ndarray, split: Split) -> None:
    if not unseen.any():
        raise CheckError(
            f"The model was trained or tuned on all {len(unseen):,} examples in {split.name} of "
            f"{split.dataset.path}, so none can score it. Choose another split or dataset."
        )


def predict(file: str, split: Split, devices: Devices) -> scoring.Arrays:
    with devices.strategy.scope():
        core = saving.load_core(file)
    return Predictor(core, split, devices, cache="none", with_loss=False)()


def _evaluate_one(
    file: str, path: str | None, spec: Spec, devices: Devices, out: str | None
) -> dict[str, Any]:
    card = cards.read_card(file)
    dataset = open_dataset(path) if path else locations.own_dataset(file)
    split = split_for(card, dataset, spec.evaluate.split)
    unseen = unseen_rows(file, split)
    distance = spec.evaluate.max_distance or card.max_distance
    result = outcome_of(card, split, predict(file, split, devices), unseen, distance)
    metrics = {
        "split": split.name,
        "dataset": dataset.path,
        "left_out": int((~unseen).sum()),
        **result.metrics(),
    }
    if card.design.task == "objects":
        metrics |= {"max_distance": distance, "min_confidence": card.min_confidence}
    metrics["notes"] = list(_notes(card, split, metrics))
    if out:
        report.write(out, card, dataset, metrics, result)
    return metrics


def _notes(card: Card, split: Split, metrics: dict[str, Any]) -> Iterator[str]:
    if left_out := metrics["left_out"]:
        yield f"Left out {plural(left_out, 'example')} that the model was trained or tuned on."
    is_own = card.sightings[-1].fingerprint == split.dataset.manifest.fingerprint
    if is_own and split.name != "test":
        yield f"The model was trained or tuned on {split.name}, so these figures flatter it."
    if (identities := metrics["identities"]) < scoring.MIN_IDENTITIES:
        yield (
            f"With {plural(identities, 'identity')} in {split.name} there is no interval, and the "
            "figures may be far off. Build with --folds to score on every identity."
        )


def _over_folds(results: list[dict[str, Any]]) -> dict[str, Any]:
    values = {
        name: [result.get(name) for result in results] for name in METRICS if name in results[0]
    }
    known = {name: [v for v in per_fold if v is not None] for name, per_fold in values.items()}
    return {
        "split": results[0]["split"],
        "examples": sum(result["examples"] for result in results),
        **{name: float(np.mean(v)) if v else None for name, v in known.items()},
        "spread": {name: float(np.std(v, ddof=1)) for name, v in known.items() if len(v) > 1},
        "folds": results,
        "notes": [f"The mean of {len(results)} folds; the spread is their standard deviation."],
    }
