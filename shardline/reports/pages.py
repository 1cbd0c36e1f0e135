"""HTML pages and spreadsheets in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from shardline.errors import plural

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[-+]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def render(template: str, **values: Any) -> str:
    """A self-contained page from the `templates` folder."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("shardline.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": figure, "plural": plural, "with_options": _with_options}
    return environment.get_template(template).render(values)


def _with_options(message: str) -> Any:
    """A message as HTML in which no line breaks within an option such as --epochs."""
    from markupsafe import Markup, escape

    marked = re.sub(r"(?<= )--[a-z-]+", r'<code class="option">\g<0></code>', str(escape(message)))
    return Markup(marked)


def figure(value: float | None) -> str:
    """A count or a score, as people read it."""
    if value is None:
        return "–"
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"


def spreadsheet(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """CSV text. A cell that a spreadsheet would run as a formula gets a leading apostrophe."""
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\r\n")
    writer.writerow(map(_inert, header))
    writer.writerows(map(_inert, row) for row in rows)
    return stream.getvalue()


def _inert(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def from_spreadsheet(cell: str) -> str:
    """The text that `spreadsheet` was given."""
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(_FORMULA_STARTS) else cell
