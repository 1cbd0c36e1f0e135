"""Building a version: index, split, write, publish."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol, TypeVar

from shardline.beam_jobs import sources
from shardline.beam_jobs.copies import search
from shardline.beam_jobs.corrections import applying, reading
from shardline.beam_jobs.corrections.applying import Corrected
from shardline.beam_jobs.execution import clusters
from shardline.beam_jobs.execution.executor import Executor
from shardline.beam_jobs.indexing import plausibility
from shardline.beam_jobs.indexing.index import Index
from shardline.beam_jobs.indexing.job import index_source
from shardline.beam_jobs.leaks import job as leaks
from shardline.beam_jobs.leaks import pictures
from shardline.beam_jobs.sources.interface import Contents
from shardline.beam_jobs.versions import compatibility, history, renames, workspace
from shardline.beam_jobs.versions.history import History
from shardline.beam_jobs.versions.workspace import Workspace
from shardline.beam_jobs.writing import draft
from shardline.beam_jobs.writing.draft import Draft
from shardline.beam_jobs.writing.job import write_shards
from shardline.beam_jobs.writing.publish import publish
from shardline.config.spec import Spec
from shardline.dataset import Dataset, previews
from shardline.errors import InputError
from shardline.fileformats.corrections import Correction
from shardline.progress import log
from shardline.runtime import ownership, storage

T = TypeVar("T")


class Stage(Protocol):
    """Runs one named part of a build, for a caller that shows them."""

    def __call__(self, name: str, work: Callable[[], T]) -> T: ...


class Built(NamedTuple):
    dataset: Dataset
    is_new: bool


def check(spec: Spec, out: str) -> None:
    """The checks that need no work done."""
    if source := sources.location(spec.data):
        ownership.check_outside(storage.absolute(out), source)
    clusters.check_reachable(spec, storage.absolute(out), source)


def build(spec: Spec, out: str, stage: Stage = lambda name, work: work()) -> Built:
    """Adds a version to the dataset at `out`, unless its newest already says the same."""
    check(spec, out)
    corrections = reading.read(spec.data.corrections)
    with workspace.claim(storage.absolute(out)) as space:
        past = history.read(space, spec)
        earlier = past.earlier.manifest if past.earlier else None
        source = sources.read(spec.data, spec.split, space.work, earlier, space)
        stamp = history.source_stamp(source.listing, spec, corrections.values())
        version = past.version_from(stamp) or _next_version(
            spec, source, corrections, past, space, stage
        )
        space.tidy()
        if version is not past.newest:
            previews.keep_only(version)
        space.note_source(version, spec.of_dataset()["data"])
        history.note(space, past, version, stamp)
    if version is past.newest:
        log.info("Nothing has changed since version %s.", version.manifest.version)
    return Built(version, is_new=version is not past.newest)


def _next_version(
    spec: Spec,
    source: Contents,
    corrections: Mapping[int, Correction],
    past: History,
    space: Workspace,
    stage: Stage,
) -> Dataset:
    with Executor(spec.runner, space.work) as executor:
        index = stage("index", lambda: _index(spec, source, past, space, executor))
        corrected = applying.apply(corrections, index, spec.data, space.scratch)
        renamed = _renamed(spec, corrected.index, past.earlier)
        planned = stage("split", lambda: _split(spec, index, corrected, past, space, executor))
        if unchanged := past.version_with(planned.fingerprint):
            return unchanged
        shards = stage("write", lambda: write_shards(planned, past, space, executor))
    return stage("publish", lambda: publish(planned, shards, past, renamed))


def _index(
    spec: Spec, source: Contents, past: History, space: Workspace, executor: Executor
) -> Index:
    as_in_source = spec.split.shares == "source"
    # Resized images get their previews when they are written.
    folder = None if spec.data.resize else previews.folder_of(space.root)
    index = index_source(
        spec, source, space, executor, past.earlier, keep_repeats=as_in_source, previews=folder
    )
    if index.scale.fault:
        raise InputError(index.scale.fault)
    compatibility.check_few_rejects(index.findings, index.examples, spec.data, space.root)
    plausibility.check(index, past.earlier, spec.data)
    return index


def _renamed(spec: Spec, index: Index, earlier: Dataset | None) -> dict[str, str]:
    """The classes that have been renamed. Raises if the data cannot follow the earlier version."""
    if not earlier:
        return {}
    renamed = renames.find(earlier, index)
    compatibility.check_same_kind(earlier, index, renamed)
    compatibility.check_same_reading(earlier, index.layout, spec.data)
    return renamed


def _split(
    spec: Spec,
    index: Index,
    corrected: Corrected,
    past: History,
    space: Workspace,
    executor: Executor,
) -> Draft:
    copies = search.find(index, space, executor, near=spec.split.copies == "near", every=False)
    run = pictures.on_workers(executor, space.work)
    index, placement = leaks.split(index, corrected, copies, past.earlier, spec.split, run)
    return draft.make(spec, index, placement, space.root, past.next_number)
