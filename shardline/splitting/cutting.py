"""Cutting groups of overlapping images that are too large for the shares.

A piece grows outwards from a far end of the group, such as a map's corner or a video's first frame,
and its border is left out. Of a few such ends and all sizes, the one is taken that best meets the
shares for the fewest examples lost. Finding the very smallest border is not feasible in general.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from shardline.splitting import groups
from shardline.splitting.groups import NOWHERE

# Cutting begins when a split lacks this much of its share, and goes on until it lacks little.
SHORT, _NEARLY_MET = 0.25, 0.1
_SMALLEST_GROUP = 10
_ENDS = 8
# How many examples may be lost to mend a gap of one example, divided by the split's share.
_WORTH = 0.5
# A piece may miss its size by this part of it. Within that, and without `stratify`, the size and
# the mix of classes only decide between cuts that lose about as many.
_LEEWAY, _WORTH_OF_MIX = 0.05, 0.02


class Aim(NamedTuple):
    shares: np.ndarray
    """[S], which add up to 1."""
    stratify: bool

    def lacking(self, counts: np.ndarray, part: float) -> np.ndarray:
        """The splits that lack more than `part` of their share, given [S,C] examples by class."""
        counts = counts if self.stratify else counts.sum(axis=1, keepdims=True)
        wanted = self.shares[:, None] * counts.sum(axis=0)
        is_empty = (self.shares > 0) & ~counts.any(axis=1)
        return np.flatnonzero(
            is_empty | (wanted - counts > np.maximum(part * wanted, 1)).any(axis=1)
        )


def too_large(group: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """[N] the examples whose group does not fit into the smallest split."""
    most = max(shares[shares > 0].min() * len(group), _SMALLEST_GROUP - 1)
    return (np.bincount(group) > most)[group]


def cut(
    sizes: np.ndarray,
    pairs: np.ndarray,
    split: np.ndarray,
    free: np.ndarray,
    counts: np.ndarray,
    aim: Aim,
) -> np.ndarray:
    """[M] the split of each part, or NOWHERE for those to leave out. No pair joins two splits.

    Args:
        sizes: [M,C] the examples of each class in the parts, which are not cut themselves.
        pairs: [P,2] the parts that overlap.
        split: [M] where the parts lie before the cut. No pair joins two splits.
        free: [M] whether a part may be moved or left out.
        counts: [S,C] the examples in each split, with those that are in no part.
    """
    from scipy.sparse import coo_array

    both_ways = np.concatenate([pairs, pairs[:, ::-1]]).astype(np.int32)
    graph = coo_array(
        (np.ones(len(both_ways), bool), tuple(both_ways.T)), (len(split),) * 2
    ).tocsr()
    split, counts = split.copy(), counts.astype(float)
    for _ in range(len(counts) * (1 + (sizes.shape[1] if aim.stratify else 1))):
        if not (piece := _next_piece(graph, sizes, split, free, counts, aim)):
            break
        counts[piece.giver] -= sizes[piece.parts].sum(axis=0) + sizes[piece.border].sum(axis=0)
        counts[piece.taker] += sizes[piece.parts].sum(axis=0)
        split[piece.parts], split[piece.border] = piece.taker, NOWHERE
    return split


class _Piece(NamedTuple):
    gain: float
    giver: int
    taker: int
    parts: np.ndarray
    border: np.ndarray


def _next_piece(
    graph: Any, sizes: np.ndarray, split: np.ndarray, free: np.ndarray, counts: np.ndarray, aim: Aim
) -> _Piece | None:
    """A piece for the emptiest split that can get one, from the split that can best spare it."""
    excess = counts - aim.shares[:, None] * counts.sum(axis=0)
    takers = aim.lacking(counts, _NEARLY_MET)
    for taker in takers[np.argsort(counts[takers].sum(axis=1) / aim.shares[takers], kind="stable")]:
        spare = np.minimum(excess, -excess[taker]).clip(0)
        for giver in np.argsort(-spare.sum(axis=1), kind="stable")[:2]:
            if not spare[giver].any():
                continue
            here = np.flatnonzero(split == giver)
            within = graph[here][:, here]
            movable = free[here] & ~(within @ ~free[here])
            pieces = (
                _best_start(within, sizes[here], order, giver, taker, counts, aim)
                for order in _orders(within, movable, sizes[here], spare[giver])
            )
            if (best := max(pieces, key=lambda piece: piece.gain, default=None)) and best.gain > 0:
                return best._replace(parts=here[best.parts], border=here[best.border])
    return None


def _orders(
    graph: Any, movable: np.ndarray, sizes: np.ndarray, wanted: np.ndarray
) -> Iterator[np.ndarray]:
    """The parts of the most useful movable stretch, by their distance from each of its ends."""
    from scipy.sparse import csgraph

    if not len(nodes := np.flatnonzero(movable)):
        return
    stretch = groups.components(len(nodes), np.stack(graph[nodes][:, nodes].nonzero(), axis=1))
    held = np.stack([np.bincount(stretch, column) for column in sizes[nodes].T], axis=1)
    chosen = np.lexsort((-held.sum(axis=1), -np.minimum(held, wanted).sum(axis=1)))[0]
    nodes = nodes[stretch == chosen]
    neighbours, inner = np.diff(graph.indptr)[nodes], graph[nodes][:, nodes].astype(float)
    distance = csgraph.dijkstra(inner, indices=neighbours.argmin())
    for count in range(min(_ENDS, len(nodes))):
        end = np.lexsort((neighbours, -distance))[0]
        steps = csgraph.dijkstra(inner, indices=end)
        distance = np.minimum(distance, steps) if count else steps
        yield nodes[csgraph.breadth_first_order(inner, end, return_predecessors=False)]


def _best_start(
    graph: Any,
    sizes: np.ndarray,
    order: np.ndarray,
    giver: int,
    taker: int,
    counts: np.ndarray,
    aim: Aim,
) -> _Piece:
    """The best piece that consists of the first parts in `order`."""
    # Each part is on the border from the step at which a neighbour is taken until its own.
    taken = np.full(len(sizes), len(order) + 1)
    taken[order] = np.arange(1, len(order) + 1)
    touched = taken.copy()
    np.minimum.at(touched, graph.indices, np.repeat(taken, np.diff(graph.indptr)))

    def up_to(step: np.ndarray) -> np.ndarray:
        tallies = [np.bincount(step, column, len(order) + 2) for column in sizes.T]
        return np.stack(tallies, axis=1).cumsum(axis=0)[:-1]

    piece, with_border = up_to(taken), up_to(touched)
    lost, left = with_border - piece, counts[giver] - with_border
    # The splits that still lack their piece will each lose about as much.
    total = (counts.sum(axis=0) - lost * len(aim.lacking(counts, _NEARLY_MET))).clip(0)
    cost = lost.sum(axis=1)
    # The giver may well keep too much, as other splits have yet to take from it.
    for own, has, most in ((taker, counts[taker] + piece, np.inf), (giver, left, 0)):
        gap = has / aim.shares[own] - total
        by_class = np.abs(gap.clip(max=most)).sum(axis=1)
        in_all = np.abs(gap.sum(axis=1).clip(max=most))
        leeway = np.maximum(_LEEWAY * total.sum(axis=1), 0.5 / aim.shares[own])
        off = ((by_class if aim.stratify else in_all) - leeway).clip(0)
        cost = cost + _WORTH * off + _WORTH_OF_MIX * by_class
    # Train keeps some of every class, and every split keeps something.
    emptied = (left == 0) & (counts[giver] > 0)
    cost[~left.any(axis=1) | (emptied.any(axis=1) & (giver == 0))] = np.inf
    count = int(cost.argmin())
    border = np.flatnonzero((touched <= count) & (taken > count))
    return _Piece(cost[0] - cost[count], giver, taker, order[:count], border)
