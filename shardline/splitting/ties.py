"""What ties examples together, and which of them to leave out so that nothing ties two splits."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from shardline.splitting import groups
from shardline.splitting.groups import NOWHERE


class Ties(NamedTuple):
    identity: np.ndarray
    """[N] the key of each example's identity."""
    picture: np.ndarray
    """[N] below N, and equal for whole copies of one picture."""
    overlaps: np.ndarray
    """[P,2] pictures that have a part in common."""

    def pairs(self, kept: np.ndarray) -> np.ndarray:
        """Enough pairs of examples to connect all that the `kept` [N] ones tie by their pixels."""
        rows = np.flatnonzero(kept)
        stand_in = np.full(len(kept), NOWHERE)
        stand_in[self.picture[rows]] = rows
        copies = np.stack([rows, stand_in[self.picture[rows]]], axis=1)
        pairs = np.concatenate([copies, stand_in[self.overlaps]])
        return pairs[(pairs[:, 0] != pairs[:, 1]) & (pairs != NOWHERE).all(axis=1)]

    def join(self, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `groups.join`. Examples that are not `kept` tie nothing."""
        return groups.join(self.identity, self.pairs(kept))

    def without_overlaps(self, among: np.ndarray) -> "Ties":
        """These ties but for the overlaps of the examples where `among` [N] is true."""
        return self._replace(
            overlaps=self.overlaps[~np.isin(self.overlaps[:, 0], self.picture[among])]
        )


def torn(group: np.ndarray, pins: np.ndarray) -> np.ndarray:
    """[N] the examples whose group the `pins` [N,K] hold in several splits."""
    return groups.spread(np.repeat(group, pins.shape[1]), pins.ravel())[group]


def bridges(ties: Ties, pins: np.ndarray, order: np.ndarray) -> np.ndarray:
    """[N] the examples to leave out, so that no group is held in two splits.

    Args:
        pins: [N,K] the splits that each example is held in, or NOWHERE.
        order: the examples that ask to be admitted, those with the best claim first. All others
            are left out.
    """
    from scipy.cluster.hierarchy import DisjointSet

    kept = np.zeros(len(pins), bool)
    kept[order] = True
    in_doubt = kept & torn(ties.join(kept)[1], np.where(kept[:, None], pins, NOWHERE))
    suspects = order[in_doubt[order]]
    neighbours = defaultdict(list)
    for a, b in ties.overlaps[np.isin(ties.overlaps[:, 0], ties.picture[suspects])].tolist():
        neighbours[a].append(b)
        neighbours[b].append(a)
    joined = DisjointSet(ties.identity[suspects].tolist())
    admitted: dict[int, int] = {}  # For each picture, an identity that has it.
    held: dict[int, set[int]] = defaultdict(set)
    columns = (suspects, ties.identity[suspects], ties.picture[suspects], pins[suspects])
    for example, identity, picture, own in zip(*(c.tolist() for c in columns), strict=True):
        linked = (admitted[p] for p in (picture, *neighbours[picture]) if p in admitted)
        first, *others = {joined[key] for key in (identity, *linked)}
        splits = set(own).union(*(held[key] for key in (first, *others))) - {NOWHERE}
        kept[example] = len(splits) < 2
        if kept[example]:
            admitted[picture] = identity
            for key in others:
                joined.merge(first, key)
            held[joined[first]] = splits
    return ~kept
