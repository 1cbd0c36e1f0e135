"""Splitting by time: the oldest identities train, and the newest test."""

import numpy as np

from shardline.beam_jobs.indexing.index import Index
from shardline.beam_jobs.leaks import messages
from shardline.beam_jobs.leaks.separating import Separator
from shardline.beam_jobs.versions.ledger import CONTENT, Past
from shardline.beam_jobs.writing.placement import Placement, identities_of, shares_of
from shardline.config.spec import SPLITS, Split
from shardline.fileformats import rejects
from shardline.splitting import assign, cutting, ties
from shardline.splitting.groups import NOWHERE

_TOO_RECENT = (
    "Its identity is in an earlier split than its time. It comes in once the boundary between "
    "the splits has passed it."
)


def place(index: Index, separator: Separator, past: Past, settings: Split) -> Placement:
    shares, left_out = shares_of(settings), np.zeros(index.examples, bool)
    keys, group = separator.keys, separator.group
    split, dates = _in_order(index, keys, group, past, shares, left_out)
    if (large := separator.too_large(split, cutting.Aim(shares / shares.sum(), False))).any():
        split, dates = _cut(index, separator, large, past, shares)
        keys, group = separator.join(left_out := split == NOWHERE)
    waiting, kept = np.zeros_like(left_out), ~left_out
    waiting[kept] = assign.too_recent(split[kept], dates[kept], index.column("time")[kept])
    split[waiting] = NOWHERE
    messages.check_filled(SPLITS, shares, split, group, past, left_out)
    found, notes = messages.of_left_out(index, left_out, Past.none(index), was_cut=True)
    for name in index.names(waiting):
        found.append(rejects.ignored(name, "too recent for its split", _TOO_RECENT))
    return Placement(SPLITS, split, group, keys, found, notes)


def _in_order(
    index: Index,
    keys: np.ndarray,
    group: np.ndarray,
    past: Past,
    shares: np.ndarray,
    absent: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """[N] the split of each row that is not `absent`, and the date of its identity."""
    identities, live = identities_of(index, keys, group, past.pins, absent)
    # An identity is dated by its latest example, but one in train or val not by its new ones.
    is_past = np.bincount(group[past.is_old], minlength=len(keys)) > 0
    is_past[live] &= identities.earlier < np.flatnonzero(shares)[-1]
    counted, latest = past.is_old | ~is_past[group], np.full(len(keys), -np.inf)
    np.maximum.at(latest, group[counted], index.column("time")[counted])
    chosen = np.full(len(keys), NOWHERE, np.int8)
    chosen[live] = assign.assign_by_time(identities, latest[live], shares)
    return chosen[group], latest[group]


def _cut(
    index: Index, separator: Separator, large: np.ndarray, past: Past, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As `_in_order`, with a gap before each held-out split where the `large` groups are cut.

    The last split is placed first, so that no gap takes the place of the split before it.
    """
    keys, group = separator.ties.without_overlaps(large).join(np.ones_like(large))
    split, dates = _in_order(index, keys, group, past, shares, np.zeros_like(large))
    is_trained = past.pins[:, CONTENT] == assign.TRAIN
    for last in np.flatnonzero(shares)[:0:-1]:
        if (before := (split != NOWHERE) & (split <= last)).any():
            again, _ = _in_order(index, keys, group, past, shares[: last + 1], ~before)
            split[before] = again[before]
        order = np.lexsort((index.column("id"), -split, ~is_trained))
        sides = np.where(split < last, assign.TRAIN, split)[:, None]
        split[ties.bridges(separator.ties, sides, order[split[order] != NOWHERE])] = NOWHERE
    split[separator.still_tied(split, spare=~is_trained & (split < split.max()))] = NOWHERE
    return split, dates
