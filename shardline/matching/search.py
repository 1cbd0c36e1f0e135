"""The whole search in one process. A build runs the same steps on Beam."""

import itertools
from collections.abc import Sequence

import numpy as np

from shardline.matching import candidates, confirm, trials
from shardline.matching.features import Features
from shardline.runtime import hashing

_MOST_TRIES = 4


def among(images: Sequence[Features]) -> np.ndarray:
    """Enough matching `PAIR`s to tie together all the images that show one picture."""
    order = _by_content(images)
    pairs = trials.untried(candidates.propose(_entries([images[i] for i in order], 0)))
    for batch in trials.plan(pairs, np.arange(len(images))):
        trials.record(pairs, batch, trials.run(batch, lambda number: images[order[number]]))
    pairs["first"], pairs["second"] = order[pairs["first"]], order[pairs["second"]]
    return pairs[pairs["kind"] >= 0]


def between(these: Sequence[Features], those: Sequence[Features]) -> np.ndarray:
    """A `PAIR` for each of `these` (its `first`) that matches one of `those` (its `second`)."""
    if not (these and those):
        return np.zeros(0, trials.PAIR)
    order = _by_content(those)
    sought, known = _entries(these, 0), _entries([those[i] for i in order], len(these))
    votes = [candidates.votes_between(sought, known, one) for one in range(candidates.FAMILIES)]
    pairs = trials.untried(candidates.tally(np.concatenate(votes)))
    pairs["second"] = order[pairs["second"] - len(these)]
    pairs = pairs[np.argsort(pairs["first"], kind="stable")]
    for first, own in itertools.groupby(pairs, lambda pair: pair["first"]):
        for pair in itertools.islice(own, _MOST_TRIES):
            if match := confirm.compare(these[first], those[pair["second"]]):
                pair["kind"], pair["score"], pair["map"] = match
                break
    return pairs[pairs["kind"] >= 0]


def _entries(images: Sequence[Features], start: int) -> np.ndarray:
    numbers, is_new = start + np.arange(len(images)), np.ones(len(images), bool)
    return candidates.entries([one.keypoints for one in images], numbers, is_new)


def _by_content(images: Sequence[Features]) -> np.ndarray:
    """An order that does not depend on the one given, as ties are broken by it."""
    keys = np.array([hashing.of_bytes(one.picture) for one in images], np.uint64)
    return np.argsort(keys, kind="stable")
