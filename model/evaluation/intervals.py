"""How far a figure could be off."""

from collections.abc import Callable, Mapping

import numpy as np

from shardline.tasks import METRICS

Score = Callable[[np.ndarray], dict[str, float]]

MIN_IDENTITIES = 5
_RESAMPLES, _TAIL = 200, 0.025


def intervals(
    score: Score, identity: np.ndarray, covered: Mapping[str, np.ndarray] | None = None
) -> dict[str, list[float]]:
    """95% intervals from resampling whole identities, whose examples are not independent.

    A figure gets none if the examples that it has `covered` are of too few identities.
    """
    if (count := identity.max() + 1) < MIN_IDENTITIES:
        return {}
    random, samples = np.random.default_rng(0), dict[str, list[float]]()
    for _ in range(_RESAMPLES):
        times = np.bincount(random.integers(count, size=count), minlength=count)
        with np.errstate(invalid="ignore"):
            figures = score(times[identity].astype(np.float64))
        for name in (name for name in figures if np.isfinite(figures[name])):
            samples.setdefault(name, []).append(figures[name])
    return {
        name: np.quantile(values, [_TAIL, 1 - _TAIL]).tolist()
        for name, values in samples.items()
        if _identities(name, identity, covered or {}) >= MIN_IDENTITIES
    }


def of_scores(
    score: Score, identity: np.ndarray, covered: Mapping[str, np.ndarray]
) -> dict[str, list[float]]:
    """`intervals`, which also allow for what so few identities may have failed to show.

    Resampling 20 right answers only ever gives 1.0, though a model that is wrong on a sixth of all
    identities would get those 20 right one time in 40. So the interval of a score from 0 to 1
    reaches as far as that share could move it. For a perfect score, that is the exact bound.
    """
    with np.errstate(invalid="ignore"):
        figures, widened = score(np.ones(len(identity))), {}
    for name, (low, high) in intervals(score, identity, covered).items():
        if not METRICS[name].lower_is_better and 0 <= figures[name] <= 1:
            shown = _TAIL ** (1 / _identities(name, identity, covered))
            low, high = min(low, shown * figures[name]), max(high, 1 - shown * (1 - figures[name]))
        if low < high:
            widened[name] = [float(low), float(high)]
    return widened


def _identities(name: str, identity: np.ndarray, covered: Mapping[str, np.ndarray]) -> int:
    own = identity[covered[name]] if name in covered else identity
    return int(np.count_nonzero(np.bincount(own)))
