"""Reading a corrections file, as it was typed or as a spreadsheet saved it."""

import csv
from typing import get_args

from shardline.beam_jobs.sources import parsing
from shardline.beam_jobs.sources.discovery.names import plain
from shardline.beam_jobs.sources.interface import LabelError
from shardline.beam_jobs.sources.tables.files import dialect
from shardline.errors import InputError, suggest
from shardline.fileformats.corrections import SIDES, Action, Change, Correction
from shardline.runtime import storage

MAX_BYTES = 256 << 20
# The names that a column can have. Of two that a file has, the first counts.
_COLUMNS = {
    "example": ("example", "name", "filename", "file", "image", "path"),
    "label": ("newlabel", "newclass", "correction", "label", "class"),
    **{name: (name,) for name in ("action", "fingerprint", *SIDES)},
}
_ACTIONS: tuple[Action, ...] = get_args(Action)


def read(path: str | None) -> dict[int, Correction]:
    """The corrections by their lines. Lines that ask for nothing are left out."""
    if not path:
        return {}
    if not (file := storage.stat(path)):
        raise InputError(f"{path}: no such corrections file. Check `corrections`.")
    if storage.read(path, 0, 4) in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is a workbook. Save it as CSV, and name that file.")
    found, place = {}, path
    try:
        for line, cells in _lines(parsing.read_text(file, MAX_BYTES).encode()):
            place = f"{path}:{line}"
            if change := _change(cells):
                found[line] = Correction(cells["example"], change, cells["fingerprint"].lower())
    except (LabelError, csv.Error) as error:
        raise InputError(f"{place}: {error}") from None
    return found


def _lines(content: bytes) -> list[tuple[int, dict[str, str]]]:
    """Each line's cells by column. A file without a header has an example and a label a line."""
    ways = [list(dialect.rows(content, separator)) for separator in "\t;,"]
    for rows in ways:
        for i, (_, cells) in enumerate(rows):
            titles = list(map(plain, cells))
            places = {
                column: next((titles.index(name) for name in names if name in titles), None)
                for column, names in _COLUMNS.items()
            }
            has_changes = places["label"] is not None or places["action"] is not None
            if places["example"] is not None and has_changes:
                return [(n, _named(n, row, places, len(cells))) for n, row in rows[i + 1 :]]
    places = dict.fromkeys(_COLUMNS) | {"example": 0, "label": 1}
    for rows in ways:
        if all(len(cells) > 1 and not any(cells[2:]) for _, cells in rows):
            return [(line, _named(line, cells, places, 2)) for line, cells in rows]
    raise LabelError("it has no header. Start it with a line such as: example,action,label")


def _named(
    line: int, cells: list[str], places: dict[str, int | None], width: int
) -> dict[str, str]:
    if any(cells[width:]):
        raise LabelError(f"line {line} has more cells than the header. Put commas in quotes.")
    cells = cells + [""] * width
    return {column: "" if i is None else cells[i] for column, i in places.items()}


def _change(cells: dict[str, str]) -> Change | None:
    word, label = cells["action"].lower(), parsing.label_text(cells["label"])
    if word == "keep" or not (word or label):
        return None
    action = next((one for one in _ACTIONS if one == (word or "label")), None)
    if not action:
        raise LabelError(f'"{word}" is not an action. {suggest(word, _ACTIONS)}')
    if not cells["example"]:
        raise LabelError("it names no example. Add one, or remove the line.")
    if action in ("label", "add") and not label:
        raise LabelError(f"`{action}` needs a label. Add one, or remove the line.")
    has_box = any(cells[side] for side in SIDES)
    box = tuple(parsing.number(cells[side], side) for side in SIDES) if has_box else None
    return Change(action, label, box)
