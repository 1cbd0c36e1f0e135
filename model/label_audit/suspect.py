"""What the audit makes of one example. No TensorFlow here."""

from collections.abc import Sequence
from typing import NamedTuple

from shardline.fileformats.corrections import Change
from shardline.imaging.drawing import Mark


class Suspect(NamedTuple):
    score: float
    """The higher, the likelier a wrong label."""
    problem: str = ""
    """What seems wrong, in a few words; empty if nothing does."""
    label: str | None = None
    suggested: str | None = None
    changes: Sequence[Change] = ()
    """The corrections that would put it right."""
    marks: Sequence[Mark] = ()
    """What to draw over the picture and its labels."""
