"""Table files as columns: CSV and TSV as people save them, JSON Lines and Parquet."""

import csv
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardline.beam_jobs.sources import numbers
from shardline.beam_jobs.sources.text import suffix
from shardline.beam_jobs.sources.tree import Tree
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.imaging import images
from shardline.reports import pages
from shardline.runtime import storage
from shardline.text import fold

TEXT = (".csv", ".tsv", ".txt", ".data", ".dat")
JSON_LINES = (".jsonl", ".ndjson")
PARQUET = (".parquet", ".pq")
MAX_COLUMNS = 20_000
# Decimal commas can make commas look like a separator too, so the others are tried first.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLE_LINES = 200


@dataclass
class Grid:
    name: str
    columns: dict[str, list[Any]]
    lines: list[int]
    """Each row's line in the file, or its number from 1."""
    findings: list[Finding] = field(default_factory=list)
    embedded: str | None = None
    """A Parquet column of image bytes. It is not read here; `columns` has None for it."""


def plain(column: str) -> str:
    """A column's name as it is compared: without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", fold(column))


def read(tree: Tree, name: str, known: Collection[str] = (), header: bool | None = None) -> Grid:
    """A table. A first row that has one of the `known` plain names is a header."""
    if suffix(name) in PARQUET:
        return _read_parquet(name, tree.files[name].path)
    if suffix(name) in JSON_LINES:
        return _read_json_lines(name, tree.text(name))
    try:
        return _read_text(name, tree.text(name), known, header)
    except csv.Error as error:
        raise InputError(
            f"{name}: not a table that can be read ({error}). Check its quotes."
        ) from None


def _read_parquet(name: str, path: str) -> Grid:
    def holds_bytes(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    try:
        with storage.arrow_reader(path) as stream:
            file = pq.ParquetFile(stream)
            embedded = next((f.name for f in file.schema_arrow if holds_bytes(f.type)), None)
            columns = file.read([n for n in file.schema_arrow.names if n != embedded]).to_pydict()
            count = file.metadata.num_rows
    except pa.ArrowException as error:
        raise InputError(f"{name}: not a Parquet file that can be read ({error}).") from None
    if embedded:
        columns[embedded] = [None] * count
    return Grid(name, columns, list(range(1, count + 1)), embedded=embedded)


def _read_json_lines(name: str, text: str) -> Grid:
    rows, grid = [], Grid(name, {}, [])
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            rows.append({**json.loads(line)})
            grid.lines.append(number)
        except (ValueError, TypeError, RecursionError):
            reason = "The line is not a JSON object. Fix or remove it."
            grid.findings.append(rejects.rejected(f"{name}:{number}", "unreadable row", reason))
    keys = dict.fromkeys(key for row in rows for key in row)
    _check_width(name, len(keys))
    grid.columns = {key: [row.get(key) for row in rows] for key in keys}
    return grid


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that have something in them, each with its line number."""
    lines: Any = io.StringIO(text, newline=None)
    csv.field_size_limit(images.MAX_FILE_BYTES)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t")
    start, has_apostrophes = 1, "'" in text
    for row in reader:
        cells = list(map(str.strip, row))
        if any(cells):
            yield start, list(map(pages.from_spreadsheet, cells)) if has_apostrophes else cells
        start = reader.line_num + 1


def _separator(text: str) -> tuple[str, int]:
    """The separator that cuts the most lines into one number of cells, and that number."""
    sample = "\n".join(text[: 1 << 22].splitlines()[:_SAMPLE_LINES])
    best, most = (",", 1), 0.0
    for separator in _SEPARATORS:
        widths = Counter(len(cells) for _, cells in _rows(sample, separator))
        width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
        # Spaces within cells must not win over a real separator that a few lines lack.
        score = count * (0.5 if separator == " " else 1)
        if width > 1 and score > most and 2 * count >= widths.total():
            best, most = (separator, width), score
    return best


def _read_text(name: str, text: str, known: Collection[str], header: bool | None) -> Grid:
    separator, width = _separator(text)
    _check_width(name, width)
    rows = list(_rows(text, separator))
    if not rows:
        raise InputError(f"{name} is empty. Remove or exclude it.")
    skipped = next((i for i, (_, cells) in enumerate(rows) if not _is_title(cells, width)), 0)
    grid = Grid(name, {}, [])
    for line, _ in rows[:skipped]:
        grid.findings.append(rejects.ignored(f"{name}:{line}", "title", "It is above the table."))
    first, body = rows[skipped][1], rows[skipped + 1 :]
    if header is None:
        header = _is_header(first, [cells for _, cells in body[:_SAMPLE_LINES]], known)
    if header:
        width = max(i + 1 for i, cell in enumerate(first) if cell) if len(first) != width else width
    else:
        first, body = [f"column_{i + 1}" for i in range(width)], rows[skipped:]
    kept = []
    for line, cells in body:
        if "\n" in "".join(cells) and any("\n" in c and c.count(separator) >= width for c in cells):
            raise InputError(f"{name}:{line}: a quote is never closed. Close or remove it.")
        if cells == first:
            grid.findings.append(rejects.ignored(f"{name}:{line}", "title", "The header again."))
        elif len(cells) < width or any(cells[width:]):
            reason = f"It has {len(cells)} cells where the table has {width}. Fix or remove it."
            grid.findings.append(rejects.rejected(f"{name}:{line}", "unreadable row", reason))
        else:
            kept.append(cells[:width] if len(cells) > width else cells)
            grid.lines.append(line)
    flat = list(itertools.chain.from_iterable(kept))
    for i, title in enumerate(first[:width]):
        values = flat[i::width]
        if title and plain(title) in map(plain, grid.columns) and plain(title) in known:
            raise InputError(f'{name} has two columns named "{title}". Rename one.')
        if any(values) or (header and title):
            taken = not title or title in grid.columns
            grid.columns[f"{title or 'unnamed'}_{i + 1}" if taken else title] = values
    return grid


def _check_width(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{name} has more than {MAX_COLUMNS:,} columns. Keep fewer.")


def _is_title(cells: list[str], width: int) -> bool:
    if numbers.is_number(cells[0]) or suffix(cells[0]) in images.EXTENSIONS:
        return False
    filled = sum(map(bool, cells))
    return len(cells) < width - 1 or (width > 1 and 2 * filled <= width) or cells[0][:4] == "sep="


def _is_header(first: list[str], body: list[list[str]], known: Collection[str]) -> bool:
    if any(suffix(cell) in images.EXTENSIONS for cell in first):
        return False
    if len(first) > 2 and first in (
        [str(i) for i in range(len(first))],
        ["", *map(str, range(len(first) - 1))],
    ):
        return True
    columns = list(zip(first, *(cells for cells in body if len(cells) >= len(first)), strict=False))
    for title, *cells in columns:
        if numbers.is_missing(title) or numbers.is_number(title):
            continue
        if (plain(title) in known and title not in cells) or numbers.mostly_numbers(cells):
            return True
    # All that is left to go by: the names of columns do not come again as values.
    return not any(numbers.is_number(title) or title in cells for title, *cells in columns)
