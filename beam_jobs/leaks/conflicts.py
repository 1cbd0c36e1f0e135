"""Copies of one picture whose labels cannot both be right."""

from collections.abc import Sequence

import numpy as np

from shardline.beam_jobs.copies.search import Copies
from shardline.beam_jobs.indexing.index import Index
from shardline.errors import plural
from shardline.matching.kinds import WHOLE, Kind
from shardline.runtime import hashing


def find(index: Index, copies: Copies) -> np.ndarray:
    """Places in `copies.all`. Overlapping views show different things, and edits move boxes."""
    same = WHOLE if index.task.labels_survive_edits else [Kind.COPY]
    places = np.flatnonzero(np.append(np.ones(len(copies.exact)), np.isin(copies.kinds, same)))
    if not len(places):
        return places
    labels = index.take(copies.all[places].ravel(), index.task.indexed.names)
    differ = np.not_equal(*hashing.of_rows(labels).reshape(-1, 2).T)
    rows = labels.filter(np.repeat(differ, 2)).to_pylist()
    return places[differ][np.fromiter(map(index.task.disagree, rows[::2], rows[1::2]), bool)]


def notes(index: Index, copies: Copies, dropped: Sequence[int]) -> list[str]:
    pairs = copies.all[find(index, copies)]
    if not len(pairs := pairs[~np.isin(pairs, dropped).any(axis=1)]):
        return []
    names = index.take(pairs.ravel(), ["name"])["name"].to_pylist()
    first, second = min(map(sorted, zip(names[::2], names[1::2], strict=True)))
    return [
        f"Conflicting labels in {plural(len(pairs), 'pair')} of copies, such as {first} and "
        f"{second}. `shardline audit` shows them all."
    ]
