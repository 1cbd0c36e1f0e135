"""Out-of-fold class probabilities from fixed features, by ridge regression.

It is solved in closed form, so many folds and strengths cost seconds. Its squared loss also gives a
wrong label less pull than a trained head's does.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import linalg, optimize, special

_MOST_COMPONENTS, _MOST_ROWS_FOR_COMPONENTS = 512, 3000
# Of the ridge, for features of length 1.
_STRENGTHS = (0.03, 0.1, 0.3, 1, 3)
# The share of labels that is taken to be arbitrary, so that a few wrong ones decide nothing.
_NOISE = 0.1
# In a second fit, a label gives way where the first fit prefers another class by this much.
_TRUST_IN_LABEL, _SHARPNESS = 0.3, 10


def out_of_fold(
    parts: Sequence[np.ndarray], labels: np.ndarray, classes: int, fold_of: np.ndarray
) -> np.ndarray:
    """[N,C] at the strength that predicts labels best. The `parts` [N,D] count equally."""
    features, targets = _components(parts), np.eye(classes, dtype=np.float32)[labels]
    scores = np.empty((len(_STRENGTHS), *targets.shape), np.float32)
    for held_out in (fold_of == fold for fold in np.unique(fold_of)):
        known = features[~held_out], targets[~held_out]
        scores[:, held_out] = list(_ridge_scores(*known, features[held_out]))
    return min((_calibrated(one, labels) for one in scores), key=lambda one: one[0])[1]


def _components(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The standardised features along their main axes. Labels play no part in this."""
    scaled = ((part - part.mean(axis=0)) / (part.std(axis=0) + 1e-6) for part in parts)
    units = np.hstack([one / (np.linalg.norm(one, axis=1, keepdims=True) + 1e-6) for one in scaled])
    sample = units[:: math.ceil(len(units) / _MOST_ROWS_FOR_COMPONENTS)]
    axes = linalg.svd(sample, full_matrices=False)[2][:_MOST_COMPONENTS]
    return units @ axes.T / len(parts) ** 0.5


def _ridge_scores(known: np.ndarray, targets: np.ndarray, new: np.ndarray) -> Iterator[np.ndarray]:
    """For each strength, the scores of `new`. The known labels are first checked on each other."""
    centre = known.mean(axis=0)
    known = known - centre
    variances, axes = linalg.eigh(known.T @ known, driver="evd")
    known, new = known @ axes, (new - centre) @ axes

    def fitted(rows: np.ndarray, wanted: np.ndarray, gains: np.ndarray) -> np.ndarray:
        return rows * gains @ (known.T @ wanted) + wanted.mean(axis=0)

    for strength in _STRENGTHS:
        gains = 1 / (variances.clip(0) + strength)
        # Taking away a row's pull on its own score gives the score of a fit without it.
        pull = (known**2 @ gains + 1 / (len(known) + 1))[:, None].clip(max=0.999)
        left_out = (fitted(known, targets, gains) - pull * targets) / (1 - pull)
        cleaned = special.softmax(_SHARPNESS * (left_out + _TRUST_IN_LABEL * targets), axis=1)
        yield fitted(new, cleaned, gains)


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
