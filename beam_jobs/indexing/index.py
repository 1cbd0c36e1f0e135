"""Indexing: a source becomes a small checked row for each example.

The rows stay on disk in parts. The driver holds one part, or a few narrow columns of all.
"""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.beam_jobs.execution.executor import Runner
from shardline.beam_jobs.indexing import classes, listing, probe, table_rows, validation
from shardline.beam_jobs.indexing.references import Reference
from shardline.beam_jobs.sources.base import Listing, chunks
from shardline.beam_jobs.versions.workspace import Workspace
from shardline.config.spec import MAX_EXAMPLES, Spec
from shardline.dataset import Dataset
from shardline.dataset.manifest import Task
from shardline.errors import InputError
from shardline.fileformats import records
from shardline.fileformats import rejects as findings
from shardline.fileformats.rejects import Finding
from shardline.runtime import hashing, storage
from shardline.splitting import groups

_ROWS_PER_PART = 200_000
_IMAGES_PER_PROBE = 20_000
_BYTES_PER_PROBE = 64 << 20


@dataclass
class Index:
    parts: list[str]
    source_format: str
    listing: Listing
    task: Task
    classes: list[str]
    findings: list[Finding]
    examples: int

    def tables(self) -> Iterator[tuple[slice, pa.Table]]:
        """Each part, with the rows of the whole that it holds."""
        start = 0
        for path in self.parts:
            table = storage.read_table(path)
            yield slice(start, start + len(table)), table
            start += len(table)

    def column(self, name: str) -> np.ndarray:
        return _column(self.parts, name)

    def is_identified(self) -> bool:
        """Whether the spec or the source says, of most examples, who or what they show."""
        return bool(self.column("identified").mean() > 0.5)

    def take(self, rows: np.ndarray, columns: Sequence[str] | None = None) -> pa.Table:
        """The given rows, in the order given."""
        order = np.argsort(rows, kind="stable")
        pieces = []
        for span, table in self.tables():
            first, last = np.searchsorted(rows[order], [span.start, span.stop])
            chosen = table.select(columns) if columns else table
            pieces.append(chosen.take(rows[order[first:last]] - span.start))
        return pa.concat_tables(pieces).take(np.argsort(order))

    def labels(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each part, the row and class of every label or box."""
        for span, table in self.tables():
            owner, label = validation.labels_of(table)
            yield owner + span.start, label


def index_source(
    spec: Spec,
    listed_source: tuple[str, Listing],
    workspace: Workspace,
    runner: Runner,
    earlier: Dataset | None = None,
    *,
    keep_repeats: bool = False,
    keep_unmatched: bool = False,
) -> Index:
    """Lists, probes and checks every example of the source.

    With `keep_repeats`, a file that the source lists in two splits gives a row for each. With
    `keep_unmatched`, an example in which the identity rule finds nothing is not rejected.
    """
    source_format, source = listed_source
    rules = listing.Rules(spec.split.identity, spec.split.time, keep_unmatched)
    spool = f"{workspace.work}/spool"
    units = [functools.partial(listing.list_piece, one, spool, rules) for one in source.pickled]
    listed = runner.run(
        "Listing examples", units, kept_in=workspace.listed if source.lasting else None
    )

    found, counts, tasks, filled = list(source.findings), Counter[str](), set[Task](), []
    for path in listed:
        table = storage.read_table(path)
        found += listing.findings_of(table)
        tasks |= _tasks(table)
        for names in (table["label_name"], pc.list_flatten(table["class_names"])):
            counts.update(
                {c["values"]: c["counts"] for c in pc.value_counts(names.drop_null()).to_pylist()}
            )
        filled += [path] * bool(len(table))
    if len(tasks) > 1:
        raise InputError(
            f"{spec.data.source} mixes examples for {' and '.join(sorted(tasks))}. "
            "Exclude one kind."
        )
    task = tasks.pop() if tasks else "classification"
    known = earlier.manifest.classes if earlier else ()
    numbered = classes.number(counts, source.classes, known, spec.data.rename)
    found += numbered.findings
    index = Index([], source_format, source, task, numbered.names, found, 0)
    if not filled:
        return index

    ids = _column(filled, "id")
    if len(ids) > MAX_EXAMPLES:
        raise InputError(f"A version holds up to {MAX_EXAMPLES:,} examples. Make several datasets.")
    repeated, renamed = _repeats(filled, ids, keep_repeats)
    facts = _probe(filled, workspace, runner)
    parts = _regrouped(filled)
    if task == "table":
        parts = _keyed_rows(filled, earlier)
    for span, table in parts:
        table = validation.told_apart(table, ids[span], renamed[span])
        for name in table["name"].filter(repeated[span]).to_pylist():
            reason = "The source lists it more than once; kept it once, in its first split."
            found.append(findings.repaired(name, "listed twice", reason))
        table = table.filter(~repeated[span]) if repeated[span].any() else table
        table = validation.settle(
            table, facts, task, numbered.numbers, spec.data, source.raw, found
        )
        if len(table):
            index.parts.append(f"{workspace.work}/index/{len(index.parts)}.arrow")
            storage.write_table(index.parts[-1], table, durable=False)
            index.examples += len(table)
    return index


def _column(paths: Sequence[str], name: str, default: int | None = None) -> np.ndarray:
    def of(path: str) -> np.ndarray:
        column = storage.read_table(path)[name]
        column = column if default is None else column.fill_null(default)
        return np.array(column.to_numpy())  # A copy, so that the file is unmapped again.

    return np.concatenate([of(path) for path in paths])


def _tasks(table: pa.Table) -> set[Task]:
    if any(name.startswith(records.FEATURE) for name in table.column_names):
        return {"table"}
    markers: dict[Task, str] = {"objects": "corners", "classification": "label_name"}
    return {task for task, name in markers.items() if table[name].null_count < len(table)}


def _regrouped(paths: Sequence[str]) -> Iterator[tuple[slice, pa.Table]]:
    start, pending = 0, []
    for path in paths:
        pending.append(storage.read_table(path))
        count = sum(map(len, pending))
        if count >= _ROWS_PER_PART or path == paths[-1]:
            table = pa.concat_tables(pending).replace_schema_metadata().combine_chunks()
            yield slice(start, start + count), table
            start, pending = start + count, []


def _keyed_rows(paths: Sequence[str], earlier: Dataset | None) -> Iterator[tuple[slice, pa.Table]]:
    rows = table_rows.with_keys(pa.concat_tables(map(storage.read_table, paths)), earlier)
    for start in range(0, len(rows), _ROWS_PER_PART):
        part = rows.slice(start, _ROWS_PER_PART).replace_schema_metadata().combine_chunks()
        yield slice(start, start + len(part)), part


def _repeats(paths: Sequence[str], ids: np.ndarray, keep: bool) -> tuple[np.ndarray, np.ndarray]:
    """Gives rows that share a name their own `ids`, in place.

    Returns which rows only repeat another, and which are other images under a name already taken.
    """
    repeated, renamed = np.zeros((2, len(ids)), bool)
    ordered = np.sort(ids)
    if not len(shared := ordered[1:][ordered[1:] == ordered[:-1]]):
        return repeated, renamed
    rows = np.flatnonzero(np.isin(ids, shared))
    rows = rows[np.lexsort((rows, _column(paths, "source_split", -1)[rows], ids[rows]))]
    name = groups.number(ids[rows])[1]
    first = np.searchsorted(name, name)
    occurrence, keys = np.arange(len(rows)) - first, _column(paths, "key", 0)[rows]
    repeated[rows] = (occurrence > 0) & (keys == keys[first]) & (not keep)
    renamed[rows] = np.isin(name, name[keys != keys[first]])
    fresh = (hashing.mix(occurrence, ids[rows].astype(np.uint64)) >> np.uint64(1)).astype(np.int64)
    ids[rows] = np.where(occurrence > 0, fresh, ids[rows])
    return repeated, renamed


def _probe(paths: Sequence[str], workspace: Workspace, runner: Runner) -> pa.Table:
    """The facts of every referenced image, sorted by key. Only unknown images are decoded."""
    if not storage.read_table(paths[0])["key"][0].is_valid:
        return probe.FACTS.empty_table()
    known = workspace.recall("images", probe.FACTS)
    keys = _column(paths, "key")
    still_there = np.isin(known["key"].to_numpy(), keys)
    unknown = np.zeros(len(keys), bool)
    unknown[np.unique(keys, return_index=True)[1]] = True
    unknown &= ~np.isin(keys, known["key"].to_numpy())
    if still_there.all() and not unknown.any():
        return known
    units = []
    for span, table in _regrouped(paths):
        wanted = table.select(Reference._fields).filter(unknown[span])
        typical = max(1, int(pc.mean(wanted["length"]).as_py() or 1))
        most = min(_IMAGES_PER_PROBE, max(1, _BYTES_PER_PROBE // typical))
        for rows in chunks(range(len(wanted)), most):
            units.append(functools.partial(probe.probe_images, wanted.take(np.array(rows))))
    fresh = map(storage.read_table, runner.run("Checking images", units))
    facts = pa.concat_tables([known.filter(still_there), *fresh]).sort_by("key").combine_chunks()
    workspace.remember("images", facts)
    return facts
