"""The reasons for which a build refuses to go on."""

from collections.abc import Sequence
from typing import Any

from shardline.beam_jobs.indexing.index import Index
from shardline.beam_jobs.sources.interface import Layout
from shardline.beam_jobs.versions import workspace
from shardline.config.spec import Data, Split, Table
from shardline.dataset import Dataset
from shardline.errors import InputError, plural
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime import storage
from shardline.text import class_key

# Changing one of these would move identities between splits.
_BINDING = ("identity", "shares", "seed", "folds", "time", "stratify", "copies")
# These say how to read a source.
_CHOICES = ("format", "class_from", "table")


def check_same_rules(earlier: Dataset, settings: Split) -> None:
    before, now = Split.model_validate(earlier.manifest.spec["split"]), settings
    for name in _BINDING:
        if getattr(before, name) != getattr(now, name):
            raise InputError(
                f"{earlier.path} was split with {name} = {getattr(before, name)!r}, and this build "
                f"has {getattr(now, name)!r}. That could move examples that models have trained on "
                "into test. Keep the setting, choose another output folder, or add --resplit to "
                "assign everything afresh."
            )


def check_same_kind(earlier: Dataset, index: Index, renamed: dict[str, str]) -> None:
    known = earlier.manifest.classes
    declared = set(map(class_key, index.listing.classes)) & set(map(class_key, known))
    related = (
        declared or renamed or any((labels < len(known)).any() for _, labels in index.labels())
    )
    if earlier.manifest.task != index.task_name or not related:
        raise InputError(
            f"{earlier.path} holds another kind of data: {earlier.manifest.task} with the classes "
            f"{', '.join(known[:5])}. Choose another output folder, or add --resplit "
            "to start afresh."
        )


def check_same_reading(earlier: Dataset, layout: Layout[Any], data: Data) -> None:
    """A source may be read in another way only if an option says so."""
    manifest = earlier.manifest
    told = Data.model_validate(manifest.spec["data"])
    choices = ((getattr(told, name), getattr(data, name)) for name in _CHOICES)
    if data.trust or any(a != b and b not in ("auto", None, Table()) for a, b in choices):
        return
    before = {
        "the format": manifest.source_format,
        **(manifest.layout.meanings if manifest.layout else {}),
    }
    for what, now in {"the format": layout.format, **layout.meanings()}.items():
        if None not in (now, before.get(what)) and now != before[what]:
            raise InputError(
                f"{data.source} would be read in another way than for {earlier.path}: {what} was "
                f"{before[what]}, and is now {now}. Check what changed in the source. If this is "
                "right, add --trust."
            )


def check_few_rejects(found: Sequence[Finding], accepted: int, data: Data, out: str) -> None:
    rejected = [finding for finding in found if finding.action == "rejected"]
    total = accepted + len(rejected)
    if accepted and len(rejected) <= data.max_rejected * total:
        return
    if not rejected:
        raise InputError(f"{data.source} has no examples. Check the source and `exclude`.")
    storage.write(report := f"{out}/{workspace.FAILED_REJECTS}", rejects.as_csv(found))
    raise InputError(
        f"Rejected {len(rejected):,} of {plural(total, 'example')}, over the limit of "
        f"{data.max_rejected:.0%}, so nothing was published. {rejects.samples(found)}\n"
        f"{report} lists them all. Fix them{', or raise --max-rejected' if accepted else ''}."
    )
