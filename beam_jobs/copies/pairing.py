"""The Beam jobs that propose pairs of images and compare them.

No unit holds the keypoints of more than a few thousand images, and the driver holds only pairs.
"""

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardline.beam_jobs.copies import shuffle, store
from shardline.beam_jobs.execution.executor import Executor
from shardline.beam_jobs.execution.work_units import Step, Unit
from shardline.beam_jobs.versions.workspace import Workspace
from shardline.matching import candidates, trials
from shardline.matching.candidates import BUCKETS, FAMILIES
from shardline.matching.features import Features
from shardline.matching.keypoints import KEYPOINT
from shardline.runtime import storage

IMAGES_PER_UNIT = 2_000
RECORDS_PER_UNIT = 1_000_000
# Sorted keypoints take more room than small images do. On a disk they are sorted in rounds of this
# size, but each round reads them all. A bucket has the room, and its jobs are slow to start.
BYTES_PER_ROUND, _MOST_ROUNDS = 1 << 30, 10


@dataclass(frozen=True)
class Pairing:
    """A search among images, which are numbered as their `places` in the store are."""

    places: np.ndarray
    workspace: Workspace
    executor: Executor

    def propose(self, is_new: np.ndarray) -> np.ndarray:
        """The `CANDIDATE`s that have a new image."""
        if len(self.places) <= IMAGES_PER_UNIT:  # Quicker than starting three jobs.
            return candidates.propose(_entries(self.workspace.features, self.places, 0, is_new))
        total = int(self.places["keypoints"].sum()) // KEYPOINT.itemsize
        rounds = math.ceil(total * FAMILIES * candidates.ENTRY.itemsize / BYTES_PER_ROUND)
        rounds = 1 if storage.is_remote(self.workspace.work) else min(rounds, _MOST_ROUNDS)
        ends = [FAMILIES * BUCKETS * number // rounds for number in range(rounds + 1)]
        votes = []
        for number, among in enumerate(map(range, ends, ends[1:]), 1):
            which = f" ({number} of {rounds})" if rounds > 1 else ""
            votes += self._votes(among, is_new, total, which)
            if rounds > 1:  # Else they stay, for a build that resumes.
                storage.remove(f"{self.workspace.work}/keypoints")
        shares = shuffle.divide(votes, range(BUCKETS), RECORDS_PER_UNIT)
        units = (functools.partial(_tally, one) for one in shares)
        found = self._run("Choosing pairs", "choosing", units)
        tallies = [_unpacked(one, candidates.CANDIDATE) for one in found]
        if rounds > 1:
            storage.remove(f"{self.workspace.work}/votes")
        return np.concatenate([np.zeros(0, candidates.CANDIDATE), *tallies])

    def _votes(self, among: range, is_new: np.ndarray, total: int, which: str) -> list[pa.Table]:
        """The scattered votes of some buckets, which are numbered through all the families."""
        sorted_in, votes_in = f"{self.workspace.work}/keypoints", f"{self.workspace.work}/votes"
        sort = functools.partial(_sort, self.workspace.features, sorted_in, among)
        blocks = (slice(at, at + IMAGES_PER_UNIT) for at in range(0, len(is_new), IMAGES_PER_UNIT))
        units = (functools.partial(sort, self.places[b], b.start, is_new[b]) for b in blocks)
        entries = list(self._run(f"Sorting keypoints{which}", f"sorting-{among.start}", units))
        units = (
            functools.partial(_vote, votes_in, pieces, family, total)
            for family, own in _by_family(among)
            for pieces in shuffle.divide(entries, own, RECORDS_PER_UNIT)
        )
        return list(self._run(f"Matching keypoints{which}", f"matching-{among.start}", units))

    def compare(self, pairs: np.ndarray, identities: np.ndarray) -> bool:
        """Compares those `PAIR`s that are worth it, in place. Returns whether there were any."""
        if not (batches := trials.plan(pairs, identities)):
            return False
        units = (
            functools.partial(_compare, self.workspace.features, batch, self.places[images])
            for batch in batches
            for images in [np.unique(batch["images"])]
        )
        compared = self._run("Comparing look-alikes", "comparing", units)
        for batch, found in zip(batches, compared, strict=True):
            trials.record(pairs, batch, _unpacked(found, trials.PAIR))
        return True

    def _run(self, title: str, folder: str, units: Iterable[Unit]) -> Iterator[pa.Table]:
        step = Step(title, f"{self.workspace.work}/{folder}")
        return map(storage.read_table, self.executor.run(step, list(units), shuffle.is_whole))


def _by_family(among: range) -> Iterator[tuple[int, range]]:
    for family in range(FAMILIES):
        if own := range(
            max(among.start, family * BUCKETS), min(among.stop, (family + 1) * BUCKETS)
        ):
            yield family, own


def _entries(folder: str, places: np.ndarray, start: int, is_new: np.ndarray) -> np.ndarray:
    stored = store.read(folder, places, with_pictures=False)
    points = [np.frombuffer(keypoints, KEYPOINT) for keypoints, _ in stored]
    return candidates.entries(points, start + np.arange(len(places)), is_new)


def _sort(
    folder: str, spill: str, among: range, places: np.ndarray, start: int, is_new: np.ndarray
) -> pa.Table:
    entries, chosen, buckets = _entries(folder, places, start, is_new), [], []
    for family, own in _by_family(among):
        bucket = candidates.buckets(entries, family) + np.uint16(family * BUCKETS)
        chosen.append(np.flatnonzero((own.start <= bucket) & (bucket < own.stop)))
        buckets.append(bucket[chosen[-1]])
    records = entries.take(np.concatenate(chosen))
    return shuffle.scatter(spill, records, np.concatenate(buckets), FAMILIES * BUCKETS)


def _vote(spill: str, pieces: list[shuffle.Piece], family: int, total: int) -> pa.Table:
    votes = candidates.votes(shuffle.gather(pieces, candidates.ENTRY), family, total)
    return shuffle.scatter(spill, votes, (votes["first"] % BUCKETS).astype(np.uint16), BUCKETS)


def _tally(pieces: list[shuffle.Piece]) -> pa.Table:
    return _packed(candidates.tally(shuffle.gather(pieces, candidates.VOTE)))


def _compare(folder: str, batch: np.ndarray, places: np.ndarray) -> pa.Table:
    stored = zip(np.unique(batch["images"]).tolist(), store.read(folder, places), strict=True)
    features = {
        image: Features(np.frombuffer(keypoints, KEYPOINT), picture)
        for image, (keypoints, picture) in stored
    }
    return _packed(trials.run(batch, features.__getitem__))


def _packed(records: np.ndarray) -> pa.Table:
    return pa.table({"records": [records.tobytes()]})


def _unpacked(result: pa.Table, kind: np.dtype) -> np.ndarray:
    return np.frombuffer(result["records"][0].as_py(), kind)
