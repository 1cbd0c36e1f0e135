"""Applying the split rules to an index, in the light of earlier versions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardline.beam_jobs.indexing import listing
from shardline.beam_jobs.indexing.index import Index
from shardline.config.spec import SPLITS, Split
from shardline.errors import InputError, plural
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.splitting import assign, groups
from shardline.splitting.groups import NOWHERE


@dataclass(frozen=True)
class Placement:
    names: Sequence[str]
    """The splits that `split` counts along."""
    split: np.ndarray
    """[N] for each row of the index; NOWHERE if it is left out."""
    group: np.ndarray
    """[N] each row's identity, with copies joined, as a place in `keys`."""
    keys: np.ndarray
    findings: Sequence[Finding] = ()
    notes: Sequence[str] = ()
    leaked: int = 0


def place(index: Index, copies: np.ndarray, pins: np.ndarray, settings: Split) -> Placement:
    """Gives each row its split. `copies` [P,2] pairs rows, and `pins` come from the ledger."""
    if settings.shares == "source":
        return _as_in_source(index, copies)
    return (_by_time if settings.time else _by_identity)(index, copies, pins, settings)


def _by_identity(index: Index, copies: np.ndarray, pins: np.ndarray, settings: Split) -> Placement:
    torn = _joining_two_splits(index, copies, pins)
    keys, group = groups.join(index.column("identity_key"), copies[~torn[copies].any(axis=1)])
    in_source = np.where(torn, np.int8(NOWHERE), index.column("source_split"))
    counts = None if settings.shares or settings.folds else _source_counts(group, in_source)
    shares = _shares(settings) if counts is None else assign.source_shares(counts)
    identities, live = _identities(index, keys, group, pins, torn)
    if counts is not None:
        identities = replace(identities, in_source=counts[live])
    chosen = np.full(len(keys), NOWHERE, np.int8)
    chosen[live] = assign.assign(identities, shares, settings.seed, stratify=settings.stratify)
    split = np.where(torn, np.int8(NOWHERE), chosen[group])

    names = [f"fold{number}" for number in range(settings.folds)] if settings.folds else SPLITS
    _check_filled(names, split, shares, identities)
    reason = (
        "It would join two identities that earlier versions put in different splits. Remove it, "
        "or build with --resplit."
    )
    found = [rejects.rejected(name, "joins two splits", reason) for name in index.names(torn)]
    notes = [] if counts is None else _source_notes(counts, in_source, split, pins)
    return Placement(names, split, group, keys, found, notes)


def _by_time(index: Index, copies: np.ndarray, pins: np.ndarray, settings: Split) -> Placement:
    keys, group = groups.join(index.column("identity_key"), copies)
    identities, _ = _identities(index, keys, group, pins, np.zeros(len(group), bool))
    time, shares = index.column("time"), _shares(settings)
    # An identity is dated by its latest example, but one in train or val not by its new ones.
    is_old = pins[:, 1] != NOWHERE
    has_old = np.bincount(group[is_old], minlength=len(keys)) > 0
    counted = is_old | ~(has_old & (identities.earlier < np.flatnonzero(shares)[-1]))[group]
    latest = np.full(len(keys), -np.inf)
    np.maximum.at(latest, group[counted], time[counted])

    split = assign.assign_by_time(identities, latest, shares)[group]
    split[waiting := assign.too_recent(split, latest[group], time)] = NOWHERE
    _check_filled(SPLITS, split, shares, identities)
    reason = (
        "Its identity is in an earlier split than its time. It comes in once the boundary between "
        "the splits has passed it."
    )
    found = [rejects.ignored(n, "too recent for its split", reason) for n in index.names(waiting)]
    return Placement(SPLITS, split, group, keys, found)


def _as_in_source(index: Index, copies: np.ndarray) -> Placement:
    if ((split := index.column("source_split")) == NOWHERE).all():
        raise InputError(
            "The source has no split of its own to keep. Leave out `--split source`, "
            "or give shares."
        )
    keys, group = groups.join(index.column("identity_key"), copies)
    notes = []
    if leaked := int(groups.leaked(group, split).sum()):
        notes.append(
            f"Kept the source's split with its leaks: {plural(leaked, 'example')} of val or test "
            "share an identity with an earlier split, so scores will be optimistic."
        )
    unplaced = index.names(split == NOWHERE)
    found = [rejects.ignored(name, "in no split", "The source gives it none.") for name in unplaced]
    return Placement(listing.SOURCE_SPLITS, split, group, keys, found, notes, leaked)


