"""Applying the split rules to an index, in the light of earlier versions."""

from dataclasses import replace

import numpy as np

from shardline.beam_jobs.copies.search import Copies
from shardline.beam_jobs.indexing import listing
from shardline.beam_jobs.indexing.index import Index
from shardline.beam_jobs.leaks import messages
from shardline.beam_jobs.leaks.separating import Separator
from shardline.beam_jobs.versions.ledger import CONTENT, Past
from shardline.beam_jobs.writing import assign_by_time
from shardline.beam_jobs.writing.placement import Placement, identities_of, shares_of
from shardline.config.spec import SPLITS, Split
from shardline.dataset.resemblance import Run
from shardline.errors import InputError, plural
from shardline.fileformats import rejects
from shardline.splitting import assign, cutting, groups
from shardline.splitting.groups import NOWHERE


def place(index: Index, copies: Copies, past: Past, settings: Split, run: Run) -> Placement:
    """Gives each row its split."""
    keys, group = groups.join(index.column("identity_key"), copies.all)
    if settings.shares == "source":
        return _as_in_source(index, keys, group)
    by_rule = assign_by_time.place if settings.time else _by_identity
    return by_rule(
        index, Separator(index, copies, past.pins[:, CONTENT], keys, group, run), past, settings
    )


def _by_identity(index: Index, separator: Separator, past: Past, settings: Split) -> Placement:
    in_source = index.column("source_split")
    follows_source = not (settings.shares or settings.folds) and _has_own_split(in_source)
    counts = _tally(separator.group, in_source) if follows_source else None
    shares = shares_of(settings) if counts is None else assign.source_shares(counts)

    def assigned(pins: np.ndarray, left_out: np.ndarray) -> np.ndarray:
        keys, group = separator.join(left_out)
        identities, live = identities_of(index, keys, group, pins, left_out)
        if follows_source:
            kept = np.where(left_out, np.int8(NOWHERE), in_source)
            identities = replace(identities, in_source=_tally(group, kept)[live])
        chosen = np.full(len(keys), NOWHERE, np.int8)
        chosen[live] = assign.assign(identities, shares, settings.seed, stratify=settings.stratify)
        return np.where(left_out, np.int8(NOWHERE), chosen[group])

    split = assigned(past.pins, separator.tying_earlier_splits(past))
    aim = cutting.Aim(shares / shares.sum(), settings.stratify)
    sides = separator.sides(split, past, aim, settings.seed, follows_source=follows_source)
    if sides is not None:
        left_out = separator.bridges(past.pins, split == NOWHERE, sides)
        split = assigned(np.column_stack([past.pins, sides]), left_out)
    has_changed = sides is not None or ((split == NOWHERE) != past.left_out).any()
    is_new = ~past.is_old & (split != NOWHERE)
    if settings.copies == "near" and (has_changed or is_new[separator.in_several(split)].any()):
        split[separator.still_tied(split, spare=is_new & (split == shares.argmax()))] = NOWHERE

    left_out = split == NOWHERE
    keys, group = separator.join(left_out)
    names = [f"fold{number}" for number in range(settings.folds)] if settings.folds else SPLITS
    messages.check_filled(names, shares, split, group, past, left_out)
    found, notes = messages.of_left_out(index, left_out, past, was_cut=sides is not None)
    if counts is not None:
        notes[:0] = messages.of_source(counts, in_source, split, past)
    return Placement(names, split, group, keys, found, notes)


def _as_in_source(index: Index, keys: np.ndarray, group: np.ndarray) -> Placement:
    if ((split := index.column("source_split")) == NOWHERE).all():
        raise InputError(
            "The source has no split of its own to keep. Leave out `--split source`, "
            "or give shares."
        )
    notes = []
    if leaked := int(groups.leaked(group, split).sum()):
        notes.append(
            f"Kept the source's split with its leaks: {plural(leaked, 'example')} of val or test "
            "share an identity with an earlier split, so scores will be optimistic."
        )
    unplaced = index.names(split == NOWHERE)
    found = [rejects.ignored(name, "in no split", "The source gives it none.") for name in unplaced]
    return Placement(listing.SOURCE_SPLITS, split, group, keys, found, notes, leaked)


def _has_own_split(in_source: np.ndarray) -> bool:
    """Whether the source has `train` and another split."""
    train, *others = ((in_source == number).any() for number in range(len(SPLITS)))
    return bool(train and any(others))


def _tally(group: np.ndarray, in_source: np.ndarray) -> np.ndarray:
    """[G,3] how the source splits each identity."""
    listed = (in_source != NOWHERE) & (in_source < len(SPLITS))
    counts = np.zeros((group.max() + 1, len(SPLITS)), np.int32)
    np.add.at(counts, (group[listed], in_source[listed]), 1)
    return counts
