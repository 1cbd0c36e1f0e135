import numpy as np
import pytest
from model_support import of_classes, people
from scipy import stats

from shardline.model.evaluation import comparison
from shardline.model.evaluation.intervals import intervals


def test_intervals_follow_identities_not_examples():
    right = np.repeat(np.arange(10) % 2, 100)
    score = of_classes(people(1000), np.zeros(1000, int), np.eye(3)[1 - right]).score

    def width(identity):
        return np.ptp(intervals(score, identity)["accuracy"])

    assert width(np.arange(1000)) == pytest.approx(2 * 1.96 * 0.5 / 1000**0.5, rel=0.2)
    assert width(np.arange(1000) // 100) == pytest.approx(2 * 1.96 * 0.5 / 10**0.5, rel=0.2)
    assert intervals(score, np.arange(1000) // 250) == {}


def test_the_interval_is_paired_and_over_identities():
    def scored(right):
        answers = np.eye(2)[np.repeat(right, 10).astype(int)]
        return of_classes(people(100, 10), np.ones(1000, int), answers)

    new, other = scored(np.arange(100) < 60), scored(np.arange(100) < 50)
    assert comparison.paired(new, new).intervals["accuracy"] == (0, 0)
    # They differ on 10 people of 100: 0.1 ± 1.96 × sqrt(0.1 × 0.9 / 100).
    assert comparison.paired(new, other).intervals["accuracy"] == pytest.approx(
        [0.041, 0.159], abs=0.015
    )


@pytest.mark.parametrize("count", [5, 20, 300])
def test_a_perfect_score_gets_the_exact_binomial_bound(count):
    outcome = of_classes(people(count), np.zeros(count, int), np.eye(3)[np.zeros(count, int)])
    exact = stats.binomtest(count, count).proportion_ci()
    assert outcome.metrics()["intervals"]["accuracy"] == pytest.approx([exact.low, 1])


def test_a_figure_that_covers_few_identities_gets_no_interval():
    outcome = of_classes(people(72), np.zeros(72, int), np.eye(3)[np.arange(72) % 2])
    assert "accuracy" in outcome.metrics()["intervals"]
    outcome.covered = {"accuracy": np.arange(72) < 4}
    assert (outcome.metrics()["intervals"], outcome.metrics()["covered"]) == ({}, {"accuracy": 4})
