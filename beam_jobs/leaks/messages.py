"""What a build says of its split: what it moved or left out, and why it cannot go on."""

from collections.abc import Sequence

import numpy as np

from shardline.beam_jobs.indexing.index import Index
from shardline.beam_jobs.versions.ledger import Past
from shardline.config.spec import SPLITS
from shardline.errors import InputError, plural
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.splitting import groups
from shardline.splitting.groups import NOWHERE


class EmptySplitError(InputError):
    """A split that has a share would get no example."""


def check_filled(
    names: Sequence[str],
    shares: np.ndarray,
    split: np.ndarray,
    group: np.ndarray,
    past: Past,
    left_out: np.ndarray,
) -> None:
    sizes = np.bincount(split[split != NOWHERE], minlength=len(shares))
    if not len(empty := np.flatnonzero((shares > 0) & (sizes == 0))):
        return
    cause = f"{' and '.join(names[number] for number in empty.tolist())} would be empty"
    if np.isin(past.pins[left_out], empty).any():
        raise EmptySplitError(
            f"{cause}: all that earlier versions put there is tied to another split, as a copy, "
            "an overlapping view or a shared identity. Scores measured on it were too good. Build "
            "with --resplit to assign everything afresh, and train again."
        )
    if (past.pins != NOWHERE).any():
        raise EmptySplitError(
            f"{cause}: all that earlier versions put there is gone from the source. Add examples, "
            "or build with --resplit."
        )
    raise EmptySplitError(
        f"Too few identities for {np.count_nonzero(shares)} splits: the source has "
        f"{plural(len(groups.distinct(group[~left_out])), 'identity')} (scenes, people, videos or "
        f"sets of copies), and {cause}. Add data, choose a finer --identity (`file` is the "
        "finest, or `frame` within one video), or ask for other shares, such as --split "
        "train=0.8,val=0.2."
    )


def of_left_out(
    index: Index, left_out: np.ndarray, past: Past, *, was_cut: bool
) -> tuple[list[Finding], list[str]]:
    """The findings and notes for the rows that are left out because they would join two splits."""
    found, notes = list[Finding](), []
    if (old := left_out & past.is_old).any():
        reason = (
            "An earlier version put it in one split, and it is tied to an example of another: as a "
            "copy, an overlapping view or a shared identity. --resplit brings it back."
        )
        found += [rejects.ignored(name, rejects.JOINS_SPLITS, reason) for name in index.names(old)]
        notes.append(
            f"Left out {plural(int(old.sum()), 'example')} that earlier versions had placed and "
            "that turn out to be tied to another split, so scores on those versions may be too "
            "good. Nothing moved out of train. rejects.csv lists them; --resplit brings them back."
        )
    if (new := left_out & ~past.is_old).any():
        reason = "It shares its picture, a part of it or its identity with examples of two splits."
        found += [rejects.ignored(name, rejects.JOINS_SPLITS, reason) for name in index.names(new)]
        cause = "Overlapping images chain into a group too large for the shares, so it was cut. "
        notes.append(
            f"{cause if was_cut else ''}Left out {plural(int(new.sum()), 'example')} that would "
            "join two splits; rejects.csv lists them."
        )
    return found, notes


def of_source(counts: np.ndarray, before: np.ndarray, after: np.ndarray, past: Past) -> list[str]:
    """How the split differs from the source's own. `counts` [G,3] gives that by identity."""
    notes, moved = [], (before != after) & (before != NOWHERE) & (after != NOWHERE)
    if spread := int(((counts > 0).sum(axis=1) > 1).sum()):
        # Those that go to a split which the source lacks would have gone there anyway.
        mended = int((counts.sum(axis=0)[after[moved]] > 0).sum())
        mending = f" Mending that moved {plural(mended, 'example')}."
        notes.append(
            f"The source's split leaks: it spreads {plural(spread, 'identity')} over several "
            f"splits.{mending if mended else ''}"
        )
    if missing := [name for name, n in zip(SPLITS, counts.sum(axis=0), strict=True) if not n]:
        notes.append(f"The source has no {missing[0]} split; carved one out of train.")
    if not notes and (held := int((moved & (past.pins != NOWHERE).any(axis=1)).sum())):
        notes.append(
            f"Kept {plural(held, 'example')} where earlier versions put them, not where the "
            "source now does. To follow the source, build with --resplit."
        )
    return notes
