"""Scoring a saved model on a split, never on what it has seen."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardline.config.spec import Spec
from shardline.dataset import open_dataset, split_check
from shardline.errors import plural
from shardline.model.evaluation import comparison, edited_copies, intervals
from shardline.model.evaluation.reporting import report, verdict
from shardline.model.evaluation.scorer import Scorer
from shardline.model.evaluation.split_reader import SplitReader
from shardline.model.serving import card as cards
from shardline.model.serving import locations
from shardline.model.serving.card import Card
from shardline.model.training.hardware import devices as device_setup
from shardline.model.training.hardware.devices import Devices
from shardline.runtime import storage
from shardline.tasks import METRICS


def evaluate(
    model: str, dataset: str | None, spec: Spec, out: str | None, previous: str | None = None
) -> dict[str, Any]:
    """The metrics of a model, or their mean and spread over its folds.

    With `out`, writes metrics.json, errors.csv and report.html there. A `previous` model is scored
    on the same examples, if it has as many folds.
    """
    devices, files = device_setup.set_up(spec.train.replicas), cards.model_files(model)
    out = out if devices.is_chief else None
    has_folds = len(files) > 1
    folders = [out and f"{out}/fold{fold}" for fold in range(len(files))] if has_folds else [out]
    earlier = cards.files_in(previous) if previous else []
    rivals = earlier if len(earlier) == len(files) else [None] * len(files)
    results = [
        _evaluate_one(file, rival, dataset, spec, devices, folder)
        for file, rival, folder in zip(files, rivals, folders, strict=True)
    ]
    metrics = results[0]
    if has_folds:
        made, scored = [cards.read_card(file) for file in files], open_dataset(metrics["dataset"])
        metrics = _over_folds(results) | {"model": model}
        metrics["headline"] = verdict.headline(results, scored)
        metrics["verdict"] = verdict.sentences(results, made, scored, metrics["split"])
        if out:
            report.write_for_folds(out, made[0], scored, metrics)
    if out:
        storage.write(f"{out}/metrics.json", json.dumps(metrics, indent=1))
    devices.wait_for_all()
    return metrics


def _evaluate_one(
    file: str, rival: str | None, path: str | None, spec: Spec, devices: Devices, out: str | None
) -> dict[str, Any]:
    dataset = open_dataset(path) if path else locations.own_dataset(file)
    scorer = Scorer(file, dataset, spec.evaluate.split)
    card, split, unseen = scorer.card, scorer.split, scorer.unseen
    predicted = scorer.predict(devices)
    result = scorer.outcome(predicted, spec.evaluate.max_distance)
    metrics = {
        "split": split.name,
        "model": file,
        "dataset": dataset.path,
        "left_out": int((~unseen).sum()),
        **result.metrics(),
        "guessing": verdict.of_guessing(split, predicted, unseen, result),
        "split_check": split_check.of(dataset).sentence,
    }
    metrics["notes"] = [*_notes(card, split, metrics), *scorer.notes]
    if rival:
        figures, notes = comparison.of_previous(rival, scorer, result, devices)
        metrics["notes"] += notes
        if figures:
            metrics["previous"] = figures
    metrics["headline"] = verdict.headline([metrics], dataset)
    metrics["verdict"] = verdict.sentences([metrics], [card], dataset, split.name)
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
    first, own = results[0], _by_metric(results)
    others = {
        side: _means(_by_metric([result[side] for result in results]))
        for side in ("guessing", "previous")
        if all(side in result for result in results)
    }
    notes = dict.fromkeys(note for result in results for note in result["notes"])
    return {
        **{name: first[name] for name in ("split", "dataset", "split_check")},
        "examples": sum(result["examples"] for result in results),
        "covered": {name: sum(r["covered"][name] for r in results) for name in first["covered"]},
        "leading": first["leading"] if all(result["leading"] for result in results) else [],
        **_means(own),
        **others,
        "spread": {name: float(np.std(v, ddof=1)) for name, v in own.items() if len(v) > 1},
        "folds": results,
        "notes": [
            f"The mean of {len(results)} folds; the spread is their standard deviation.",
            *(note for note in notes if note.startswith(edited_copies.ONLY_EXACT)),
        ],
    }


def _by_metric(results: list[dict[str, Any]]) -> dict[str, list[float]]:
    names = (name for name in METRICS if name in results[0])
    return {name: [r[name] for r in results if r.get(name) is not None] for name in names}


def _means(figures: dict[str, list[float]]) -> dict[str, float | None]:
    return {name: float(np.mean(values)) if values else None for name, values in figures.items()}
