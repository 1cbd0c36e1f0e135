"""Where the rows of an index go, and what each rule for that starts from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardline.beam_jobs.indexing.index import Index
from shardline.config.spec import SPLITS, Split
from shardline.fileformats.rejects import Finding
from shardline.splitting import assign, groups
from shardline.splitting.groups import NOWHERE, by_nearness
from shardline.tasks.task import MOST_QUANTILES


@dataclass(frozen=True)
class Placement:
    names: Sequence[str]
    """The splits that `split` counts along."""
    split: np.ndarray
    """[N] for each row of the index; NOWHERE if it is left out."""
    group: np.ndarray
    """[N] each row's identity, with copies joined, as a place in `keys`."""
    keys: np.ndarray
    findings: Sequence[Finding] = ()
    notes: Sequence[str] = ()
    leaked: int = 0


def identities_of(
    index: Index, keys: np.ndarray, group: np.ndarray, pins: np.ndarray, left_out: np.ndarray
) -> tuple[assign.Identities, np.ndarray]:
    """The identities that have examples which are not left out, and which of `keys` they are."""
    kept = ~left_out if left_out.any() else slice(None)
    sizes = np.bincount(group[kept], minlength=len(keys)).astype(np.int32)
    earlier = np.full(len(keys), NOWHERE, np.int8)
    np.minimum.at(by_nearness(earlier), group[kept], by_nearness(pins[kept]).min(axis=1))
    live, width = sizes > 0, max(len(index.classes), MOST_QUANTILES)
    numbers = np.cumsum(live, dtype=np.int32) - 1
    codes = [
        groups.distinct((numbers[group[owner]].astype(np.int64) * width + label)[~left_out[owner]])
        for owner, label in index.strata()
    ]
    pairs = np.stack(np.divmod(groups.distinct(np.concatenate(codes)), width), 1, dtype=np.int32)
    return assign.Identities(keys[live], sizes[live], pairs, earlier[live]), live


def shares_of(settings: Split) -> np.ndarray:
    if settings.folds:
        return np.full(settings.folds, 1 / settings.folds)
    if isinstance(settings.shares, dict):
        return np.array([settings.shares.get(name, 0.0) for name in SPLITS])
    return np.array(assign.DEFAULT_SHARES)