def _joining_two_splits(index: Index, copies: np.ndarray, pins: np.ndarray) -> np.ndarray:
    """[N] the rows to leave out, so that no identity is tied to two of the earlier splits."""
    if (pins == NOWHERE).all():
        return np.zeros(len(pins), bool)
    torn_itself = (pins != NOWHERE).all(axis=1) & (pins[:, 0] != pins[:, 1])
    # Old examples come first, and of those the ones in train. Unsigned, NOWHERE sorts last.
    order = np.lexsort(
        (index.column("id"), (pins == NOWHERE).sum(axis=1), pins[:, 1].view(np.uint8), torn_itself)
    )
    return groups.bridges(index.column("identity_key"), copies, pins, np.argsort(order))


def _identities(
    index: Index, keys: np.ndarray, group: np.ndarray, pins: np.ndarray, left_out: np.ndarray
) -> tuple[assign.Identities, np.ndarray]:
    """The identities that have examples which are not left out, and which of `keys` they are."""
    kept = ~left_out if left_out.any() else slice(None)
    sizes = np.bincount(group[kept], minlength=len(keys)).astype(np.int32)
    # Unsigned, NOWHERE is the largest, so the split nearest to train wins.
    earlier = np.full(len(keys), NOWHERE, np.int8)
    np.minimum.at(earlier.view(np.uint8), group[kept], pins[kept].view(np.uint8).min(axis=1))
    live, width = sizes > 0, max(len(index.classes), 1)
    numbers = np.cumsum(live, dtype=np.int32) - 1
    codes = [
        groups.distinct((numbers[group[owner]].astype(np.int64) * width + label)[~left_out[owner]])
        for owner, label in index.labels()
    ]
    pairs = np.stack(np.divmod(groups.distinct(np.concatenate(codes)), width), 1, dtype=np.int32)
    return assign.Identities(keys[live], sizes[live], pairs, earlier[live]), live


def _shares(settings: Split) -> np.ndarray:
    if settings.folds:
        return np.full(settings.folds, 1 / settings.folds)
    if isinstance(settings.shares, dict):
        return np.array([settings.shares.get(name, 0.0) for name in SPLITS])
    return np.array(assign.DEFAULT_SHARES)


def _source_counts(group: np.ndarray, in_source: np.ndarray) -> np.ndarray | None:
    """[G,3] how the source splits each identity, if it has `train` and another split."""
    listed = (in_source != NOWHERE) & (in_source < len(SPLITS))
    present = np.bincount(in_source[listed], minlength=len(SPLITS)) > 0
    if present.sum() < 2 or not present[assign.TRAIN]:
        return None
    counts = np.zeros((group.max() + 1, len(SPLITS)), np.int32)
    np.add.at(counts, (group[listed], in_source[listed]), 1)
    return counts


def _check_filled(
    names: Sequence[str], split: np.ndarray, shares: np.ndarray, identities: assign.Identities
) -> None:
    sizes = np.bincount(split[split != NOWHERE], minlength=len(shares))
    if not (empty := [names[i] for i in np.flatnonzero((shares > 0) & (sizes == 0)).tolist()]):
        return
    cause = f"{' and '.join(empty)} would be empty"
    if (identities.earlier != NOWHERE).any():
        raise InputError(
            f"{cause}: all that earlier versions put there is gone from the source. Add examples, "
            "or build with --resplit."
        )
    raise InputError(
        f"Too few identities for {np.count_nonzero(shares)} splits: the source has "
        f"{plural(len(identities.keys), 'identity')} (scenes, people, videos or sets of copies), "
        f"and {cause}. Add data, choose a finer --identity (`file` is the finest), or ask for "
        "other shares, such as --split train=0.8,val=0.2."
    )


def _source_notes(
    counts: np.ndarray, before: np.ndarray, after: np.ndarray, pins: np.ndarray
) -> list[str]:
    notes, moved = [], (before != after) & (before != NOWHERE)
    if spread := int(((counts > 0).sum(axis=1) > 1).sum()):
        notes.append(
            f"The source's split leaks: it spreads {plural(spread, 'identity')} over several "
            f"splits. Each now lies in one, which moved {plural(int(moved.sum()), 'example')}."
        )
    if missing := [name for name, n in zip(SPLITS, counts.sum(axis=0), strict=True) if not n]:
        notes.append(f"The source has no {missing[0]} split; carved one out of train.")
    if not notes and (held := int((moved & (pins != NOWHERE).any(axis=1)).sum())):
        notes.append(
            f"Kept {plural(held, 'example')} where earlier versions put them, not where the "
            "source now does. To follow the source, build with --resplit."
        )
    return notes
