"""The cells of a text table whose dialect is known, as Arrow columns."""

import csv
import functools
import io
import itertools
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shardline.beam_jobs.sources.tables.cells import mapped
from shardline.beam_jobs.sources.tables.files import dialect
from shardline.beam_jobs.sources.tables.files.dialect import Dialect
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.reports import pages

MAX_ROW_BYTES = 64 << 20


def read(
    name: str, content: bytes, form: Dialect
) -> tuple[list[pa.Array], list[int], list[Finding]]:
    """The columns, each row's line, and the lines that are no rows."""
    width = form.width
    if form.header and len(form.header) != width:
        width = max(i + 1 for i, cell in enumerate(form.header) if cell)
    found = []
    for line, _ in itertools.takewhile(
        lambda row: row[0] < form.first_line, dialect.rows(content, form.separator)
    ):
        found.append(rejects.ignored(f"{name}:{line}", "title", "It is above the table."))
    columns, lines, unusual = _parse(content, form.separator, max(width, form.width))
    first = (form.units_line or form.first_line) + bool(form.header)
    if form.units_line:
        found.append(rejects.ignored(f"{name}:{form.units_line}", "title", "It gives the units."))
    is_row = (lines >= first) & _any(pc.not_equal(column, "") for column in columns)
    # Few rows need a closer look: those of several lines, with extra cells, or like the header.
    is_odd = np.diff(lines, append=0) != 1
    is_odd |= _any(pc.not_equal(column, "") for column in columns[width:])
    if form.header:
        is_odd |= ~_any(map(pc.not_equal, columns, form.header))
    odd = zip(*(column.filter(is_row & is_odd).to_pylist() for column in columns), strict=True)
    unusual += zip(lines[is_row & is_odd].tolist(), map(list, odd), strict=True)
    kept = {}
    for line, cells in sorted(row for row in unusual if row[0] >= first):
        if any("\n" in cell and cell.count(form.separator) >= width for cell in cells):
            raise InputError(f"{name}:{line}: a quote is never closed. Close or remove it.")
        if cells == form.header:
            found.append(rejects.ignored(f"{name}:{line}", "title", "The header again."))
        elif len(cells) < width or any(cells[width:]):
            reason = f"It has {len(cells)} cells where the table has {width}. Fix or remove it."
            found.append(rejects.rejected(f"{name}:{line}", "unreadable row", reason))
        else:
            kept[line] = cells
    order = np.flatnonzero(np.append(is_row & ~is_odd, np.ones(len(kept), bool)))
    lines = np.append(lines, np.array(list(kept), int))
    order = order[np.argsort(lines[order])]
    for i in range(width):
        more = pa.array([cells[i] for cells in kept.values()], pa.string())
        columns[i] = pa.concat_arrays([columns[i], more]).take(order)
    return columns[:width], lines[order].tolist(), found


def _parse(
    content: bytes, separator: str, width: int
) -> tuple[list[pa.Array], np.ndarray, list[tuple[int, list[str]]]]:
    """The rows of `width` cells as columns, their lines, and the other rows with their lines."""
    if separator == " " or (b' "' in content and separator != "\t"):
        tidy = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="", write_through=True)
        writer = csv.writer(tidy, delimiter="\t", lineterminator="\n")
        writer.writerows(dialect.records(content, separator))
        content, separator = tidy.buffer.getvalue(), "\t"
    others: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        others[row.number - 1] = row.text
        return "skip"

    names = list(map(str, range(width)))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        # With threads, Arrow does not number the rows that it sets aside.
        pyarrow.csv.ReadOptions(use_threads=False, block_size=MAX_ROW_BYTES, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    heights = np.ones(len(table) + len(others), int)
    regular = np.delete(np.arange(len(heights)), list(others))
    heights[list(others)] += np.array([text.count("\n") for text in others.values()], int)
    columns, has_quotes = table.columns, b'"' in content
    del table  # So that each column is freed once it is trimmed.
    for i in range(width):
        if has_quotes:
            heights[regular] += pc.count_substring(columns[i], "\n").to_numpy()
        columns[i] = pc.utf8_trim_whitespace(columns[i]).combine_chunks()
        if pc.any(pc.starts_with(columns[i], "'")).as_py():
            columns[i] = mapped(pages.from_spreadsheet, columns[i])
    lines = np.cumsum(heights) - heights + 1
    unusual = [
        (int(lines[row]), cells)
        for row, text in others.items()
        for _, cells in dialect.rows(text.encode(), separator)
    ]
    return columns, lines[regular], unusual


def _any(masks: Iterable[pa.Array]) -> np.ndarray:
    return functools.reduce(np.logical_or, map(np.asarray, masks), np.zeros(1, bool))
