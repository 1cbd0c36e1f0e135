"""The ways in which two images can show the same picture."""

import enum


class Kind(enum.IntEnum):
    COPY = 0
    EDITED_COPY = 1
    OVERLAP = 2
    NEAR_FRAME = 3

    def __str__(self) -> str:
        return ("re-encoded or resized copy", "edited copy", "overlap", "near frame")[self]


WHOLE = (Kind.COPY, Kind.EDITED_COPY)
"""The kinds in which both images come from one original."""
