"""The list job: a piece of a source becomes rows of labels and references, without any pixels."""

import json
import pickle
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardline.beam_jobs.indexing import identity, probe
from shardline.beam_jobs.indexing.references import Spool
from shardline.beam_jobs.sources.base import TRAINVAL, Example, LabelError
from shardline.beam_jobs.sources.text import fold
from shardline.config.spec import SPLITS
from shardline.fileformats import records, rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime import hashing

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
        "label_name": pa.string(),
        "class_names": pa.list_(pa.string()),
        "corners": pa.list_(pa.float64()),  # xmin, ymin, xmax, ymax of each box, as given
        "crowd": pa.list_(pa.bool_()),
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
_BATCH = 20_000


class Rules(NamedTuple):
    identity: str | None
    time: str | None
    keep_unmatched: bool
    """Whether an example in which they find nothing is kept, as an identity of its own."""


def list_piece(reader: bytes, spool_folder: str, rules: Rules) -> pa.Table:
    """The rows of one pickled reader. Its findings travel in the table's metadata."""
    spool = Spool(f"{spool_folder}/{hashing.of_bytes(reader):016x}")
    examples: list[Example] = []
    found: list[Finding] = []
    tables = []

    def add(columns: dict[str, Any]) -> None:
        tables.append(_rows(columns, rules, found))

    for item in pickle.loads(reader)(spool):
        if isinstance(item, Finding):
            found.append(item)
        elif not isinstance(item, Example):
            add(dict(zip(item.column_names, item.columns, strict=True)))
        else:
            examples.append(item)
            if len(examples) == _BATCH:
                add(_columns(examples))
                examples = []
    if examples:
        add(_columns(examples))
    spool.flush()
    table = pa.concat_tables(tables) if tables else SCHEMA.empty_table()
    return table.replace_schema_metadata({"findings": json.dumps(found)})


def findings_of(table: pa.Table) -> Iterable[Finding]:
    return (Finding(*row) for row in json.loads(table.schema.metadata[b"findings"]))


def _columns(examples: list[Example]) -> dict[str, Any]:
    def each(name: str) -> list[Any]:
        return [getattr(example, name) for example in examples]

    def of_boxes(part: Any) -> list[Any]:
        return [None if boxes is None else part(boxes) for boxes in each("boxes")]

    plain = ("name", "anonymous", "relative", "origin", "metadata", "split", "columns")
    declared = [size or (None, None) for size in each("declared")]
    references = zip(*each("image"), strict=True)
    return {
        **{name: each(name) for name in plain},
        **dict(zip(("path", "start", "length", "key", "shape"), references, strict=True)),
        **dict(
            zip(("declared_width", "declared_height"), zip(*declared, strict=True), strict=True)
        ),
        "identity": [
            e.identity or (None if e.anonymous else identity.from_name(e.name)) for e in examples
        ],
        "label_name": each("label"),
        "class_names": of_boxes(lambda boxes: [box.label for box in boxes]),
        "corners": of_boxes(lambda boxes: [value for box in boxes for value in box[1:5]]),
        "crowd": of_boxes(lambda boxes: [box.crowd for box in boxes]),
    }


def _rows(columns: dict[str, Any], rules: Rules, found: list[Finding]) -> pa.Table:
    names = _values(columns["name"])
    faults: dict[int, Finding] = {}
    if rules.identity == "file":
        columns.pop("identity", None)
    elif "identity" in columns and "kind" not in columns:  # Generated scenes have one spelling.
        columns["identity"] = [name and fold(str(name)) for name in _values(columns["identity"])]
    for column, rule, apply in (
        ("identity", rules.identity != "file" and rules.identity, identity.from_rule),
        ("time", rules.time, identity.time_from_rule),
    ):
        if rule:
            further = _values(columns.get("columns", [None] * len(names)))
            columns[column] = values = [None] * len(names)
            for i, name in enumerate(names):
                try:
                    values[i] = apply(rule, name, further[i])  # type: ignore[call-overload]
                except LabelError as error:
                    if rules.keep_unmatched:
                        found.append(rejects.repaired(name, f"no {column}", str(error)))
                    else:
                        faults[i] = rejects.rejected(name, f"no {column}", str(error))
    for i, label in enumerate(_values(columns.get("label_name", ()))):
        if label is not None and not label.strip():
            faults[i] = rejects.rejected(names[i], "no class", "Its label is empty. Fill it in.")
    for i, labels in enumerate(columns["class_names"] if "path" in columns else ()):
        if not all(map(str.strip, labels or ())):
            faults[i] = rejects.rejected(names[i], "no class", "A box has no class. Give it one.")

    numbers = {name: i for i, name in enumerate(SOURCE_SPLITS)} | {TRAINVAL: 0, None: -1}
    if "split" in columns:
        columns["source_split"] = [numbers[split] for split in _values(columns["split"])]
    columns["id"] = (hashing.of_texts(names) >> np.uint64(1)).astype(np.int64)
    fields = [*SCHEMA, *(field for field in probe.FACTS if field.name in columns.keys() - {"key"})]
    table = pa.table(
        {field.name: _typed(columns.get(field.name), field.type, len(names)) for field in fields}
        | {name: column for name, column in columns.items() if name.startswith(records.FEATURE)}
    )
    found += faults.values()
    return table.filter(~np.isin(np.arange(len(names)), list(faults))) if faults else table


def _values(column: Any) -> list[Any]:
    return column.to_pylist() if isinstance(column, pa.ChunkedArray) else column


def _typed(column: Any, kind: pa.DataType, length: int) -> pa.Array:
    if column is None:
        return pa.nulls(length, kind)
    return column.cast(kind) if isinstance(column, pa.ChunkedArray) else pa.array(column, kind)
