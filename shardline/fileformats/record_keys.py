"""The keys of a record, declared once for the writer, the loader and the TFDS files.

These are the keys that every image or table row has. Each task declares those of its labels.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

import pyarrow as pa

ENCODED = "image/encoded"
RAW = "image/raw"
FEATURE = "feature/"

Kind = Literal["int", "float", "text", "class", "mask"]


class Key(NamedTuple):
    name: str
    kind: Kind
    """A `class` is an int from 0, which TFDS shows with its name. A `mask` is a grey PNG."""
    values: Callable[[pa.Table, pa.Array], pa.Array | pa.ChunkedArray]
    """From rows of the index and the names of the classes."""
    is_list: bool = False


def _copied(name: str, kind: Kind, column: str) -> Key:
    return Key(name, kind, lambda rows, _: rows[column])


IMAGE_ID = Key("image/source_id", "text", lambda rows, _: rows["id"].cast(pa.string()))
IMAGE_IDENTITY = _copied("image/identity", "text", "identity")
FILENAME = _copied("image/filename", "text", "name")
FORMAT = _copied("image/format", "text", "format")
HEIGHT, WIDTH, CHANNELS = (_copied(f"image/{s}", "int", s) for s in ("height", "width", "channels"))
METADATA = Key("image/metadata", "text", lambda rows, _: rows["metadata"].fill_null(""))
ROW_ID = IMAGE_ID._replace(name="id")
ROW_IDENTITY = IMAGE_IDENTITY._replace(name="identity")


def of_features(columns: Mapping[str, str]) -> list[Key]:
    """The keys of a table's columns, each of which is `number` or `text`."""
    return [
        _copied(FEATURE + name, "float" if kind == "number" else "text", FEATURE + name)
        for name, kind in columns.items()
    ]


def of_record(columns: Mapping[str, str], labels: Sequence[Key]) -> list[Key]:
    """All keys in their order, but for the pixels, which come last. Images have no `columns`."""
    if columns:
        return [*of_features(columns), *labels, ROW_ID, ROW_IDENTITY]
    return [IMAGE_ID, IMAGE_IDENTITY, FILENAME, FORMAT, HEIGHT, WIDTH, CHANNELS, METADATA, *labels]


def columns_in(schema: pa.Schema) -> dict[str, Literal["number", "text"]]:
    """The features among the columns of listed or indexed rows."""
    return {
        field.name.removeprefix(FEATURE): "text" if field.type == pa.string() else "number"
        for field in schema
        if field.name.startswith(FEATURE)
    }
