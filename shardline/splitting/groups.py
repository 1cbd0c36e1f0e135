"""Joining identities through copies, and telling which of the groups lie in several splits."""

import numpy as np

NOWHERE = -1


def by_nearness(splits: np.ndarray) -> np.ndarray:
    """A view of int8 splits in which the least is the nearest to train, and NOWHERE is last."""
    return splits.view(np.uint8)


def number(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct keys, and each key's place among them as int32."""
    order = np.argsort(keys)
    ordered = keys[order]
    first = np.ones(len(keys), bool)
    first[1:] = ordered[1:] != ordered[:-1]
    places = np.empty(len(keys), np.int32)
    places[order] = np.cumsum(first, dtype=np.int32) - 1
    return ordered[first], places


def distinct(keys: np.ndarray) -> np.ndarray:
    """The sorted distinct keys. `np.unique` hashes them, which takes ten times the memory."""
    ordered = np.sort(keys)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]


def occurrences(keys: np.ndarray) -> np.ndarray:
    """For each key, how many equal ones come before it."""
    order = np.argsort(keys, kind="stable")
    ordered, places = keys[order], np.arange(len(keys), dtype=np.int32)
    starts = places * np.append(False, ordered[1:] != ordered[:-1])[: len(keys)]
    counts = np.empty(len(keys), np.int32)
    counts[order] = places - np.maximum.accumulate(starts, out=starts)
    return counts


def look_up(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Where each key is in `known`, or NOWHERE."""
    if not len(known):
        return np.full(len(keys), NOWHERE)
    order = np.argsort(known, kind="stable")
    places = order[np.searchsorted(known[order], keys).clip(max=len(known) - 1)]
    return np.where(known[places] == keys, places, NOWHERE)


def with_first_equal(keys: np.ndarray) -> np.ndarray:
    """[N,2] in the order of the keys: the first place that has the same key, and the key's own."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    return np.stack([order[np.searchsorted(ordered, ordered)], order], axis=1)


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` nodes, the lowest node that `pairs` [P,2] connect it to."""
    nodes = np.arange(count, dtype=np.int32)
    if not len(pairs):
        return nodes
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    found, labels = connected_components(graph, directed=False)
    lowest = np.full(found, count, np.int32)
    np.minimum.at(lowest, labels, nodes)
    return lowest[labels]


def join(identities: np.ndarray, copies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Joins the identities of examples that are copies.

    Args:
        identities: [N] the key of each example's identity.
        copies: [P,2] pairs of examples.

    Returns:
        The lowest key in each group, sorted, and [N] each example's group.
    """
    keys, own = number(identities)
    if not len(copies):
        return keys, own
    lowest, group = number(components(len(keys), own[copies]))
    return keys[lowest], group[own]


def spread(group: np.ndarray, split: np.ndarray) -> np.ndarray:
    """For each group, whether its examples are in more than one split, NOWHERE aside."""
    placed = split != NOWHERE
    seen = np.zeros(group.max(initial=-1) + 1, np.int32)
    np.bitwise_or.at(seen, group[placed], np.int32(1) << split[placed].astype(np.int32))
    return (seen & (seen - 1)) > 0


def leaked(group: np.ndarray, split: np.ndarray) -> np.ndarray:
    """The examples whose group is also in an earlier split: val with train, test with either."""
    placed = split != NOWHERE
    first = np.full(group.max(initial=-1) + 1, np.iinfo(split.dtype).max, split.dtype)
    np.minimum.at(first, group[placed], split[placed])
    return placed & (split > first[group])
