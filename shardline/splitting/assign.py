"""The split rules: which split each identity goes to."""

from dataclasses import dataclass

import numpy as np

from shardline.runtime import hashing
from shardline.splitting.balance import Balancer
from shardline.splitting.groups import NOWHERE

TRAIN = 0
DEFAULT_SHARES = (0.8, 0.1, 0.1)
# A split that mending leaves with less of its share than this is filled up again.
_DRAINED = 0.5


@dataclass(frozen=True)
class Identities:
    """What is known of G identities, in the order of their keys."""

    keys: np.ndarray
    """[G] uint64, sorted."""
    sizes: np.ndarray
    """[G] examples of each."""
    classes: np.ndarray
    """[P,2] the distinct (identity, class) pairs, sorted."""
    earlier: np.ndarray
    """[G] the split that an earlier version gave, or NOWHERE."""
    in_source: np.ndarray | None = None
    """[G,3] examples that the source puts in train, val and test; None to ignore its split."""


def source_shares(in_source: np.ndarray) -> np.ndarray:
    """The source's own shares, with a missing `val` or `test` carved out of `train`."""
    shares = in_source.sum(axis=0) / in_source.sum()
    missing = shares == 0
    carved = np.minimum(DEFAULT_SHARES, shares[TRAIN] / 4) * missing
    shares += carved
    shares[TRAIN] -= carved.sum()
    return shares


def assign(
    identities: Identities, shares: np.ndarray, seed: int, *, stratify: bool = False
) -> np.ndarray:
    """[G] the split of each identity, as an index into `shares`."""
    draw = hashing.uniform(hashing.mix(identities.keys, hashing.of_text("split", seed)))
    split = _by_draw(draw, shares)
    # Moves follow a fixed order of their own, so that similar data moves the same identities.
    reluctance = hashing.uniform(hashing.mix(identities.keys, hashing.of_text("move", seed)))
    allowed = np.tile(shares > 0, (len(split), 1))
    if identities.in_source is not None:
        _follow_source(identities.in_source, shares, draw, split, allowed, reluctance)
    held = identities.earlier != NOWHERE
    split[held], allowed[held] = identities.earlier[held], False
    costly = None
    if identities.in_source is not None:
        costly = _allow_mending(identities, identities.in_source, shares, split, allowed)

    balancer = Balancer(split, identities.sizes, identities.classes, allowed, reluctance, shares)
    balancer.fill_empty_splits()
    balancer.cover_classes()
    if costly is not None:
        allowed &= ~costly
    if stratify:
        balancer.even_out_each_class()
    balancer.even_out()
    return split


def _by_draw(draw: np.ndarray, shares: np.ndarray) -> np.ndarray:
    edges = np.cumsum(shares)
    return np.searchsorted(edges / edges[-1], draw, side="right").astype(np.int8)


def _follow_source(
    in_source: np.ndarray,
    shares: np.ndarray,
    draw: np.ndarray,
    split: np.ndarray,
    allowed: np.ndarray,
    reluctance: np.ndarray,
) -> None:
    """Puts identities where the source has most of them, and limits where they may move."""
    homes = (in_source > 0).sum(axis=1)
    listed, clean = homes > 0, homes == 1
    split[listed] = in_source[listed].argmax(axis=1)
    allowed[listed] = False
    reluctance[clean] += 1

    pool = in_source.sum(axis=0) == 0
    pool[TRAIN] = True
    in_train = listed & (split == TRAIN)
    if pool.sum() > 1:
        split[in_train] = _by_draw(draw[in_train], shares * pool)
        allowed[in_train] |= pool


def _allow_mending(
    identities: Identities,
    in_source: np.ndarray,
    shares: np.ndarray,
    split: np.ndarray,
    allowed: np.ndarray,
) -> np.ndarray:
    """Lets an identity that leaks go to any split that has some of it.

    Returns [G,S] the moves among those that take more examples from their place than need be, and
    so are not made for the sake of the shares alone.
    """
    free, has_some = identities.earlier == NOWHERE, in_source > 0
    leaks = has_some.sum(axis=1) > 1
    homes = has_some & (leaks & free)[:, None]
    costly = homes & ~allowed & (in_source < in_source.max(axis=1, keepdims=True))
    allowed |= homes
    counts = np.bincount(split, identities.sizes, len(shares))
    if leaks.any() and (drained := counts < _DRAINED * shares * counts.sum()).any():
        # Those that leaked fill it up again, and train makes up for what they cannot.
        costly[:, drained] = False
        allowed[free & ~leaks & (split == TRAIN)] |= drained
    return costly


def assign_by_time(identities: Identities, latest: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """[G] splits that follow each other in time. Identities of the same moment stay together.

    As data grows the boundaries roll forward, so an identity only ever moves towards train.
    `latest` [G] dates each identity: one that is in train or val by the examples that it had then.
    """
    moments, moment = np.unique(latest, return_inverse=True)
    sizes = np.bincount(moment, identities.sizes)
    middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    wanted = np.flatnonzero(shares)
    cuts = np.searchsorted(middles, np.cumsum(shares[wanted])[:-1] / shares.sum())
    cuts = np.maximum(cuts, [_earlier_cut(identities, moment, split) for split in wanted[:-1]])
    # Every split gets a moment at least, where there are enough.
    steps = np.arange(1, len(cuts) + 1)
    spare = max(len(moments) - len(wanted), 0)
    cuts = np.maximum.accumulate((cuts - steps).clip(0, spare)) + steps
    split = wanted[np.searchsorted(cuts, moment, side="right")]
    placed = identities.earlier != NOWHERE
    return np.where(placed, np.minimum(split, identities.earlier), split).astype(np.int8)


def _earlier_cut(identities: Identities, moment: np.ndarray, split: int) -> int:
    """How many moments lay in `split` or before it: the number that most examples agree with.

    The latest example that was there would not do, as its time may have been edited since.
    """
    side = np.where(identities.earlier <= split, 1, -1) * (identities.earlier != NOWHERE)
    return int(np.append(0, np.bincount(moment, side * identities.sizes).cumsum()).argmax())


def too_recent(split: np.ndarray, latest: np.ndarray, time: np.ndarray) -> np.ndarray:
    """The examples that are no older than an identity of a later split.

    Such as a new visit of a patient who is in train. All are [N]: each example's split, the date
    of its identity and its own time.
    """
    starts = np.full(split.max() + 2, np.inf)
    np.minimum.at(starts, split, latest)
    return time >= np.minimum.accumulate(starts[::-1])[::-1][split + 1]
