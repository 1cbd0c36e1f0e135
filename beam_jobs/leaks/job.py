"""Splitting an index, by all that its names, its pixels and the earlier versions say."""

from dataclasses import replace

from shardline.beam_jobs.copies.search import Copies
from shardline.beam_jobs.corrections.applying import Corrected
from shardline.beam_jobs.indexing import folder_identities
from shardline.beam_jobs.indexing.index import Index
from shardline.beam_jobs.leaks import conflicts, returning
from shardline.beam_jobs.leaks.messages import EmptySplitError
from shardline.beam_jobs.versions import ledger
from shardline.beam_jobs.writing import assign_splits
from shardline.beam_jobs.writing.placement import Placement
from shardline.config.spec import Split
from shardline.dataset import Dataset
from shardline.dataset.resemblance import Run


def split(
    index: Index,
    corrected: Corrected,
    copies: Copies,
    earlier: Dataset | None,
    settings: Split,
    run: Run,
) -> tuple[Index, Placement]:
    """The corrected index with the identities that its folders give, and the split of each row.

    `run` is for decoding the images that must be compared once more.
    """
    placed, returned = ledger.read(earlier), None
    if earlier and settings.copies == "near" and not (index.features or index.listing.render):
        returned = returning.pins(index, earlier, placed, ledger.by_content(placed, index), run)

    def place(rows: Index, *notes: str) -> Placement:
        past = ledger.past(earlier, placed, rows, returned)
        placement = corrected.without_dropped(
            assign_splits.place(rows, copies, past, settings, run)
        )
        conflicting = conflicts.notes(corrected.index, copies, corrected.dropped)
        return replace(placement, notes=[*notes, *placement.notes, *conflicting])

    if settings.identity or not (guess := folder_identities.guess(index)):
        return corrected.index, place(index)
    named = guess.applied_to(index)
    try:
        placement = place(named, guess.note)
    except EmptySplitError:
        if earlier and _fills_every_split(named, copies, settings, run):
            raise
        return corrected.index, place(index, guess.note_if_too_few)
    return named if corrected.index is index else guess.applied_to(corrected.index), placement


def _fills_every_split(index: Index, copies: Copies, settings: Split, run: Run) -> bool:
    """Whether a first build would."""
    try:
        assign_splits.place(index, copies, ledger.Past.none(index), settings, run)
    except EmptySplitError:
        return False
    return True
