"""The Beam jobs that propose pairs of images and compare them.

No unit holds the keypoints of more than a few thousand images, and the driver holds only pairs.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardline.beam_jobs.copies import shuffle, store
from shardline.beam_jobs.execution.executor import Executor
from shardline.beam_jobs.execution.work_units import Step
from shardline.beam_jobs.versions.workspace import Workspace
from shardline.matching import candidates, trials
from shardline.matching.candidates import BUCKETS, FAMILIES
from shardline.matching.features import Features
from shardline.matching.keypoints import KEYPOINT
from shardline.runtime import storage

IMAGES_PER_UNIT = 2_000
RECORDS_PER_UNIT = 1_000_000


@dataclass(frozen=True)
class Pairing:
    """A search among images, which are numbered as their `places` in the store are."""

    places: np.ndarray
    workspace: Workspace
    executor: Executor

    def propose(self, is_new: np.ndarray) -> np.ndarray:
        """The `CANDIDATE`s that have a new image."""
        features, spill = self.workspace.features, f"{self.workspace.work}/spill"
        if len(self.places) <= IMAGES_PER_UNIT:  # Quicker than starting three jobs.
            return candidates.propose(_entries(features, self.places, 0, is_new))
        blocks = [slice(at, at + IMAGES_PER_UNIT) for at in range(0, len(is_new), IMAGES_PER_UNIT)]
        entries = self._run(
            "Sorting keypoints",
            (
                functools.partial(_sort, features, spill, self.places[b], b.start, is_new[b])
                for b in blocks
            ),
        )
        total = int(self.places["keypoints"].sum()) // KEYPOINT.itemsize
        votes = self._run(
            "Matching keypoints",
            (
                functools.partial(_vote, spill, pieces, family, total)
                for family in range(FAMILIES)
                for own in [range(family * BUCKETS, (family + 1) * BUCKETS)]
                for pieces in shuffle.divide(entries, own, RECORDS_PER_UNIT)
            ),
        )
        shares = shuffle.divide(votes, range(BUCKETS), RECORDS_PER_UNIT)
        found = self._run("Choosing pairs", (functools.partial(_tally, one) for one in shares))
        tallies = [_unpacked(one, candidates.CANDIDATE) for one in found]
        return np.concatenate([np.zeros(0, candidates.CANDIDATE), *tallies])

    def compare(self, pairs: np.ndarray, identities: np.ndarray) -> bool:
        """Compares those `PAIR`s that are worth it, in place. Returns whether there were any."""
        if not (batches := trials.plan(pairs, identities)):
            return False
        units = (
            functools.partial(_compare, self.workspace.features, batch, self.places[images])
            for batch in batches
            for images in [np.unique(batch["images"])]
        )
        for batch, found in zip(batches, self._run("Comparing look-alikes", units), strict=True):
            trials.record(pairs, batch, _unpacked(found, trials.PAIR))
        return True

    def _run(self, title: str, units: Iterable[Callable[[], pa.Table]]) -> list[pa.Table]:
        step = Step(title, f"{self.workspace.work}/{title.split()[0].lower()}")
        return [
            storage.read_table(path)
            for path in self.executor.run(step, list(units), shuffle.is_whole)
        ]


def _entries(folder: str, places: np.ndarray, start: int, is_new: np.ndarray) -> np.ndarray:
    stored = store.read(folder, places, with_pictures=False)
    points = [np.frombuffer(keypoints, KEYPOINT) for keypoints, _ in stored]
    return candidates.entries(points, start + np.arange(len(places)), is_new)


def _sort(folder: str, spill: str, places: np.ndarray, start: int, is_new: np.ndarray) -> pa.Table:
    entries = _entries(folder, places, start, is_new)
    buckets = [
        candidates.buckets(entries, family) + np.uint16(family * BUCKETS)
        for family in range(FAMILIES)
    ]
    copies = np.frombuffer(entries.tobytes() * FAMILIES, entries.dtype)
    return shuffle.scatter(spill, copies, np.concatenate(buckets), FAMILIES * BUCKETS)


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
