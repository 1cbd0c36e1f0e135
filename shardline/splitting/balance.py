"""The few greedy moves after the split rules: no empty split, every class, the shares asked."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

TOLERANCE = 0.01
# With few identities, single moves get stuck far from the shares, and all swaps can be tried.
_SWAP_LIMIT = 200


class Balancer:
    """Moves identities, changing `split` in place. No aim undoes one met before it.

    Args:
        split, sizes: [G] each identity's split and number of examples.
        classes: [P,2] the distinct (identity, class) pairs, sorted.
        allowed: [G,S] where each identity may move.
        reluctance: [G] the lowest move first.
        shares: [S] the shares asked.
    """

    def __init__(
        self,
        split: np.ndarray,
        sizes: np.ndarray,
        classes: np.ndarray,
        allowed: np.ndarray,
        reluctance: np.ndarray,
        shares: np.ndarray,
    ) -> None:
        self._split, self._sizes, self._allowed = split, sizes, allowed
        self._reluctance, self._shares = reluctance, shares / shares.sum()
        self._owner, self._class = classes[:, 0].copy(), classes[:, 1].copy()
        self._wanted = np.flatnonzero(shares).tolist()
        # Folds have no split that is always trained on.
        self._train = [0] if (shares[0] > shares[1:]).all() else []
        self._members = np.bincount(split, minlength=len(shares))
        self._cover = np.zeros((self._class.max(initial=-1) + 1, len(shares)), np.int64)
        np.add.at(self._cover, (self._class, split[self._owner]), 1)

    def fill_empty_splits(self) -> None:
        for target in self._wanted:
            if self._members[target]:
                continue
            free = self._movable[self._allowed[self._movable, target]]
            free = free[self._members[self._split[free]] > 1]
            if len(free):
                goal = self._shares[target] * self._sizes.sum()
                misfit = np.abs(self._sizes[free] - goal)
                self._move(free[np.lexsort((misfit, self._reluctance[free] >= 1))[0]], target)

    def cover_classes(self) -> None:
        """Gives each class that has an identity for every split one in each, the rarest first."""
        totals = self._cover.sum(axis=1)
        for label in np.argsort(totals, kind="stable"):
            # A class too rare for every split still goes to train, or it could not be learnt.
            for target in self._wanted if totals[label] >= len(self._wanted) else self._train:
                if not self._cover[label, target]:
                    holders = self._in_order(self._holders[label])
                    able = (i for i in holders if self._allowed[i, target] and self._can_leave(i))
                    if (identity := next(able, None)) is not None:
                        self._move(identity, target)

    def even_out(self) -> None:
        self._even_out(np.arange(len(self._split)))

    def even_out_each_class(self) -> None:
        """Evens out the identities of each class, each counted under its rarest class."""
        done = np.zeros(len(self._split), bool)
        for label in np.argsort(self._cover.sum(axis=1), kind="stable"):
            stratum = self._holders[label][~done[self._holders[label]]]
            done[stratum] = True
            self._even_out(stratum)

    def _even_out(self, among: np.ndarray) -> None:
        counts = np.bincount(self._split[among], self._sizes[among], len(self._shares))
        excess = counts - self._shares * counts.sum()
        slack = TOLERANCE * counts.sum()
        while np.abs(excess).max() > slack:
            if not self._shift(among, excess, slack) and not self._swap(among, excess):
                return

    def _shift(self, among: np.ndarray, excess: np.ndarray, slack: float) -> bool:
        """Moves identities between the first pair of splits where that helps."""
        pairs = itertools.permutations(self._wanted, 2)
        for giver, taker in sorted(pairs, key=lambda pair: excess[pair[1]] - excess[pair[0]]):
            if max(excess[giver], -excess[taker]) <= slack:
                continue
            free = among[(self._split[among] == giver) & self._allowed[among, taker]]
            moved = False
            for identity in self._in_order(free[self._sizes[free] < excess[giver] - excess[taker]]):
                size = self._sizes[identity]
                if size < excess[giver] - excess[taker] - 1e-6 and self._can_leave(identity):
                    self._move(identity, taker)
                    excess[[giver, taker]] += -size, size
                    moved = True
                    needed = max(excess[giver], -excess[taker]) > slack
                    if not needed or excess[giver] <= 0 or excess[taker] >= 0:
                        break
            if moved:
                return True
        return False

    def _swap(self, among: np.ndarray, excess: np.ndarray) -> bool:
        """Swaps the two identities for which that helps most."""
        if len(among) > _SWAP_LIMIT:
            return False
        split, sizes = self._split[among], self._sizes[among].astype(np.int64)
        step = sizes[:, None] - sizes
        gain = step * (excess[split][:, None] - excess[split] - step)
        may_go = self._allowed[among][:, split]
        gain[~(may_go & may_go.T) | (split[:, None] == split)] = 0
        for flat in np.argsort(-gain, axis=None, kind="stable")[: (gain > 1e-6).sum()]:
            a, b = divmod(flat, len(among))
            if self._keeps_cover(among[a], among[b]) and self._keeps_cover(among[b], among[a]):
                self._move(among[a], split[b])
                self._move(among[b], split[a])
                excess[[split[a], split[b]]] += -step[a, b], step[a, b]
                return True
        return False

    @functools.cached_property
    def _movable(self) -> np.ndarray:
        return np.array(list(self._in_order(np.flatnonzero(self._allowed.any(axis=1)))), int)

    @functools.cached_property
    def _holders(self) -> list[np.ndarray]:
        """For each class, the identities that have it."""
        ends = np.cumsum(self._cover.sum(axis=1))[:-1]
        return np.split(self._owner[np.argsort(self._class, kind="stable")], ends)

    def _in_order(self, identities: np.ndarray) -> Iterator[int]:
        return iter(identities[np.argsort(self._reluctance[identities], kind="stable")])

    def _classes_of(self, identity: int) -> np.ndarray:
        bounds = np.array([identity, identity + 1], self._owner.dtype)
        start, end = np.searchsorted(self._owner, bounds)
        return self._class[start:end]

    def _keeps_cover(self, leaving: int, arriving: int | None = None) -> bool:
        """Whether the split that `leaving` leaves still has every class that it must keep."""
        home, labels = self._split[leaving], self._classes_of(leaving)
        if arriving is not None:
            labels = np.setdiff1d(labels, self._classes_of(arriving))
        cover = self._cover[labels]
        must_stay = (cover.sum(axis=1) >= len(self._wanted)) | (home in self._train)
        return not (must_stay & (cover[:, home] == 1)).any()

    def _can_leave(self, identity: int) -> bool:
        return self._members[self._split[identity]] > 1 and self._keeps_cover(identity)

    def _move(self, identity: int, target: int) -> None:
        home, labels = self._split[identity], self._classes_of(identity)
        self._members[[home, target]] += -1, 1
        self._cover[labels, home] -= 1
        self._cover[labels, target] += 1
        self._split[identity] = target
