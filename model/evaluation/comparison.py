"""A new model on `val`, set against guessing and against the current model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardline.config.spec import Spec
from shardline.dataset import Dataset, open_dataset
from shardline.errors import CheckError, InputError
from shardline.model.evaluation import evaluator, guessing, scoring, seen_examples
from shardline.model.evaluation.inference import Split
from shardline.model.evaluation.outcome import Outcome
from shardline.model.serving import card as cards
from shardline.model.training import devices as device_setup


def compare(model: str, current: str | None, dataset: str, spec: Spec) -> dict[str, Any]:
    """The fields of `gate.Evidence`. Each model is scored on examples that it did not train on."""
    devices, data = device_setup.set_up(spec.train.replicas), open_dataset(dataset)
    card = cards.read_card(file := cards.model_file(model))
    split, distance = evaluator.split_for(card, data, "val"), card.max_distance
    rows = evaluator.unseen_rows(file, split, ["train"])
    predicted = evaluator.predict(file, split, devices)
    new = evaluator.outcome_of(card, split, predicted, rows, distance)
    guesses = [
        paired(new, evaluator.outcome_of(card, split, guess, rows, distance))
        for guess in guessing.guesses(split.truth(), rows, predicted)
    ]
    if not current:
        return {"guesses": guesses}
    try:
        its_file, its_split, shared = _scorable(current, data, "val", ["train"])
    except (InputError, CheckError) as error:
        return {"guesses": guesses, "obstacle": str(error)}
    if not (shared := shared & rows).any():
        return {"guesses": guesses, "obstacle": "One or the other trained on each val example."}
    its_card, its_predicted = (
        cards.read_card(its_file),
        evaluator.predict(its_file, its_split, devices),
    )
    pair = paired(
        evaluator.outcome_of(card, split, predicted, shared, distance),
        evaluator.outcome_of(its_card, its_split, its_predicted, shared, distance),
    )
    if len(its_split.classes) > its_split.existing:
        pair["other"].pop("auc", None)  # It would hide the answers that name a class that is gone.
    return {"guesses": guesses, "current": pair}


def paired(new: Outcome, other: Outcome) -> dict[str, Any]:
    """Both sides' figures on the same examples, and 95% intervals of `new` minus `other`."""

    def difference(weights: np.ndarray) -> dict[str, float]:
        ours, theirs = new.score(weights), other.score(weights)
        return {name: ours[name] - theirs[name] for name in ours if name in theirs}

    return {
        "new": {"examples": len(new.rows), **new.figures()},
        "other": {"examples": len(other.rows), **other.figures()},
        "intervals": scoring.intervals(difference, new.identity_numbers()),
    }


def can_fine_tune(model: str, dataset: str, spec: Spec) -> bool:
    """Whether a model takes this data, and would leave its successor examples to be scored on."""
    data = open_dataset(dataset)
    try:
        _scorable(model, data, "val", ["train"])
        _, split, _ = _scorable(model, data, spec.evaluate.split, seen_examples.ROLES)
    except (InputError, CheckError):
        return False
    return split.design.columns == data.manifest.columns


def _scorable(
    model: str, data: Dataset, name: str, roles: Sequence[str]
) -> tuple[str, Split, np.ndarray]:
    """A model's file, the split as it takes it, and the rows that can score it; or an error."""
    if not cards.is_whole(file := cards.model_file(model)):
        raise InputError(f"{file} is damaged.")
    split = evaluator.split_for(cards.read_card(file), data, name)
    return file, split, evaluator.unseen_rows(file, split, roles)
