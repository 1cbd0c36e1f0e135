"""Tracing each leaked example back to an example of an earlier split."""

from typing import NamedTuple

import numpy as np

from shardline.beam_jobs.copies.search import Copies
from shardline.beam_jobs.indexing.index import Index
from shardline.beam_jobs.leaks import conflicts
from shardline.matching.kinds import Kind
from shardline.splitting import chains, groups
from shardline.splitting.groups import NOWHERE

# From the closest tie to the loosest.
KINDS = ("exact duplicate", *map(str, Kind), "shared identity", "chain of ties")
EXACT, IDENTITY, CHAIN = 0, len(KINDS) - 2, len(KINDS) - 1
_LEAST_OVERLAP = 0.05
# [3,100] a grid over an image, each point as (x, y, 1).
_STEPS = np.linspace(0.05, 0.95, 10)
_POINTS = np.array([(x, y, 1) for y in _STEPS for x in _STEPS]).T


class Pairs(NamedTuple):
    rows: np.ndarray
    """[P,2]"""
    kinds: np.ndarray
    """[P] places in KINDS."""
    maps: np.ndarray
    """[P,2,3] from the first image to the second, for the kinds before IDENTITY."""

    def take(self, chosen: np.ndarray) -> "Pairs":
        return Pairs(*(field[chosen] for field in self))


class Found(NamedTuple):
    group: np.ndarray
    """[N] with every tie followed."""
    leaks: Pairs
    """Each leaked example and the one that it is tied to, by split and then by name."""
    across: Pairs
    """Matching images in two splits."""
    within: Pairs
    conflicts: Pairs


def trace(index: Index, copies: Copies) -> Found:
    own, split = index.column("identity_key"), index.column("source_split")
    group = groups.join(own, copies.all)[1]
    matches = Pairs(
        copies.all,
        np.append(np.full(len(copies.exact), EXACT), copies.kinds + 1),
        np.concatenate([_unmoved(len(copies.exact)), copies.maps]),
    )
    ends = split[matches.rows]
    is_within = ends[:, 0] == ends[:, 1]
    leaks = _leaks(matches, own, group, split)
    names = np.array(index.take(leaks.rows[:, 0], ["name"])["name"].to_pylist(), object)
    leaks = leaks.take(np.argsort(names, kind="stable"))
    return Found(
        group,
        leaks.take(np.argsort(split[leaks.rows[:, 0]], kind="stable")),
        matches.take(~is_within & (ends != NOWHERE).all(axis=1)),
        matches.take(is_within),
        matches.take(conflicts.find(index, copies)),
    )


def _leaks(matches: Pairs, own: np.ndarray, group: np.ndarray, split: np.ndarray) -> Pairs:
    leaked = groups.leaked(group, split)
    is_involved = np.isin(group, group[leaked])
    rows, place = np.flatnonzero(is_involved), np.cumsum(is_involved) - 1
    matches = matches.take(is_involved[matches.rows[:, 0]])
    # Each identity is a further node, which its examples are linked to.
    identities, identity = groups.number(own[rows])
    members = np.stack([place[rows], len(rows) + identity], axis=1)
    kinds = np.append(matches.kinds, np.full(len(rows), IDENTITY))
    links = chains.Links(
        np.concatenate([place[matches.rows], members]),
        np.concatenate([matches.maps, _unmoved(len(rows))]),
        1 + kinds / 100,
    )
    found = [matches.take(np.zeros(0, int))]
    for number in np.unique(split[leaked]):
        starts = np.flatnonzero((split[rows] < number) & (split[rows] != NOWHERE))
        traced = chains.follow(len(rows) + len(identities), links, starts)
        ours = np.flatnonzero(leaked[rows] & (split[rows] == number))
        start, kind, maps = traced.start[ours], kinds[traced.heaviest[ours]], traced.maps[ours]
        is_direct = np.where(
            kind == IDENTITY,
            identity[ours] == identity[start],
            (traced.steps[ours] == 1) | _overlap(maps),
        )
        pairs = rows[np.stack([ours, start], axis=1)]
        found.append(Pairs(pairs, np.where(is_direct, kind, CHAIN), maps[:, :2]))
    return Pairs(*map(np.concatenate, zip(*found, strict=True)))


def _overlap(maps: np.ndarray) -> np.ndarray:
    """Whether each of the maps [P,3,3] lays a part of one image on the other."""
    inside = [(np.abs(m[:2] @ _POINTS - 0.5) <= 0.5).all(axis=0).mean() for m in maps]
    return np.array(inside) >= _LEAST_OVERLAP


def _unmoved(count: int) -> np.ndarray:
    return np.tile(np.eye(2, 3, dtype=np.float32), (count, 1, 1))
