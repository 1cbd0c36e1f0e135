"""How far a figure could be off."""

from collections.abc import Callable

import numpy as np

MIN_IDENTITIES = 5
_RESAMPLES = 200


def intervals(
    score: Callable[[np.ndarray], dict[str, float]], identity: np.ndarray
) -> dict[str, list[float]]:
    """95% intervals from resampling whole identities, whose examples are not independent."""
    if (count := identity.max() + 1) < MIN_IDENTITIES:
        return {}
    random, samples = np.random.default_rng(0), dict[str, list[float]]()
    for _ in range(_RESAMPLES):
        times = np.bincount(random.integers(count, size=count), minlength=count)
        with np.errstate(invalid="ignore"):
            figures = score(times[identity].astype(np.float64))
        for name in (name for name in figures if np.isfinite(figures[name])):
            samples.setdefault(name, []).append(figures[name])
    return {name: np.quantile(values, [0.025, 0.975]).tolist() for name, values in samples.items()}
