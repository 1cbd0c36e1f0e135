"""Numbers in table cells, with a decimal point or comma and perhaps grouped thousands."""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.beam_jobs.sources.tables import cells
from shardline.beam_jobs.sources.tables.cells import Column
from shardline.errors import InputError
from shardline.text import usual_width

_MISSING = frozenset(("", "na", "n/a", "nan", "null", "?", "#n/a", "-"))
_GAPS = str.maketrans({" ": "", "\xa0": "", "\u202f": "", "'": "", "\u2019": "", "\u2212": "-"})
_FORMS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][-+]?\d+)?"
    )
    for mark, group in (".,", ",.")
}


class Amounts(NamedTuple):
    values: np.ndarray
    """NaN where a cell is missing or is no number."""
    others: dict[int, str]
    """By row, the cells that are no number."""

    def cells(self) -> list[float | str]:
        return [self.others.get(row, value) for row, value in enumerate(self.values.tolist())]


def is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return usual_width(cell).lower() in _MISSING
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _marks(cell: str) -> set[str]:
    """The decimal marks under which the cell is a number."""
    cell = usual_width(cell).translate(_GAPS)
    return {mark for mark, form in _FORMS.items() if form.fullmatch(cell)}


def is_number(cell: Any) -> bool:
    return bool(_marks(cell)) if isinstance(cell, str) else hasattr(cell, "__float__")


def mostly_numbers(column: Column) -> bool:
    """Whether a column holds amounts, but for a few slips."""
    sample = cells.values(column[:: len(column) // 2000 + 1])
    present = [cell for cell in sample if not is_missing(cell)]
    return bool(present) and sum(map(is_number, present)) >= 0.8 * len(present)


def decimal_mark(column: Column) -> str | None:
    """The mark that some of the cells prove and none contradicts."""
    texts = cells.texts(column)
    if not pc.any(pc.match_substring(texts, ",")).as_py():
        dotted = texts.filter(pc.match_substring(texts, "."))
        return "." if any(_marks(cell.as_py()) == {"."} for cell in dotted) else None
    every = map(_marks, pc.unique(texts.drop_null()).to_pylist())
    proofs = {marks.pop() for marks in every if len(marks) == 1}
    return proofs.pop() if len(proofs) == 1 else None


def parse(column: Column, mark: str | None, where: str, lines: Sequence[int]) -> Amounts:
    """A column as numbers. `where` and `lines` are for the message if a cell is ambiguous."""
    texts = cells.texts(column)

    @functools.cache
    def of_text(cell: str) -> float | str:
        if not (marks := _marks(cell)):
            return math.nan if is_missing(cell) else cell
        usual = usual_width(cell).translate(_GAPS)
        if len(marks) == 2 and mark is None and "," in usual:
            raise InputError(
                f'{where}: "{cell}" on line {lines[texts.index(cell).as_py()]} could have a '
                "decimal comma or a thousands separator. Say which mark is decimal with "
                "--decimal , or --decimal ."
            )
        own = (mark or ".") if len(marks) == 2 else marks.pop()
        digits = usual.replace("," if own == "." else ".", "")
        return float(digits.replace(",", "."))

    # Nearly all cells are bare digits around the mark, which Arrow reads a column at a time.
    bare = pc.match_substring_regex(texts, rf"^-?\d+([{mark or '.'}]\d+)?$").fill_null(False)
    digits = pc.replace_substring(pc.if_else(bare, texts, "nan"), ",", ".")
    amounts = Amounts(np.array(digits.cast(pa.float64())), {})
    rows = np.flatnonzero(~np.asarray(bare))
    others = [column[row] for row in rows] if isinstance(column, list) else column.take(rows)
    for row, cell in zip(rows.tolist(), cells.values(others), strict=True):
        value = of_text(cell) if isinstance(cell, str) else _typed(cell)
        if isinstance(value, str):
            amounts.others[row] = value
        else:
            amounts.values[row] = value
    return amounts


def _typed(cell: Any) -> float | str:
    return math.nan if cell is None else float(cell) if is_number(cell) else str(cell)
