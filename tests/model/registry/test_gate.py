"""The gate's rules, what guessing scores, and the interval of a difference."""

import numpy as np
import pyarrow as pa
import pytest

from shardline import tasks
from shardline.config.spec import Gate
from shardline.model.evaluation import comparison, guessing, outcome
from shardline.model.registry import gate

NEW = {"examples": 50, "f1": 0.8, "mean_error_px": 2, "count_error": 0.1}


def pair(other, new=NEW, **intervals):
    return gate.Pair(new=new, other=other, intervals=intervals)


POOR_GUESS = pair({"f1": 0.1, "mean_error_px": 30, "count_error": 0}, mean_error_px=(-35, -20))


@pytest.mark.parametrize(
    ("settings", "current", "guess", "expected"),
    [
        ({}, None, None, "promoted"),
        ({}, {"f1": 0.79}, None, "promoted"),
        ({}, {"f1": 0.8}, None, "kept"),
        ({"margin": 0.02}, {"f1": 0.79}, None, "kept"),
        ({"metric": "mean_error_px"}, {"mean_error_px": 3}, None, "promoted"),
        ({"metric": "count_error"}, None, None, "promoted"),
        ({"floors": {"f1": 0.8, "mean_error_px": 2}, "max_drift": 0.1}, None, None, "promoted"),
        ({"floors": {"f1": 0.81}}, None, None, "failed"),
        ({"floors": {"mean_error_px": 1}}, None, None, "failed"),
        ({"max_drift": 0.09}, {"f1": 0}, None, "failed"),
        ({}, None, pair({"f1": 0.8}), "failed"),
        ({}, {"f1": 0.5}, pair({"f1": 0.85}), "failed"),
        ({}, None, pair({"f1": 0.75}, f1=(-0.01, 0.1)), "failed"),
        ({}, None, pair({"f1": 0.75}, f1=(0.01, 0.1)), "promoted"),
    ],
)
def test_the_rules(settings, current, guess, expected):
    evidence = gate.Evidence(
        guesses=[POOR_GUESS, guess or POOR_GUESS], current=current and pair(current)
    )
    decision = gate.decide(Gate(**settings), tasks.named("objects"), evidence, {"classes": 0.1})
    assert decision.outcome == expected


def people(count, each=1):
    return pa.table({"identity": [str(i // each) for i in range(count * each)]})


def test_guessing_a_class():
    labels, rows = np.array([1] * 7 + [0] * 13), np.arange(20) < 10
    (guess,) = guessing.guesses({"label": labels}, rows, {"probabilities": np.zeros((20, 2))})
    scored = outcome.of_classes(people(10), ["a", "b"], labels[rows], guess["probabilities"][rows])
    assert scored.figures() == {"accuracy": 0.7, "auc": 0.5}


def test_guessing_objects():
    """Three of four images have their object in the middle, and the first and third are alike."""
    centres = np.array([0.5, 0.5, 0.5, 0.9], np.float32)[:, None, None]
    truth = {
        "boxes": centres + np.array([-0.1, -0.1, 0.1, 0.1], np.float32),
        "classes": np.ones((4, 1), np.int32),
        "crowd": np.zeros((4, 1), bool),
        "size": np.full((4, 2), 100, np.float32),
    }
    guesses = guessing.guesses(truth, np.ones(4, bool), {"classes": np.zeros((4, 3))})
    scored = [outcome.of_objects(people(4), ["a", "b"], truth, one, 0.05, 0.5) for one in guesses]
    assert [one.figures()["f1"] for one in scored] == [0.5, 0.75]


def test_the_interval_is_paired_and_over_identities():
    def scored(right):
        answers = np.eye(2)[np.repeat(right, 10).astype(int)]
        return outcome.of_classes(people(100, 10), ["a", "b"], np.ones(1000, int), answers)

    new, other = scored(np.arange(100) < 60), scored(np.arange(100) < 50)
    assert comparison.paired(new, new)["intervals"]["accuracy"] == [0, 0]
    # They differ on 10 people of 100: 0.1 ± 1.96 × sqrt(0.1 × 0.9 / 100).
    assert comparison.paired(new, other)["intervals"]["accuracy"] == pytest.approx(
        [0.041, 0.159], abs=0.015
    )
