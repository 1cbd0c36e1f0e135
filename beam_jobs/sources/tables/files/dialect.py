"""How a text table is written: its separator, and where its header and its rows are."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from shardline.beam_jobs.sources.discovery.names import plain, suffix
from shardline.beam_jobs.sources.tables import numbers
from shardline.errors import InputError
from shardline.imaging import images, videos
from shardline.reports import pages

_OF_EXAMPLES = images.EXTENSIONS | videos.EXTENSIONS
# Decimal commas can make commas look like a separator too, so the others are tried first.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLE_LINES = 200


@dataclass(frozen=True)
class Dialect:
    separator: str
    first_line: int
    """That of the header or, if there is none, of the first row. Titles lie above it."""
    header: list[str] | None
    width: int
    """How many cells most lines have."""
    units_line: int | None = None
    """A line under the header that gives the columns' units."""


def detect(name: str, content: bytes, known: Collection[str], has_header: bool | None) -> Dialect:
    """A first row that has one of the `known` plain names is a header."""
    separator, width = _separator(b"\n".join(content[: 1 << 22].splitlines()[:_SAMPLE_LINES]))
    below_titles = itertools.dropwhile(
        lambda row: _is_title(row[1], width), rows(content, separator)
    )
    sample = list(itertools.islice(below_titles, _SAMPLE_LINES + 1))
    sample = sample or list(itertools.islice(rows(content, separator), _SAMPLE_LINES + 1))
    if not sample:
        raise InputError(f"{name} is empty. Remove or exclude it.")
    first, *body = (cells for _, cells in sample)
    if has_header is None:
        has_header = _is_header(first, body, known)
    units = sample[1][0] if has_header and len(body) > 2 and _is_units(body[0], body[1:]) else None
    return Dialect(separator, sample[0][0], first if has_header else None, width, units)


def records(content: bytes, separator: str) -> Any:
    """A `csv.reader` that takes spaces before a quote, and runs of spaces, as people mean them."""
    lines: Iterable[str] = io.TextIOWrapper(io.BytesIO(content), "utf-8", "ignore")
    csv.field_size_limit(images.MAX_FILE_BYTES)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t")


def rows(content: bytes, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that have something in them, each with its line number."""
    start = 1
    for row in (reader := records(content, separator)):
        if any(cells := [pages.from_spreadsheet(cell.strip()) for cell in row]):
            yield start, cells
        start = reader.line_num + 1


def _separator(sample: bytes) -> tuple[str, int]:
    """The separator that cuts the most lines into one number of cells, and that number."""
    best, most = (",", 1), 0.0
    for separator in _SEPARATORS:
        widths = Counter(len(cells) for _, cells in rows(sample, separator))
        width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
        # Spaces within cells must not win over a real separator that a few lines lack.
        score = count * (0.5 if separator == " " else 1)
        if width > 1 and score > most and 2 * count >= widths.total():
            best, most = (separator, width), score
    return best


def _is_title(cells: list[str], width: int) -> bool:
    if numbers.is_number(cells[0]) or suffix(cells[0]) in _OF_EXAMPLES:
        return False
    filled = sum(map(bool, cells))
    return len(cells) < width - 1 or (width > 1 and 2 * filled <= width) or cells[0][:4] == "sep="


def _is_units(first: list[str], body: list[list[str]]) -> bool:
    """Whether a row has text such as `cm` above numbers, and nothing that an example would have."""
    columns = zip(first, *(cells for cells in body if len(cells) >= len(first)), strict=False)
    filled = [(top, cells) for top, *cells in columns if not numbers.is_missing(top)]
    if any(numbers.is_number(top) or suffix(top) in _OF_EXAMPLES for top, _ in filled):
        return False
    is_new = not any(top in cells for top, cells in filled)
    return is_new and any(numbers.mostly_numbers(cells) for _, cells in filled)


def _is_header(first: list[str], body: list[list[str]], known: Collection[str]) -> bool:
    if any(suffix(cell) in _OF_EXAMPLES for cell in first):
        return False
    # pandas numbers the columns that have no names, and leaves its index without one.
    numbered = list(map(str, range(len(first))))
    if len(first) > 2 and first in (numbered, ["", *numbered[:-1]]):
        return True
    columns = list(zip(first, *(cells for cells in body if len(cells) >= len(first)), strict=False))
    for title, *cells in columns:
        if numbers.is_missing(title) or numbers.is_number(title):
            continue
        if (plain(title) in known and title not in cells) or numbers.mostly_numbers(cells):
            return True
    # All that is left to go by: the names of columns do not come again as values.
    return not any(numbers.is_number(title) or title in cells for title, *cells in columns)
