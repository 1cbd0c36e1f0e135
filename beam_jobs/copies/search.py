"""Finding the examples that are copies of each other, or show the same picture."""

from typing import NamedTuple

import numpy as np

from shardline.beam_jobs.execution.executor import Executor
from shardline.beam_jobs.indexing.index import Index
from shardline.beam_jobs.versions.workspace import Workspace
from shardline.matching.kinds import WHOLE, Kind
from shardline.splitting import chains, groups

_NO_PAIRS = np.zeros((0, 2), np.int64)


class Copies(NamedTuple):
    """Pairs of rows: enough of them to tie each group together, and not all that there are."""

    exact: np.ndarray = _NO_PAIRS
    """[E,2] identical examples. The first stands for both in the other pairs."""
    near: np.ndarray = _NO_PAIRS
    """[P,2] images that show the same picture."""
    kinds: np.ndarray = np.zeros(0, np.int8)
    """[P] the `matching.kinds.Kind` of each near pair."""
    scores: np.ndarray = np.zeros(0, np.float32)
    """[P] how well the two agree where they overlap, up to 1."""
    maps: np.ndarray = np.zeros((0, 2, 3), np.float32)
    """[P,2,3] from (x, y, 1) in the first image to (x, y) in the second, each from 0 to 1."""
    likely: np.ndarray = _NO_PAIRS
    """[L,2] further pairs that share many keypoints. Being tied already, they were not compared."""

    @property
    def all(self) -> np.ndarray:
        return np.concatenate([self.exact, self.near])


NONE = Copies()


def find(
    index: Index, workspace: Workspace, executor: Executor, *, near: bool, every: bool
) -> Copies:
    """Identical examples and, with `near`, images that show the same picture.

    Without `every`, images of one identity are not compared, as that changes no split.
    """
    if index.listing.render:
        return NONE
    hashes = index.column("checksum" if index.features else "hash")
    pairs = groups.with_first_equal(hashes)
    is_first = pairs[:, 0] == pairs[:, 1]
    exact = pairs[~is_first]
    if not near or index.features:
        return Copies(exact)
    from shardline.beam_jobs.copies import pictures  # Here, as only this search needs OpenCV.

    # One row for each distinct image, in the order of the hashes and so not of the files.
    rows = pairs[is_first, 0]
    identities = np.arange(index.examples) if every else index.column("identity_key")
    found = pictures.find(index, rows, groups.join(identities, exact)[1], workspace, executor)
    copies = Copies(exact, *found)
    whole = np.flatnonzero(np.isin(copies.kinds, WHOLE))
    copies.kinds[whole[chains.drifting(copies.near[whole], copies.maps[whole])]] = Kind.NEAR_FRAME
    return copies
