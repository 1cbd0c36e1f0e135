"""Roboflow names each copy that it exports after its photo, which says nothing of who is in it."""

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from shardline.text import fold

_COPY = re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|webp|tiff?))*\.rf\.\w{16,}\.", re.I)
COLUMNS = ("name", "identity")


def original(name: str) -> str | None:
    """The photo of which the file at this path is an exported copy."""
    match = _COPY.match(name.rpartition("/")[2])
    return fold(match[1]) if match else None


def tie_most(tables: Iterable[pa.Table], examples: int) -> bool:
    """Whether most examples have only an exported photo as their identity.

    The `tables` hold their `COLUMNS`.
    """
    return sum(map(_count_tied, tables)) > examples / 2


def _count_tied(rows: pa.Table) -> int:
    exported = rows.filter(pc.match_substring(rows["name"], ".rf.", ignore_case=True))
    originals = set(map(original, exported["name"].to_pylist()))
    return sum(identity in originals for identity in exported["identity"].to_pylist())
