"""Scoring a saved model on a split, never on what it has seen."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardline.config.spec import Spec
from shardline.dataset import open_dataset
from shardline.errors import plural
from shardline.model.evaluation import edited_copies, intervals, report, verdict
from shardline.model.evaluation.scorer import Scorer
from shardline.model.evaluation.split_reader import SplitReader
from shardline.model.serving import card as cards
from shardline.model.serving import locations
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
    folders = [out and f"{out}/fold{fold}" for fold in range(len(files))] if files[1:] else [out]
    pairs = zip(files, folders, strict=True)
    results = [_evaluate_one(file, dataset, spec, devices, folder) for file, folder in pairs]
    metrics = results[0]
    if files[1:]:
        made, scored = [cards.read_card(file) for file in files], open_dataset(metrics["dataset"])
        metrics = _over_folds(results)
        metrics["verdict"] = verdict.sentences(results, made, scored, metrics["split"])
    if out and files[1:]:
        storage.write(f"{out}/report.html", pages.render("folds.html", metrics=metrics))
    if out:
        storage.write(f"{out}/metrics.json", json.dumps(metrics, indent=1))
    devices.wait_for_all()
    return metrics


def _evaluate_one(
    file: str, path: str | None, spec: Spec, devices: Devices, out: str | None
) -> dict[str, Any]:
    dataset = open_dataset(path) if path else locations.own_dataset(file)
    scorer = Scorer(file, dataset, spec.evaluate.split)
    card, split, unseen = scorer.card, scorer.split, scorer.unseen
    predicted = scorer.predict(devices)
    result = scorer.outcome(predicted, spec.evaluate.max_distance)
    metrics = {
        "split": split.name,
        "dataset": dataset.path,
        "left_out": int((~unseen).sum()),
        **result.metrics(),
        "guessing": verdict.of_guessing(split, predicted, unseen, result),
    }
    metrics["verdict"] = verdict.sentences([metrics], [card], dataset, split.name)
    metrics["notes"] = [*_notes(card, split, metrics), *scorer.notes]
    if out:
        report.write(out, card, dataset, metrics, result)
    return metrics


def _notes(card: Card, split: SplitReader, metrics: dict[str, Any]) -> Iterator[str]:
    if left_out := metrics["left_out"]:
        yield f"Left out {plural(left_out, 'example')} that the model was trained or tuned on."
    is_own = card.sightings[-1].fingerprint == split.dataset.manifest.fingerprint
    if is_own and split.name != "test":
        yield f"The model was trained or tuned on {split.name}, so these figures flatter it."
    if (identities := metrics["identities"]) < intervals.MIN_IDENTITIES:
        yield (
            f"With {plural(identities, 'identity')} in {split.name} there is no interval, and the "
            "figures may be far off. Build with --folds to score on every identity."
        )


def _over_folds(results: list[dict[str, Any]]) -> dict[str, Any]:
    names = (name for name in METRICS if name in results[0])
    known = {name: [r[name] for r in results if r.get(name) is not None] for name in names}
    return {
        "split": results[0]["split"],
        "examples": sum(result["examples"] for result in results),
        **{name: float(np.mean(v)) if v else None for name, v in known.items()},
        "spread": {name: float(np.std(v, ddof=1)) for name, v in known.items() if len(v) > 1},
        "folds": results,
        "notes": [
            f"The mean of {len(results)} folds; the spread is their standard deviation.",
            *{n for r in results for n in r["notes"] if n.startswith(edited_copies.ONLY_EXACT)},
        ],
    }
