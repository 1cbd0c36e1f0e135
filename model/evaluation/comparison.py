"""A new model set against guessing and against the current model."""

from typing import Any

import numpy as np

from shardline.config.spec import Spec
from shardline.dataset import open_dataset
from shardline.errors import CheckError, InputError
from shardline.model.evaluation.intervals import intervals
from shardline.model.evaluation.outcome import Outcome
from shardline.model.evaluation.scorer import Scorer
from shardline.model.registry.gate import Evidence, Pair
from shardline.model.serving import card as cards
from shardline.model.training.hardware import devices as device_setup
from shardline.model.training.hardware.devices import Devices


def compare(model: str, current: str | None, dataset: str, spec: Spec) -> Evidence:
    """What the gate decides on. Each model is scored on examples that it did not train on."""
    devices, data = device_setup.set_up(spec.train.replicas), open_dataset(dataset)
    new = Scorer(cards.model_file(model), data, "val", ["train"])
    predicted, distance = new.predict(devices), new.card.max_distance
    ways = new.split.task.guesses(new.split.truth(), new.unseen, predicted)
    outcome = new.outcome(predicted)
    guesses = [paired(outcome, new.outcome(guess)) for guess in ways]
    if not current:
        return Evidence(guesses=guesses)
    try:
        other = Scorer(_whole_file(current), data, "val", ["train"])
    except (InputError, CheckError) as error:
        return Evidence(guesses=guesses, obstacle=str(error))
    if not (shared := new.unseen & other.unseen).any():
        return Evidence(guesses=guesses, obstacle="One or the other trained on each val example.")
    theirs = other.outcome(other.predict(devices), distance, shared)
    pair = paired(new.outcome(predicted, distance, shared), theirs)
    for name in theirs.flattering:
        pair.other.pop(name, None)
    return Evidence(guesses=guesses, current=pair)


def of_previous(
    model: str, new: Scorer, own: Outcome, devices: Devices
) -> tuple[dict[str, Any] | None, list[str]]:
    """An earlier model's figures on the examples that score the new one, and any notes on them."""
    try:
        other = Scorer(_whole_file(model), new.split.dataset, new.split.name)
    except (InputError, CheckError) as error:
        return None, [f"The previous model cannot be scored on this data. {error}"]
    if not (shared := new.unseen & other.unseen).any():
        return None, ["The previous model has seen all these examples, so it is not scored."]
    theirs = other.outcome(other.predict(devices), own.max_distance, shared)
    figures = {n: v for n, v in theirs.figures().items() if n not in theirs.flattering}
    count, notes = len(theirs.rows), []
    if count < len(own.rows):
        notes.append(f"The previous model is scored on only the {count:,} that it has not seen.")
    return {"model": model, "examples": count, **figures}, notes


def paired(new: Outcome, other: Outcome) -> Pair:
    """Both sides' figures on the same examples, and 95% intervals of `new` minus `other`."""

    def difference(weights: np.ndarray) -> dict[str, float]:
        ours, theirs = new.score(weights), other.score(weights)
        return {name: ours[name] - theirs[name] for name in ours if name in theirs}

    ranges = intervals(difference, new.identity_numbers(), new.covered)
    return Pair(
        new={"examples": len(new.rows), **new.figures()},
        other={"examples": len(other.rows), **other.figures()},
        intervals={name: (low, high) for name, (low, high) in ranges.items()},
    )


def can_fine_tune(model: str, dataset: str, spec: Spec) -> bool:
    """Whether a model takes this data, and would leave its successor examples to be scored on."""
    data = open_dataset(dataset)
    try:
        Scorer(file := _whole_file(model), data, "val", ["train"])
        return Scorer(file, data, spec.evaluate.split).card.design.columns == data.manifest.columns
    except (InputError, CheckError):
        return False


def _whole_file(model: str) -> str:
    if not cards.is_whole(file := cards.model_file(model)):
        raise InputError(f"{file} is damaged.")
    return file
