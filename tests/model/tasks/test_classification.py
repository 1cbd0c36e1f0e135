import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from model_support import of_classes, people
from sklearn.metrics import roc_auc_score

from shardline.model import tasks

seeds = st.integers(0, 10_000)


@given(seeds)
def test_auc_with_ties_and_weights(seed):
    random = np.random.default_rng(seed)
    labels, chance, weights = (
        np.arange(40) % 2,
        random.integers(0, 8, 40) / 7,
        random.integers(1, 4, 40) * 1.0,
    )
    score = of_classes(people(40), labels, np.stack([1 - chance, chance], 1)).score
    assert score(weights)["auc"] == pytest.approx(
        roc_auc_score(labels, chance, sample_weight=weights)
    )


def test_guessing_a_class():
    labels, rows = np.array([1] * 7 + [0] * 13), np.arange(20) < 10
    (guess,) = tasks.named("classification").guesses(
        {"label": labels}, rows, {"probabilities": np.zeros((20, 2))}
    )
    scored = of_classes(people(10), labels[rows], guess["probabilities"][rows])
    assert scored.figures() == {"accuracy": 0.7, "auc": 0.5}
