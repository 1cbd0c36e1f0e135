"""Following chains of matching images, and laying the last of a chain on its first."""

from typing import NamedTuple

import numpy as np

from shardline.splitting import groups
from shardline.splitting.groups import NOWHERE

# Crops of one picture lie within this many sides of each other, and differ less in their scale.
_FARTHEST_CENTRE, _MOST_ZOOM = 1.0, 6.0
_SHORTEST_DRIFT = 10


class Links(NamedTuple):
    pairs: np.ndarray
    """[P,2] images."""
    maps: np.ndarray
    """[P,2,3] from (x, y, 1) in the first image to (x, y) in the second, each from 0 to 1."""
    weights: np.ndarray
    """[P] above 0. Chains with the least weight in all are followed."""


class Chains(NamedTuple):
    """For each of N images, the lightest chain that leads from it to a start."""

    start: np.ndarray
    """[N] NOWHERE if there is none."""
    steps: np.ndarray
    """[N] how many links it has."""
    heaviest: np.ndarray
    """[N] its heaviest link, or NOWHERE."""
    maps: np.ndarray
    """[N,3,3] from the image to its start."""


def follow(count: int, links: Links, starts: np.ndarray) -> Chains:
    from scipy.sparse import coo_array, csgraph

    by_weight = np.argsort(links.weights, kind="stable")
    codes = np.sort(links.pairs, axis=1).astype(np.int64) @ [count, 1]
    codes, first = np.unique(codes[by_weight], return_index=True)
    used = by_weight[first]
    ends = tuple(links.pairs[used].T.astype(np.int32))
    graph = coo_array((links.weights[used].astype(float), ends), (count, count))
    distance, before, start = csgraph.dijkstra(graph, False, starts, True, min_only=True)

    reached = np.flatnonzero(before >= 0)
    reached = reached[np.argsort(distance[reached], kind="stable")]
    wanted = np.sort(np.stack([reached, before[reached]], axis=1), axis=1) @ [count, 1]
    link = used[np.searchsorted(codes, wanted)]
    moves = np.tile(np.eye(3), (len(link), 1, 1))
    moves[:, :2] = links.maps[link]
    backwards = links.pairs[link, 0] != reached
    moves[backwards] = np.linalg.inv(moves[backwards])

    steps, heaviest = np.zeros(count, int), np.full(count, NOWHERE)
    maps = np.tile(np.eye(3), (count, 1, 1))
    for image, own, move in zip(reached.tolist(), link.tolist(), moves, strict=True):
        parent = before[image]
        steps[image], maps[image] = steps[parent] + 1, maps[parent] @ move
        is_lighter = steps[parent] and links.weights[own] < links.weights[heaviest[parent]]
        heaviest[image] = heaviest[parent] if is_lighter else own
    return Chains(np.where(start < 0, NOWHERE, start), steps, heaviest, maps)


def drifting(pairs: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """[P] the pairs of those sets of copies that show more than one picture.

    Each frame of a slow video passes for a copy of the next, but its end shows another place.
    """
    images, ends = groups.number(pairs.ravel())
    ends = ends.reshape(-1, 2)
    family = groups.components(len(images), ends)
    long = np.bincount(family)[family[ends[:, 0]]] >= _SHORTEST_DRIFT
    if not long.any():
        return long
    links = Links(ends[long], maps[long], np.ones(long.sum()))
    laid = follow(len(images), links, np.unique(family[ends[long, 0]])).maps
    shift = np.abs(laid[:, :2] @ [0.5, 0.5, 1] - 0.5).max(axis=1)
    zoom = np.sqrt(np.abs(np.linalg.det(laid)))
    away = (shift > _FARTHEST_CENTRE) | (zoom > _MOST_ZOOM) | (zoom < 1 / _MOST_ZOOM)
    return np.isin(family[ends[:, 0]], family[away])
