"""The gate's rules."""

import pytest

from shardline.config.spec import Gate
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
    decision = gate.decide(Gate(**settings), ["f1"], evidence, {"classes": 0.1})
    assert decision.outcome == expected
