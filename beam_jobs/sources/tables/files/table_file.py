"""Table files as columns: CSV and TSV as people save them, workbooks, JSON Lines and Parquet."""

import csv
import io
import json
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardline.beam_jobs.sources.discovery.names import plain, suffix
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.tables import cells
from shardline.beam_jobs.sources.tables.cells import Column
from shardline.beam_jobs.sources.tables.files import (
    box_lists,
    class_names,
    delimited,
    dialect,
    spreadsheet,
)
from shardline.beam_jobs.sources.tables.files.dialect import Dialect
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime import storage

TEXT = (".csv", ".tsv", ".txt", ".data", ".dat")
JSON_LINES = (".jsonl", ".ndjson")
PARQUET = (".parquet", ".pq")
ARROW = (".arrow",)
WORKBOOKS = (".xlsx", ".xlsm")
MAX_COLUMNS = 20_000


@dataclass
class TableFile:
    name: str
    columns: dict[str, Column]
    lines: list[int]
    """Each row's line in the file, or its number from 1."""
    findings: list[Finding] = field(default_factory=list)
    embedded: str | None = None
    """A Parquet or Arrow column of image bytes. It is not read here; `columns` has None for it."""
    dialect: Dialect | None = None
    classes: dict[str, list[str]] = field(default_factory=dict)
    """The names that the file declares for a column's classes, in their order."""

    @property
    def lacks_header(self) -> bool:
        return self.dialect is not None and not self.dialect.header

    def head(self, column: str, rows: int) -> list[Any]:
        return cells.values(self.columns[column][:rows])

    def title(self, column: str | None) -> str | None:
        """The column's name, if the file gives it one."""
        return None if self.lacks_header else column


class Tables(NamedTuple):
    used: list[TableFile]
    findings: list[Finding]
    """The lines of those tables that are no rows, and the tables that are not used."""


def read(tree: Tree, name: str, known: Collection[str], header: bool | None = None) -> TableFile:
    """A table. A first row that has one of the `known` plain names is a header."""
    if suffix(name) in (*PARQUET, *ARROW):
        return _read_columnar(tree, name)
    if suffix(name) in JSON_LINES:
        return _read_json_lines(name, tree.text(name))
    if suffix(name) == ".txt" and box_lists.is_one(tree, name):
        return TableFile(name, *box_lists.read(tree, name))
    if suffix(name) in WORKBOOKS:
        content = spreadsheet.as_text(name, tree.files[name])
    else:
        content = tree.text(name).encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        form = dialect.detect(name, content, known, header)
        _check_width(name, max(form.width, len(form.header or ())))
        columns, lines, found = delimited.read(name, content, form)
    except (csv.Error, pa.ArrowException) as error:
        raise InputError(
            f"{name}: not a table that can be read ({error}). Check its quotes."
        ) from None
    table = TableFile(name, {}, lines, found, dialect=form)
    for i, column in enumerate(columns):
        title = form.header[i] if form.header else f"column_{i + 1}"
        if title and plain(title) in known and plain(title) in map(plain, table.columns):
            raise InputError(f'{name} has two columns named "{title}". Rename one.')
        if (form.header and title) or pc.any(pc.not_equal(column, "")).as_py():
            taken = not title or title in table.columns
            table.columns[f"{title or 'unnamed'}_{i + 1}" if taken else title] = column
    return table


def _read_columnar(tree: Tree, name: str) -> TableFile:
    def holds_bytes(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    try:
        with storage.arrow_reader(tree.files[name].path) as stream:
            is_arrow = suffix(name) in ARROW
            file = pa.ipc.open_stream(stream) if is_arrow else pq.ParquetFile(stream)
            schema = file.schema if is_arrow else file.schema_arrow
            embedded = next((f.name for f in schema if holds_bytes(f.type)), None)
            wanted = [column for column in schema.names if column != embedded]
            batches = (
                (b.select(wanted) for b in file) if is_arrow else file.iter_batches(columns=wanted)
            )
            columns, count = {column: list[Any]() for column in wanted}, 0
            for batch in batches:
                count += len(batch)
                for column in wanted:
                    columns[column] += batch[column].to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{name}: not a Parquet or Arrow file that can be read ({error})."
        ) from None
    table = TableFile(name, {**columns}, list(range(1, count + 1)), embedded=embedded)
    # A dataset that was built with numbers for its classes keeps them.
    if not tree.classes or not all(known.lstrip("-").isdecimal() for known in tree.classes):
        for column, feature in class_names.hugging_face_features(schema).items():
            if column in columns and (names := class_names.declared(feature)):
                table.classes[column] = names
                table.columns[column] = [class_names.named(feature, v) for v in columns[column]]
    if embedded:
        table.columns[embedded] = [None] * count
    return table


def _read_json_lines(name: str, text: str) -> TableFile:
    rows, table = [], TableFile(name, {}, [])
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            rows.append({**json.loads(line)})
            table.lines.append(number)
        except (ValueError, TypeError, RecursionError):
            reason = "The line is not a JSON object. Fix or remove it."
            table.findings.append(rejects.rejected(f"{name}:{number}", "unreadable row", reason))
    keys = dict.fromkeys(key for row in rows for key in row)
    _check_width(name, len(keys))
    table.columns = {key: [row.get(key) for row in rows] for key in keys}
    return table


def _check_width(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{name} has more than {MAX_COLUMNS:,} columns. Keep fewer.")
