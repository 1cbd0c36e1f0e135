"""Leaving out the examples that would tie two splits together."""

import functools
from dataclasses import dataclass

import numpy as np

from shardline.beam_jobs.copies.search import Copies
from shardline.beam_jobs.indexing.index import Index
from shardline.beam_jobs.leaks import pictures
from shardline.beam_jobs.versions.ledger import CONTENT, IDENTITY, Past
from shardline.dataset import resemblance
from shardline.matching.kinds import WHOLE
from shardline.runtime import hashing
from shardline.splitting import cutting, groups, ties
from shardline.splitting.groups import NOWHERE, by_nearness

# A cut heeds this many of the commonest classes, and counts all others as one.
_MOST_CLASSES = 15
# The source's own border is kept unless a split would then lack this much of its share.
_LACKING_AT_ITS_BORDER = 0.5


@dataclass(frozen=True)
class Separator:
    index: Index
    copies: Copies
    earlier: np.ndarray
    """[N] the split that earlier versions gave to each row's content, or NOWHERE."""
    keys: np.ndarray
    group: np.ndarray
    """With `keys`, what `groups.join` gives when every tie is followed."""
    run: resemblance.Run

    @functools.cached_property
    def ties(self) -> ties.Ties:
        copies = self.copies
        whole = np.isin(copies.kinds, WHOLE)
        picture = groups.components(
            self.index.examples, np.concatenate([copies.exact, copies.near[whole]])
        )
        # A pair that is only likely takes no example out of its split: `still_tied` decides that.
        first, second = self.earlier[copies.likely].T
        likely = copies.likely[(first == second) | (first == NOWHERE) | (second == NOWHERE)]
        overlaps = picture[np.concatenate([copies.near[~whole], likely])]
        overlaps = overlaps[overlaps[:, 0] != overlaps[:, 1]]
        return ties.Ties(self.index.column("identity_key"), picture, overlaps)

    def join(self, left_out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `groups.join`, without the ties of the rows that are `left_out` [N]."""
        return self.ties.join(~left_out) if left_out.any() else (self.keys, self.group)

    def in_several(self, split: np.ndarray) -> np.ndarray:
        """[N] the placed rows of the groups that have been cut."""
        return groups.spread(self.group, split)[self.group] & (split != NOWHERE)

    def tying_earlier_splits(self, past: Past) -> np.ndarray:
        """[N] the rows to leave out. Any that were left out before stay out."""
        if (past.pins == NOWHERE).all():
            return np.zeros(len(self.group), bool)
        torn = ties.torn(self.group, past.pins)
        return self.bridges(past.pins, torn & past.left_out) if torn.any() else torn

    def bridges(
        self, pins: np.ndarray, absent: np.ndarray, sides: np.ndarray | None = None
    ) -> np.ndarray:
        """[N] the `absent` rows, and those that tie two of the splits in `pins` or in `sides` [N].

        Old examples have the best claim to stay, and of those the ones in train.
        """
        identity, content = pins[:, IDENTITY], pins[:, CONTENT]
        sides = np.full(len(pins), NOWHERE, np.int8) if sides is None else sides
        held = np.column_stack([pins, sides])
        is_torn_itself = ties.torn(np.arange(len(pins)), held)
        # `lexsort` sorts by its last key first.
        claims = (by_nearness(sides), identity == NOWHERE, by_nearness(content), is_torn_itself)
        order = np.lexsort((self.index.column("id"), *claims))
        return ties.bridges(self.ties, held, order[~absent[order]])

    def too_large(self, split: np.ndarray, aim: cutting.Aim) -> np.ndarray:
        """[N] the rows of the groups to cut: none, unless a split lacks much of its share."""
        large = np.zeros(len(split), bool)
        if len(self.copies.near):
            large = cutting.too_large(self.group, aim.shares)
            large &= np.isin(self.group, self.group[self.copies.near[:, 0]])
        if large.any() and len(aim.lacking(self._counts(split, aim), cutting.SHORT)):
            return large
        return np.zeros_like(large)

    def sides(
        self, split: np.ndarray, past: Past, aim: cutting.Aim, seed: int, *, follows_source: bool
    ) -> np.ndarray | None:
        """[N] splits for the new rows of groups that are too large, if they can be cut.

        Rows on the border between two splits get NOWHERE, and so do all other rows.
        """
        large = self.too_large(split, aim) & (split != NOWHERE)
        if not (free := large & (past.pins == NOWHERE).all(axis=1)).any():
            return None
        sides = self._as_in_source(split, free, past.pins, aim) if follows_source else None
        return self._cut(split, large, free, aim, seed) if sides is None else sides

    def _as_in_source(
        self, split: np.ndarray, free: np.ndarray, pins: np.ndarray, aim: cutting.Aim
    ) -> np.ndarray | None:
        """[N] the source's split for the `free` rows, if that is a cut with a narrow border."""
        sides = np.where(free, self.index.column("source_split"), np.int8(NOWHERE))
        sides[sides >= len(aim.shares)] = NOWHERE
        after = np.where(sides == NOWHERE, split, sides)
        after[self.bridges(pins, split == NOWHERE, sides)] = NOWHERE
        return None if len(aim.lacking(self._counts(after, aim), _LACKING_AT_ITS_BORDER)) else sides

    def _cut(
        self, split: np.ndarray, large: np.ndarray, free: np.ndarray, aim: cutting.Aim, seed: int
    ) -> np.ndarray | None:
        keys, part = self.ties.without_overlaps(large).join(split != NOWHERE)
        rows = np.flatnonzero(large)
        # Numbered by key and seed, which decide between cuts that are equally good.
        numbers, own = groups.number(hashing.mix(keys[part[rows]], seed))
        part = np.full(len(split), NOWHERE)
        part[rows] = own
        counts = self._counts(split, aim)
        sizes = np.zeros((len(numbers), counts.shape[1]), np.int32)
        np.add.at(sizes, (own, self._stratum[rows]), 1)
        before = np.zeros(len(numbers), np.int8)
        before[own] = split[rows]
        pairs = part[self.ties.pairs(large)]
        is_free = np.bincount(own, ~free[rows]) == 0
        after = cutting.cut(sizes, pairs[pairs[:, 0] != pairs[:, 1]], before, is_free, counts, aim)
        return None if (after == before).all() else np.where(free, after[part], np.int8(NOWHERE))

    def still_tied(self, split: np.ndarray, spare: np.ndarray) -> np.ndarray:
        """[N] the rows whose images match one in another split of their group.

        The search compares an image with a few others only, and a frame can overlap many. So what
        was cut is compared once more. The `spare` rows give way first, and then the later split.
        """
        tied = np.zeros(len(split), bool)
        if not (len(self.copies.near) and (cut := self.in_several(split)).any()):
            return tied
        source = pictures.of(self.index, self.run)
        rounds = [(spare & (split == s), split != s) for s in np.unique(split[cut & spare])]
        rounds += [(split == s, split < s) for s in np.unique(split[cut])[1:]]
        for these, those in rounds:
            sought, known = (
                pictures.in_order(self.index, side & cut & ~tied) for side in (these, those)
            )
            tied[sought] = resemblance.kinds(source, sought, source, known) != resemblance.NO_MATCH
        return tied

    def _counts(self, split: np.ndarray, aim: cutting.Aim) -> np.ndarray:
        counts = np.zeros((len(aim.shares), self._stratum.max() + 1), np.int64)
        np.add.at(counts, (split[split != NOWHERE], self._stratum[split != NOWHERE]), 1)
        return counts

    @functools.cached_property
    def _stratum(self) -> np.ndarray:
        """[N] each row's rarest class, numbered from the commonest."""
        owner, label = map(np.concatenate, zip(*self.index.strata(), strict=True))
        rank = np.argsort(np.argsort(-np.bincount(label), kind="stable"))
        stratum = np.zeros(self.index.examples, np.int64)
        np.maximum.at(stratum, owner, np.minimum(rank[label], _MOST_CLASSES))
        return stratum
