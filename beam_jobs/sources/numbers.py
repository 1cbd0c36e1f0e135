"""Numbers in table cells, with a decimal point or comma and perhaps grouped thousands."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from shardline.errors import InputError

_MISSING = frozenset(("", "na", "n/a", "nan", "null", "?", "#n/a", "-"))
_GAPS = str.maketrans({" ": "", "\xa0": "", "\u202f": "", "'": "", "\u2019": "", "\u2212": "-"})
_FORMS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][-+]?\d+)?"
    )
    for mark, group in (".,", ",.")
}


def is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.lower() in _MISSING
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _marks(cell: str) -> set[str]:
    """The decimal marks under which the cell is a number."""
    cell = cell.translate(_GAPS)
    return {mark for mark, form in _FORMS.items() if form.fullmatch(cell)}


def is_number(cell: Any) -> bool:
    return bool(_marks(cell)) if isinstance(cell, str) else hasattr(cell, "__float__")


def mostly_numbers(cells: Sequence[Any]) -> bool:
    """Whether a column holds amounts, but for a few slips."""
    present = [cell for cell in cells[:: len(cells) // 2000 + 1] if not is_missing(cell)]
    return bool(present) and sum(map(is_number, present)) >= 0.8 * len(present)


def decimal_mark(cells: Iterable[Any]) -> str | None:
    """The mark that some of the cells prove and none contradicts."""
    marked = {cell for cell in cells if isinstance(cell, str) and ("," in cell or "." in cell)}
    if not any("," in cell for cell in marked):
        return "." if any(_marks(cell) == {"."} for cell in marked) else None
    proofs = {next(iter(marks)) for marks in map(_marks, marked) if len(marks) == 1}
    return proofs.pop() if len(proofs) == 1 else None


def parse(cells: Sequence[Any], mark: str | None, where: str, lines: Sequence[int]) -> list[Any]:
    """Floats, with NaN for what is missing. A cell that is not a number is left as it is."""
    values: dict[str, Any] = {}
    for cell in {cell for cell in cells if isinstance(cell, str)}:
        marks = _marks(cell)
        if len(marks) == 2 and mark is None and "," in cell:
            raise InputError(
                f'{where}: "{cell}" on line {lines[cells.index(cell)]} could have a decimal comma '
                "or a thousands separator. Say which mark is decimal with --decimal , "
                "or --decimal ."
            )
        if marks:
            own = (mark or ".") if len(marks) == 2 else marks.pop()
            digits = cell.translate(_GAPS).replace("," if own == "." else ".", "")
            values[cell] = float(digits.replace(",", "."))
        else:
            values[cell] = math.nan if is_missing(cell) else cell
    return [values[cell] if isinstance(cell, str) else _typed(cell) for cell in cells]


def _typed(cell: Any) -> Any:
    return math.nan if cell is None else float(cell) if is_number(cell) else str(cell)
