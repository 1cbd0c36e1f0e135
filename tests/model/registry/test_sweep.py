"""How a sweep ranks its trials, which are made up here."""

import pytest

from shardline.config.spec import Gate, Spec
from shardline.errors import InputError
from shardline.model.registry import sweep


def ranked(dataset, out, metric, figures):
    """The seeds, best first. The trial with seed `i` gets `figures[i]`."""
    spec, vary = Spec(gate=Gate(metric=metric)), {"seed": range(len(figures))}
    results = sweep.sweep(dataset.path, str(out), spec, vary, lambda d, o, s: figures[s.train.seed])
    return [result["settings"]["seed"] for result in results]


@pytest.mark.parametrize(
    ("metric", "values"), [("mean_error_px", [None, 3, 2]), ("r2", [None, -3, -2])]
)
def test_a_trial_without_the_figure_comes_last(dots, tmp_path, metric, values):
    assert ranked(dots, tmp_path, metric, [{metric: value} for value in values]) == [2, 1, 0]


def test_a_metric_that_the_data_does_not_give_is_named(dots, tmp_path):
    with pytest.raises(InputError, match="names miou, but this data only gives: f1"):
        ranked(dots, tmp_path, "miou", [{"f1": 0.5}])
    with pytest.raises(InputError, match="too few labels to give f1"):
        ranked(dots, tmp_path, None, [{"f1": None}])
