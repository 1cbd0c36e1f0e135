"""The corrections file: what its lines can say, and how one is written."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from shardline.reports import pages

Action = Literal["label", "drop", "add", "remove", "keep"]
SIDES = ("xmin", "ymin", "xmax", "ymax")
HEADER = ("example", "action", "label", *SIDES, "note", "fingerprint")


class Change(NamedTuple):
    action: Action
    """`drop` is for the whole example, and `add` and `remove` are for one box."""
    label: str = ""
    box: tuple[float, ...] | None = None
    """Its `SIDES`, in the upright pixels of the source's image."""


class Correction(NamedTuple):
    example: str
    change: Change
    fingerprint: str = ""
    """Of the example's content, by which it is found again if its name changes."""
    note: str = ""


class CorrectionError(ValueError):
    """A change does not fit its example. The message completes "<file>:<line>: "."""


def fingerprint(checksum: int) -> str:
    """It starts with a letter, so that no spreadsheet takes it for a number."""
    return f"x{checksum:016x}"


def as_csv(corrections: Iterable[Correction]) -> str:
    """With a byte-order mark, without which Excel garbles accents."""
    lines = (
        [example, action, label, *(box or [""] * len(SIDES)), note, known_by]
        for example, (action, label, box), known_by, note in corrections
    )
    return "\ufeff" + pages.spreadsheet(HEADER, lines)
