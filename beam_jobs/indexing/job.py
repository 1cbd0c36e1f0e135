"""Indexing a source: one Beam job lists it and checks its images, and the rows are validated."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shardline import tasks
from shardline.beam_jobs.copies import store
from shardline.beam_jobs.execution import results
from shardline.beam_jobs.execution.executor import Executor
from shardline.beam_jobs.execution.work_units import Sequel, Step
from shardline.beam_jobs.indexing import (
    classes,
    label_kinds,
    levels,
    listing,
    plausibility,
    probe,
    repeats,
    spools,
    table_rows,
    validation,
)
from shardline.beam_jobs.indexing.index import Index, read_column
from shardline.beam_jobs.indexing.references import Reference
from shardline.beam_jobs.sources.interface import Contents, Listing
from shardline.beam_jobs.versions.workspace import Workspace
from shardline.config.spec import MAX_EXAMPLES, Data, Spec
from shardline.dataset import Dataset
from shardline.errors import InputError
from shardline.fileformats import record_keys
from shardline.imaging.depth import Levels
from shardline.runtime import storage
from shardline.tasks import Task

_ROWS_PER_PART, _BYTES_PER_PART = 200_000, 16 << 20


def index_source(
    spec: Spec,
    contents: Contents,
    workspace: Workspace,
    executor: Executor,
    earlier: Dataset | None = None,
    *,
    keep_repeats: bool = False,
    keep_unmatched: bool = False,
    for_search: bool = True,
    previews: str | None = None,
) -> Index:
    """The classes keep the numbers, and table rows the keys, that they have in `earlier`.

    With `keep_repeats`, a file that the source lists in two splits gives a row for each. With
    `keep_unmatched`, an example in which the identity rule finds nothing is not rejected. Without
    `for_search`, no features are taken for the search for copies, whatever the spec says.
    `previews` is the folder for those of large JPEGs.
    """
    layout, source = contents
    rules = listing.Rules(spec.split.identity, spec.split.time, keep_unmatched)
    features_in = workspace.features if for_search and spec.split.copies == "near" else None
    keep = probe.Keep(features_in, previews)
    settled = levels.settled(spec.data, earlier)
    listed, facts = _list_and_check(source, rules, keep, settled, workspace, executor)
    scale = levels.choose(facts, settled)
    facts = _on_one_scale(listed, facts, keep, scale.levels, workspace, executor)
    if settled and not spec.data.levels:
        facts = levels.with_outliers_rejected(facts, settled)
    found = [*source.findings, *(f for path in listed for f in listing.findings_in(path))]
    listed = [path for path in listed if len(storage.read_table(path))]
    meant = f"{workspace.work}/meant"
    listed, source, unusable = label_kinds.as_meant(listed, contents, spec.data, meant)
    found += unusable
    task = _task_of(listed, spec.data, source)
    skeleton = earlier.manifest.skeleton if earlier else task.skeleton
    task = task.for_source(map(storage.read_table, listed), skeleton, source.mirrors)
    known = earlier.manifest.classes if earlier else ()
    labelled = f"{workspace.scratch}/labelled"
    listed, withheld = plausibility.without_withheld(listed, task, known, labelled)
    found += withheld
    numbered = classes.number(_class_counts(listed, task), source.classes, known, spec.data.rename)
    found += numbered.findings
    if not listed:
        return Index([], layout, source, task, {}, numbered.names, found, 0)

    ids = read_column(listed, "id")
    if len(ids) > MAX_EXAMPLES:
        raise InputError(f"A version holds up to {MAX_EXAMPLES:,} examples. Make several datasets.")
    shared_names = repeats.find(listed, ids, keep=keep_repeats)
    features = record_keys.columns_in(storage.read_table(listed[0]).schema)
    tables = map(storage.read_table, listed)
    if features:
        rows = table_rows.with_keys(pa.concat_tables(tables), earlier, task, numbered)
        tables = iter(rows.to_batches())
    parts, examples = list[str](), 0
    for span, rows in _in_parts(tables):
        rows, repeated = shared_names.resolve(rows, span)
        rows, faults = validation.validate(rows, facts, task, numbered, spec.data, raw=source.raw)
        found += [*repeated, *faults]
        if len(rows):
            parts.append(f"{workspace.scratch}/index/{len(parts)}.arrow")
            storage.write_table(parts[-1], rows, durable=False)
            examples += len(rows)
    return Index(parts, layout, source, task, features, numbered.names, found, examples, scale)


def _list_and_check(
    source: Listing,
    rules: listing.Rules,
    keep: probe.Keep,
    scale: Levels | None,
    workspace: Workspace,
    executor: Executor,
) -> tuple[list[str], pa.Table]:
    """The files of listed rows, and the facts of their images, sorted by key.

    Only images that the last build did not know are decoded.
    """
    work, known = workspace.work, workspace.recall("images", probe.FACTS)
    if keep.features and len(known):
        undescribed = ~known["for_search"].fill_null(True).to_numpy()
        known = known.filter(~(undescribed | store.is_lost(keep.features, known["features"])))
    known_keys = probe.store_keys(known, work)
    step = Step("Listing examples", workspace.listed if source.lasting else f"{work}/listing")
    spool = spools.prepared(source, workspace)
    plan_checks = functools.partial(probe.plan_checks, known_keys, keep, scale)
    listed, checked = executor.run_with_sequel(
        step,
        [functools.partial(listing.list_piece, r, spool, rules) for r in source.pickled],
        Sequel(Step("Checking images", f"{work}/checking"), plan_checks),
    )
    for unwanted in results.present(step.folder) - set(listed):
        storage.remove(unwanted)
    spools.tidy(source, workspace)
    listed = workspace.fetched(listed)
    if not checked and not len(known):
        return listed, known
    wanted = known.filter(pc.is_in(known["key"], pa.array(read_column(listed, "key", 0))))
    if not checked and len(wanted) == len(known):
        return listed, known
    facts = pa.concat_tables([wanted, *map(storage.read_table, checked)])
    workspace.remember("images", facts := facts.sort_by("key").combine_chunks())
    store.keep_only(workspace.features, facts["features"])
    return listed, facts


def _on_one_scale(
    listed: Sequence[str],
    facts: pa.Table,
    keep: probe.Keep,
    scale: Levels | None,
    workspace: Workspace,
    executor: Executor,
) -> pa.Table:
    """Checks once more the deep images whose own scale turned out not to be the dataset's."""
    if not (stale := levels.are_stale(facts, scale)).any():
        return facts
    known_keys = probe.store_keys(facts := facts.filter(~stale), workspace.work)
    rows = pa.concat_tables(storage.read_table(path).select(Reference._fields) for path in listed)
    units = list(probe.plan_checks(known_keys, keep, scale, rows))
    checked = executor.run(Step("Scaling images", f"{workspace.work}/scaling"), units)
    facts = pa.concat_tables([facts, *map(storage.read_table, checked)])
    workspace.remember("images", facts := facts.sort_by("key").combine_chunks())
    return facts


