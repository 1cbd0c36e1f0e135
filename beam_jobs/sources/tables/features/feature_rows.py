"""Tables of plain numeric and categorical features with a label column."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.beam_jobs.sources.discovery.names import plain
from shardline.beam_jobs.sources.discovery.splits import split_in_cell, split_of_file
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import (
    LabelError,
    Layout,
    Listing,
    Meanings,
    already_read,
    chunks,
)
from shardline.beam_jobs.sources.parsing import label_text
from shardline.beam_jobs.sources.tables import cells, columns, label_columns, numbers
from shardline.beam_jobs.sources.tables.features.feature_columns import FeatureColumns, guess
from shardline.beam_jobs.sources.tables.files.dialect import Dialect
from shardline.beam_jobs.sources.tables.files.table_file import TableFile, Tables
from shardline.errors import InputError
from shardline.fileformats import record_keys, rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime import hashing
from shardline.text import fold

Marks = dict[str, str | None]

_ROWS_PER_READER = 50_000
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class FeatureTables(Layout[Tables]):
    columns: FeatureColumns
    decimal_marks: dict[str, Marks]
    dialects: dict[str, Dialect | None]

    def meanings(self) -> Meanings:
        has_header = all(not dialect or dialect.header for dialect in self.dialects.values())
        label = self.columns.label
        return {"the column of classes": plain(label) if label and has_header else None}


def detect(tree: Tree, tables: Tables, withheld: str | None) -> FeatureTables:
    if not any(table.lines for table in tables.used):
        raise InputError(f"{tables.used[0].name} has no rows that can be read. Check the file.")
    # The columns have the names and the order of the training table, and all rows have a say.
    first = min(tables.used, key=lambda t: (split_of_file(t.name) != "train", -len(t.lines)))
    for table in tables.used:
        table.columns = {c: table.columns[columns.require(table, c)] for c in first.columns}
    every = sorted(tables.used, key=lambda table: table is not first)
    joined = {c: cells.joined([table.columns[c] for table in every]) for c in first.columns}
    lines = [line for table in every for line in table.lines]
    roles = guess(tree, TableFile(first.name, joined, lines, classes=first.classes), withheld)
    marks = {table.name: columns.decimal_marks(tree, table, roles.numeric) for table in every}
    dialects = {table.name: table.dialect for table in every}
    return FeatureTables(list(marks), tables, roles, marks, dialects, rows=len(lines))


def list_examples(tree: Tree, layout: FeatureTables) -> Listing:
    parts, found = [], list(layout.content.findings)
    for table in layout.content.used:
        part, faults = _rows(tree, table, layout.columns, layout.decimal_marks[table.name])
        parts.append(part)
        found += faults
    rows = pa.concat_tables(parts)
    # `take` copies; a slice would be pickled with the whole table behind it.
    pieces = map(rows.take, chunks(np.arange(len(rows)), _ROWS_PER_READER))
    readers = [reader for piece in pieces for reader in already_read([piece])]
    first, roles = layout.content.used[0], layout.columns
    several = roles.label_columns
    classes = several.declared if several else first.classes.get(roles.label or "", ())
    title = first.title(roles.label)
    return Listing(readers, classes, findings=found, notes=roles.notes, label_column=title)


def _rows(
    tree: Tree, table: TableFile, roles: FeatureColumns, marks: Marks
) -> tuple[pa.Table, list[Finding]]:
    """The rows that can be read, and the faults of the others."""
    features, faults = features_of(table, roles.features, marks)
    names = [f"{table.name}:{line}" for line in table.lines]
    splits = [split_of_file(table.name)] * len(names)
    for row, cell in enumerate(cells.values(table.columns[roles.split]) if roles.split else ()):
        try:
            splits[row] = split_in_cell(cell) or splits[row]
        except LabelError as error:
            faults.setdefault(row, str(error))
    listed = {record_keys.FEATURE + name: column for name, column in features.items()} | {
        "name": pa.array(names, pa.string()),
        "split": pa.array(splits, pa.string()),
        "anonymous": pa.repeat(True, len(names)),
    }
    if roles.label_columns:
        labels, is_empty, unread = label_columns.read(tree, table, roles.label_columns)
        listed |= labels | {"label_name": pc.if_else(is_empty, "", pa.scalar(None, pa.string()))}
        faults |= unread
    elif roles.label:
        listed["label_name"] = cells.mapped(_text, table.columns[roles.label])
    if roles.id:
        ids = hashing.of_texts(map(label_text, cells.values(table.columns[roles.id])))
        listed["row_id"] = pa.array(hashing.mix(ids, hashing.of_text(plain(roles.id))))
    if roles.named:
        said = [cells.mapped(label_text, table.columns[c]) for c in roles.named.values()]
        listed["columns"] = pa.StructArray.from_arrays(said, list(roles.named))
    found = [rejects.rejected(names[row], "unreadable row", why) for row, why in faults.items()]
    return pa.table(listed).filter(~np.isin(np.arange(len(names)), list(faults))), found


def features_of(
    table: TableFile, names: Iterable[str], marks: Marks
) -> tuple[dict[str, pa.Array], dict[int, str]]:
    """The columns as they are stored, and the rows with a fault. Those in `marks` are numbers."""
    features, faults = {}, {}
    for name in names:
        if name not in marks:
            features[name] = cells.mapped(lambda cell: fold(_text(cell)), table.columns[name])
            continue
        values, others = columns.amounts(table, name, marks[name])
        features[name] = pa.array(values).cast(pa.float32(), safe=False)
        too_large = np.flatnonzero(np.abs(values) > _FLOAT32_MAX).tolist()
        for row, value in (others | {row: values[row] for row in too_large}).items():
            fault = f'"{name}" is "{value}", not a number that can be stored.'
            faults[row] = f"{fault} Fix the cell or empty it."
    return features, faults


def _text(cell: Any) -> str:
    return "" if numbers.is_missing(cell) and cell != "-" else label_text(cell)
