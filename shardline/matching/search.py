"""The whole search in one process. A build runs the same steps on Beam."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from shardline.matching import candidates, confirm, keypoints, trials
from shardline.matching.features import Features
from shardline.runtime import hashing
from shardline.runtime.spilling import Spilled

_MOST_TRIES = 4
# How much `between` holds in memory at a time.
IMAGES_AT_ONCE, ENTRIES_AT_ONCE = 1_000, 1_000_000


def among(images: Sequence[Features]) -> np.ndarray:
    """Enough matching `PAIR`s to tie together all the images that show one picture."""
    order = _by_content(images)
    pairs = trials.untried(candidates.propose(_entries(images, order, 0)))
    for batch in trials.plan(pairs, np.arange(len(images))):
        trials.record(pairs, batch, trials.run(batch, lambda number: images[order[number]]))
    pairs["first"], pairs["second"] = order[pairs["first"]], order[pairs["second"]]
    return pairs[pairs["kind"] >= 0]


def between(these: Sequence[Features], those: Sequence[Features]) -> np.ndarray:
    """A `PAIR` for each of `these` (its `first`) that matches one of `those` (its `second`).

    Time grows with the sum of the two, and the keypoints and votes wait on the disk.
    """
    matches = [np.zeros(0, trials.PAIR)]
    order = _by_content(those if these else ())
    for votes in _votes_between(these, those, order) if len(order) else ():
        pairs = trials.untried(candidates.tally(votes))
        pairs["second"] = order[pairs["second"] - len(these)]
        pairs = pairs[np.argsort(pairs["first"], kind="stable")]
        for first, own in itertools.groupby(pairs, lambda pair: pair["first"]):
            sought = these[first]
            for pair in itertools.islice(own, _MOST_TRIES):
                if match := confirm.compare(sought, those[pair["second"]]):
                    pair["kind"], pair["score"], pair["map"] = match
                    break
        matches.append(pairs[pairs["kind"] >= 0])
    return np.concatenate(matches)


class _Piles:
    """Records on the disk, sorted into numbered piles."""

    def __init__(self) -> None:
        self._pieces, self.places = Spilled[np.ndarray](), defaultdict[int, list[int]](list)

    def add(self, records: np.ndarray, piles: np.ndarray) -> None:
        order = np.argsort(piles, kind="stable")
        numbers, starts = np.unique(piles[order], return_index=True)
        for number, own in zip(numbers.tolist(), np.split(order, starts)[1:], strict=True):
            self.places[number].append(self._pieces.append(records.take(own)))

    def pile(self, number: int) -> np.ndarray:
        pieces = [self._pieces[place] for place in self.places[number]]
        return np.frombuffer(b"".join(piece.tobytes() for piece in pieces), pieces[0].dtype)


def _votes_between(
    these: Sequence[Features], those: Sequence[Features], order: np.ndarray
) -> Iterator[np.ndarray]:
    """All the votes of some of `these` at a time. `those` are numbered after them, in `order`."""
    shares = math.ceil((len(these) + len(those)) * keypoints.MOST / ENTRIES_AT_ONCE)
    votes, sides = _Piles(), ((these, np.arange(len(these)), 0), (those, order, len(these)))
    for family in range(candidates.FAMILIES):
        sought, known = _Piles(), _Piles()
        for piles, (images, chosen, start) in zip((sought, known), sides, strict=True):
            for at in range(0, len(chosen), IMAGES_AT_ONCE):
                entries = _entries(images, chosen[at : at + IMAGES_AT_ONCE], start + at)
                buckets = candidates.buckets(entries, family)
                piles.add(entries, buckets % shares if shares < candidates.BUCKETS else buckets)
        for share in sought.places.keys() & known.places.keys():
            found = candidates.votes_between(
                sought.pile(share), known.pile(share), family, len(those) * keypoints.MOST
            )
            votes.add(found, found["first"] // IMAGES_AT_ONCE)
    return map(votes.pile, sorted(votes.places))


def _entries(images: Sequence[Features], chosen: np.ndarray, start: int) -> np.ndarray:
    numbers, is_new = start + np.arange(len(chosen)), np.ones(len(chosen), bool)
    return candidates.entries([images[i].keypoints for i in chosen], numbers, is_new)


def _by_content(images: Sequence[Features]) -> np.ndarray:
    """An order that does not depend on the one given, as ties are broken by it."""
    keys = np.array([hashing.of_bytes(one.picture) for one in images], np.uint64)
    return np.argsort(keys, kind="stable")
