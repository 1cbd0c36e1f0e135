"""Out-of-fold class probabilities from fixed features, by ridge regression.

It is solved in closed form, so many folds and strengths cost seconds. Its squared loss also gives a
wrong label less pull than a trained head's does.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import linalg, optimize, special

_MOST_COMPONENTS, _MOST_ROWS_FOR_COMPONENTS = 512, 3000
# Of the ridge, for features whose variances add up to 1.
_STRENGTHS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10)
# The share of labels that is taken to be arbitrary, so that a few wrong ones decide nothing.
_NOISE = 0.1


def out_of_fold(
    choices: Sequence[np.ndarray], labels: np.ndarray, classes: int, fold_of: np.ndarray
) -> np.ndarray:
    """[N,C] from the features [N,D] among `choices`, and the ridge, that predict labels best."""
    targets = np.eye(classes, dtype=np.float32)[labels]
    tried = (
        _calibrated(scores, labels)
        for features in choices
        for scores in _ridge_scores(_components(features), targets, fold_of)
    )
    return min(tried, key=lambda one: one[0])[1]


def _components(features: np.ndarray) -> np.ndarray:
    """The standardised features along their main axes. No label has a say in those."""
    scaled = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6)
    sample = scaled[:: -(-len(scaled) // _MOST_ROWS_FOR_COMPONENTS)]
    axes = linalg.svd(sample, full_matrices=False)[2][:_MOST_COMPONENTS]
    return scaled @ axes.T / features.shape[1] ** 0.5


def _ridge_scores(
    features: np.ndarray, targets: np.ndarray, fold_of: np.ndarray
) -> Iterator[np.ndarray]:
    """For each strength, [N,C] scores of every fold by a fit to the others."""
    fits = []
    for held_out in (fold_of == fold for fold in np.unique(fold_of)):
        known, wanted = features[~held_out], targets[~held_out]
        centre, shares = known.mean(axis=0), wanted.mean(axis=0)
        known = known - centre
        variances, axes = linalg.eigh(known.T @ known, driver="evd")
        turned, pull = (features[held_out] - centre) @ axes, axes.T @ (known.T @ wanted)
        fits.append((held_out, turned, variances.clip(0), pull, shares))
    for strength in _STRENGTHS:
        scores = np.empty_like(targets)
        for held_out, turned, variances, pull, shares in fits:
            scores[held_out] = turned / (variances + strength) @ pull + shares
        yield scores


def _calibrated(scores: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """The loss and the probabilities at the best temperature."""

    def chances(log_gain: float) -> np.ndarray:
        return special.softmax(scores * np.exp(log_gain), axis=1)

    def loss(log_gain: float) -> float:
        own = chances(log_gain)[np.arange(len(labels)), labels]
        return -np.log((1 - _NOISE) * own + _NOISE / scores.shape[1]).mean()

    # A higher gain would round sure answers to 0 and 1, and they could not be ranked.
    best = optimize.minimize_scalar(loss, bounds=(0, 3), options={"xatol": 0.05})
    return best.fun, chances(best.x)
