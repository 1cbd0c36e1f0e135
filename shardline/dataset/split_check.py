"""Whether a dataset's split is clean, and what was checked, for readers of its scores."""

from typing import Literal, NamedTuple

from shardline.dataset import Dataset, resemblance
from shardline.errors import plural
from shardline.matching.features import SMALLEST_SIDE
from shardline.splitting import exports


class SplitCheck(NamedTuple):
    state: Literal["clean", "unsure", "leaks"]
    sentence: str


def of(dataset: Dataset) -> SplitCheck:
    manifest, copies = dataset.manifest, _copies_sought(dataset)
    if leaked := manifest.leaked_examples:
        return SplitCheck(
            "leaks",
            f"The split leaks, so scores are too good: it is the source's own, which has "
            f"{plural(leaked, 'example')} tied to another split by identity or as {copies}. "
            "Build without --split source to mend it.",
        )
    if _knows_subjects(dataset):
        return SplitCheck(
            "clean",
            f"The split is clean: no identity (person, scene or video) is in two splits, nor are "
            f"any {copies}.",
        )
    return SplitCheck(
        "unsure",
        f"The split is clean as far as can be checked: no {copies} are in two splits, but nothing "
        "says which examples are of one person, scene or video. If some are, set --identity.",
    )


def _knows_subjects(dataset: Dataset) -> bool:
    if not dataset.manifest.identified:
        return False
    return not exports.tie_most([dataset.read_index(exports.COLUMNS)], len(dataset))


def _copies_sought(dataset: Dataset) -> str:
    manifest = dataset.manifest
    if not manifest.images:
        return "copies of a row"
    if not resemblance.is_searched(dataset):
        return "identical images"
    # Release 0.2.0, which recorded no layout, could not see through edits.
    if not manifest.layout or min(manifest.images.height, manifest.images.width) < SMALLEST_SIDE:
        return "identical or re-encoded images"
    return "identical images, edited copies or overlapping views"