def _task_of(listed: Sequence[str], data: Data, source: Listing) -> Task:
    """Adds a note to the `source` if its labels would serve another task too."""
    found = listing.tasks_in(listed)
    for name, task in [(name, task) for name, task in found.items() if task.extends]:
        is_main = source.task == name
        if source.task == "auto":
            is_main = task.is_main_label(map(storage.read_table, listed))
            note = f"Some images also have {name}. To learn those, give --task {name}."
            source.notes = source.notes if is_main else [*source.notes, note]
        del found[str(task.extends) if is_main else name]
    if len(found) > 1:
        kinds = " and ".join(sorted(found))
        raise InputError(f"{data.source} mixes examples for {kinds}. Exclude one kind.")
    for task in found.values():
        if data.task not in ("auto", task.name, task.name_for_tables):
            raise InputError(
                f"{data.source} has labels for {task.name}, and none were found for {data.task}. "
                "Remove --task, or say where those labels are with --format."
            )
    return next(iter(found.values()), tasks.ALL[0])


def _class_counts(listed: Sequence[str], task: Task) -> Counter[str]:
    counts = Counter[str]()
    for rows in map(storage.read_table, listed):
        tally = pc.value_counts(task.class_names(rows)[1].drop_null()).to_pylist()
        counts.update({one["values"]: one["counts"] for one in tally})
    return counts


def _in_parts(tables: Iterator[pa.Table]) -> Iterator[tuple[slice, pa.Table]]:
    """Small tables joined into large ones, each with the rows of the whole that it holds."""
    start = 0
    while True:
        pending, count, size = [], 0, 0
        for table in tables:
            pending.append(pa.table(table).replace_schema_metadata())
            count, size = count + len(table), size + table.nbytes
            if count >= _ROWS_PER_PART or size >= _BYTES_PER_PART:
                break
        if not pending:
            return
        yield slice(start, start := start + count), pa.concat_tables(pending).combine_chunks()
