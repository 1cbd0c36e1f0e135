"""Which candidates are compared, and in which batches.

An image tries its candidates in the order of their votes. It skips those that it is already tied
to by way of others, and gives up after a few that fail. So dozens of copies of one photo, or a
thousand look-alikes, take a few comparisons each.
"""

from collections import Counter
from collections.abc import Callable

import numpy as np

from shardline.matching import candidates, confirm
from shardline.matching.features import Features
from shardline.splitting import groups

UNTRIED, DIFFERENT = -2, -1
PAIR = np.dtype(
    [*candidates.CANDIDATE.descr, ("kind", "i1"), ("score", "<f4"), ("map", "<f4", (2, 3))]
)
"""A candidate with its `Match`. Without one, its `kind` is UNTRIED or DIFFERENT."""
TRIAL = np.dtype(
    [
        ("pair", "<i8"),
        ("images", "<u4", 2),
        ("groups", "<u4", 2),
        ("owner", "<u4"),
        ("spent", "<i4"),
    ]
)
"""A pair to compare, its images' groups, the image whose turn it is, and what that has spent."""

_EFFORT, _EFFORT_OF_FAILURE = 8, 2
_IMAGES_PER_BATCH = 256


def untried(found: np.ndarray) -> np.ndarray:
    """Candidates as `PAIR`s."""
    pairs = np.zeros(len(found), PAIR)
    pairs[list(candidates.CANDIDATE.names or ())] = found
    pairs["kind"] = UNTRIED
    return pairs


def ends(pairs: np.ndarray) -> np.ndarray:
    """[P,2] the images of each pair."""
    return np.stack([pairs["first"], pairs["second"]], axis=1).astype(np.int32)


def tied(pairs: np.ndarray, identities: np.ndarray) -> np.ndarray:
    """[N] the group of each image, given the `PAIR`s so far and [N] each image's identity."""
    return groups.join(identities, ends(pairs[pairs["kind"] >= 0]))[1]


def plan(pairs: np.ndarray, identities: np.ndarray) -> list[np.ndarray]:
    """Batches of `TRIAL`s for `PAIR`s that come with most votes first.

    Images with the same one of `identities` [N] are tied already, and are not compared.
    """
    images, kind, count = ends(pairs), pairs["kind"], len(identities)
    group = tied(pairs, identities)
    owner = np.where(np.less_equal(*candidates.ranks(*images.T).T), *images.T)
    failed, matched = (
        np.bincount(owner[own], None, count) for own in (kind == DIFFERENT, kind >= 0)
    )
    spent = (_EFFORT_OF_FAILURE * failed + matched).astype(np.int32)[owner]
    apart = group[images[:, 0]] != group[images[:, 1]]
    if not len(todo := np.flatnonzero((kind == UNTRIED) & apart & (spent < _EFFORT))):
        return []
    trials = np.empty(len(todo), TRIAL)
    trials["pair"], trials["images"], trials["groups"] = todo, images[todo], group[images[todo]]
    trials["owner"], trials["spent"] = owner[todo], spent[todo]
    owners, own = groups.number(trials["owner"])
    if len(owners) <= _IMAGES_PER_BATCH:
        return [trials]
    batch = (np.argsort(np.argsort(_places(count, images[todo])[owners])) // _IMAGES_PER_BATCH)[own]
    order = np.argsort(batch, kind="stable")
    return np.split(trials[order], np.flatnonzero(np.diff(batch[order])) + 1)


def _places(count: int, ranked: np.ndarray) -> np.ndarray:
    """A place in a row for each image, such that those with most votes between them lie close."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array(
        (np.arange(1.0, len(ranked) + 1), tuple(ranked.T.astype(np.int32))), shape=(count, count)
    )
    forest = csgraph.minimum_spanning_tree(graph)
    return np.argsort(csgraph.reverse_cuthill_mckee((forest + forest.T).tocsr(), True))


def run(trials: np.ndarray, features: Callable[[int], Features]) -> np.ndarray:
    """The `PAIR` of each trial in a batch, without its votes."""
    found = np.zeros(len(trials), PAIR)
    found["first"], found["second"], found["kind"] = *trials["images"].T, UNTRIED
    joined: dict[int, int] = {}
    effort = Counter[int]()

    def root(group: int) -> int:
        while group in joined:
            group = joined[group]
        return group

    columns = (trials[name].tolist() for name in ("images", "groups", "owner", "spent"))
    for pair, images, own_groups, owner, spent in zip(found, *columns, strict=True):
        low, high = sorted(map(root, own_groups))
        if low == high or spent + effort[owner] >= _EFFORT:
            continue
        if match := confirm.compare(*map(features, images)):
            pair["kind"], pair["score"], pair["map"] = match
            joined[high] = low
            effort[owner] += 1
        else:
            pair["kind"] = DIFFERENT
            effort[owner] += _EFFORT_OF_FAILURE
    return found


def record(pairs: np.ndarray, trials: np.ndarray, found: np.ndarray) -> None:
    """Writes what `run` found into the pairs that the trials were planned for."""
    for name in ("kind", "score", "map"):
        pairs[name][trials["pair"]] = found[name]
