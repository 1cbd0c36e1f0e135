"""Listing: a piece of a source becomes rows of labels and references, without any pixels."""

import itertools
import json
import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline import tasks
from shardline.beam_jobs.indexing import identity, probe
from shardline.beam_jobs.indexing.references import Reference, Spool
from shardline.beam_jobs.sources.discovery.splits import TRAINVAL
from shardline.beam_jobs.sources.interface import Example, LabelError
from shardline.config.spec import SPLITS
from shardline.fileformats import record_keys, rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime import hashing, storage
from shardline.tasks import Task
from shardline.text import fold

# What `source_split` counts along. Folds come only from a dataset of ours.
SOURCE_SPLITS = (*SPLITS, *(f"fold{number}" for number in range(20)))
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "name": pa.string(),
        "identity": pa.string(),
        "anonymous": pa.bool_(),
        "source_split": pa.int8(),
        "time": pa.float64(),
        "row_id": pa.uint64(),  # a hash of a table row's cell in its id column
        **{field.name: field.type for task in tasks.ALL for field in task.listed},
        "relative": pa.bool_(),
        "declared_width": pa.float64(),
        "declared_height": pa.float64(),
        "origin": pa.string(),
        "metadata": pa.string(),
        "path": pa.string(),
        "start": pa.int64(),
        "length": pa.int64(),
        "key": pa.uint64(),
        "shape": pa.list_(pa.int32()),
    }
)
_SPLIT_NUMBERS = {name: i for i, name in enumerate(SOURCE_SPLITS)} | {TRAINVAL: 0, None: -1}
_BATCH = 20_000


class Rules(NamedTuple):
    identity: str | None
    time: str | None
    keep_unmatched: bool
    """Whether an example in which they find nothing is kept, as an identity of its own."""


def list_piece(reader: bytes, spool_folder: str, rules: Rules) -> pa.Table:
    """The rows of one pickled reader. Its findings travel in the table's metadata."""
    spool = Spool(f"{spool_folder}/{hashing.of_bytes(reader):016x}")
    items, tables, found = iter(pickle.loads(reader)(spool)), [], list[Finding]()
    while batch := list(itertools.islice(items, _BATCH)):
        found += (item for item in batch if isinstance(item, Finding))
        examples = [item for item in batch if isinstance(item, Example)]
        given = (item for item in batch if isinstance(item, pa.Table))
        pieces = [dict(zip(table.column_names, table.columns, strict=True)) for table in given]
        for columns in [*pieces, _columns(examples)] if examples else pieces:
            rows, faults = _rows(columns, rules)
            tables.append(rows)
            found += faults
    spool.flush()
    table = pa.concat_tables(tables) if tables else SCHEMA.empty_table()
    return table.replace_schema_metadata({"findings": json.dumps(found)})


def tasks_in(listed: Sequence[str]) -> dict[str, Task]:
    """By name, the tasks for which these files of listed rows have any label."""
    return {
        task.name: task
        for rows in map(storage.read_table, listed)
        for task in tasks.ALL
        if rows[task.listed.names[0]].null_count < len(rows)
    }


def findings_in(path: str) -> list[Finding]:
    metadata = storage.read_table(path).schema.metadata
    return [Finding(*row) for row in json.loads(metadata[b"findings"])]


def _columns(examples: list[Example]) -> dict[str, Any]:
    def each(name: str) -> list[Any]:
        return [getattr(example, name) for example in examples]

    plain = ("name", "anonymous", "relative", "origin", "metadata", "split", "columns")
    columns: dict[str, Any] = {name: each(name) for name in plain}
    columns |= zip(Reference._fields, zip(*each("image"), strict=True), strict=True)
    sizes = [size or (None, None) for size in each("declared")]
    columns["declared_width"], columns["declared_height"] = zip(*sizes, strict=True)
    columns["identity"] = [
        one.identity or (None if one.anonymous else identity.from_name(one.name))
        for one in examples
    ]
    for task in tasks.ALL:
        columns |= task.to_listed(each(task.field))
    return columns


def _rows(given: dict[str, Any], rules: Rules) -> tuple[pa.Table, list[Finding]]:
    """Columns as a source gives them to rows of `SCHEMA`, without those that are rejected."""
    names, columns, faults = _values(given["name"]), dict(given), dict[int, Finding]()
    columns["id"] = (hashing.of_texts(names) >> np.uint64(1)).astype(np.int64)
    if "split" in given:
        columns["source_split"] = [_SPLIT_NUMBERS[split] for split in _values(given["split"])]
    if rules.identity == "file":
        columns["identity"] = identity.of_files(names)
    elif rules.identity:
        columns["identity"], faults = _by_rule(
            "identity", rules.identity, identity.from_rule, given
        )
    elif "identity" in given and "kind" not in given:  # Generated scenes have one spelling.
        columns["identity"] = [name and fold(str(name)) for name in _values(given["identity"])]
    if rules.time:
        columns["time"], undated = _by_rule("time", rules.time, identity.time_from_rule, given)
        faults |= undated
    kept = [one._replace(action="repaired") for one in faults.values() if rules.keep_unmatched]

    fields = [*SCHEMA, *(field for field in probe.FACTS if field.name in given.keys() - {"key"})]
    rows = pa.table(
        {field.name: _typed(columns.get(field.name), field.type, len(names)) for field in fields}
        | {name: column for name, column in given.items() if name.startswith(record_keys.FEATURE)}
    )
    faults = ({} if rules.keep_unmatched else faults) | _without_a_class(rows)
    if faults:
        rows = rows.filter(~np.isin(np.arange(len(names)), list(faults)))
    return rows, [*kept, *faults.values()]


def _by_rule(
    what: str, rule: str, apply: Callable[[str, str, Any], object], given: dict[str, Any]
) -> tuple[list[object], dict[int, Finding]]:
    """What the rule finds in each example, and by row the examples in which it finds nothing."""
    names, faults = _values(given["name"]), {}
    further = _values(given.get("columns", [None] * len(names)))
    values: list[object] = [None] * len(names)
    for i, name in enumerate(names):
        try:
            values[i] = apply(rule, name, further[i])
        except LabelError as error:
            faults[i] = rejects.rejected(name, f"no {what}", str(error))
    return values, faults


def _without_a_class(rows: pa.Table) -> dict[int, Finding]:
    """An example with no class at all is unlabelled. One that lacks only some is at fault."""
    faults = {}
    for owner, classes in (task.class_names(rows) for task in tasks.ALL):
        is_empty = pc.equal(pc.utf8_trim_whitespace(classes), "").fill_null(False).to_numpy()
        empty = owner[is_empty]
        for row, has_others in zip(empty.tolist(), np.isin(empty, owner[~is_empty]), strict=True):
            name, reason = rows["name"][row].as_py(), "A label's class is empty. Fill it in."
            faults[row] = (
                rejects.rejected(name, "no class", reason)
                if has_others
                else rejects.unlabelled(name, "It has no class.")
            )
    return faults


def _values(column: Any) -> list[Any]:
    return column.to_pylist() if isinstance(column, pa.ChunkedArray) else column


def _typed(column: Any, kind: pa.DataType, length: int) -> pa.Array:
    if column is None:
        return pa.nulls(length, kind)
    return column.cast(kind) if isinstance(column, pa.ChunkedArray) else pa.array(column, kind)
