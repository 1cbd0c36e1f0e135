"""References to images: where their bytes lie, so that plans need not carry them."""

import concurrent.futures
import functools
import io
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from shardline.errors import SourceChangedError
from shardline.imaging import images
from shardline.imaging.depth import Levels
from shardline.runtime import hashing, storage

_SPOOL_BYTES = 16 << 20
_REMOTE_BLOCK = 4 << 20
_REMOTE_READS = 16
_LEAST_READ_AHEAD = 3500  # Smaller parts of a file, such as digits, come with their neighbours.
# The columns of an indexed row that `read_checked` and `source_image` need.
COLUMNS = (
    "path",
    "start",
    "length",
    "checksum",
    "kind",
    "source_height",
    "source_width",
    "channels",
)


class Reference(NamedTuple):
    path: str
    start: int
    length: int
    key: int
    """Changes whenever the bytes may have, so what is known of them can be kept under it."""
    shape: tuple[int, ...] | None = None
    """Height, width and channels if the bytes are bare pixels."""


def whole(file: storage.File) -> Reference:
    return part(file, 0, file.size)


def part(
    file: storage.File, start: int, length: int, shape: tuple[int, ...] | None = None
) -> Reference:
    return Reference(file.path, start, length, hashing.of_text(*file, start, length, shape), shape)


class Spool:
    """Keeps images that have no place of their own to refer to, until they are written."""

    def __init__(self, prefix: str) -> None:
        self._prefix, self._files, self._buffer = prefix, 0, io.BytesIO()

    def add(self, content: bytes | np.ndarray) -> Reference:
        """Keeps an image file's bytes, or uint8 pixels of shape [H,W,C]."""
        shape = content.shape if isinstance(content, np.ndarray) else None
        content = content.tobytes() if isinstance(content, np.ndarray) else content
        if self._buffer.tell() >= _SPOOL_BYTES:
            self.flush()
        key = hashing.of_text(hashing.of_bytes(content), shape)
        reference = Reference(self._path, self._buffer.tell(), len(content), key, shape)
        self._buffer.write(content)
        return reference

    def flush(self) -> None:
        if self._buffer.tell():
            storage.write(self._path, self._buffer.getvalue())
            self._files, self._buffer = self._files + 1, io.BytesIO()

    @property
    def _path(self) -> str:
        return f"{self._prefix}-{self._files}"


def fetch(spans: Iterable[tuple[str, int, int]]) -> Iterator[bytes | OSError]:
    """The bytes of each (path, start, length), or the reason why that file cannot be read."""
    spans = iter(spans)
    block = functools.lru_cache(maxsize=32)(storage.read)
    # Opening a file of many small images takes longer than reading one of them.
    kept_open = functools.lru_cache(maxsize=128)(pa.OSFile)

    def read(span: tuple[str, int, int]) -> bytes | OSError:
        path, start, length = span
        first = start - start % _REMOTE_BLOCK
        try:
            # A request for each digit of a file would take longer than all the rest of a build.
            if start > 0 and length < 8192 and storage.is_remote(path):
                return block(path, first, _REMOTE_BLOCK + 8192)[start - first :][:length]
            if start > 0 and not storage.is_remote(path):
                return kept_open(path).read_at(length, start)
            return storage.read(path, start, length)
        except (FileNotFoundError, PermissionError) as error:
            return error

    with concurrent.futures.ThreadPoolExecutor(_REMOTE_READS) as threads:
        while batch := list(itertools.islice(spans, 4 * _REMOTE_READS)):
            if storage.is_remote(batch[0][0]):
                yield from threads.map(read, batch)
                continue
            # A disk serves many requests at once far sooner than one after the other.
            for path, start, length in batch:
                if length >= (_LEAST_READ_AHEAD if start else 1):
                    storage.start_read(path, start, length)
            yield from map(read, batch)


def read_checked(rows: Sequence[Mapping[str, Any]]) -> Iterator[bytes]:
    """The source bytes of indexed rows, which must still be the bytes that were probed."""
    contents = fetch((row["path"], row["start"], row["length"]) for row in rows)
    for row, content in zip(rows, contents, strict=True):
        if isinstance(content, OSError) or hashing.of_bytes(content) != row["checksum"]:
            raise SourceChangedError(
                f"{row['path']} changed while it was being read. Nothing was published; run the "
                "same command again."
            )
        yield content


def source_image(
    row: Mapping[str, Any], content: bytes, levels: Levels | None, at_least: int | None = None
) -> Image.Image:
    shape = row["source_height"], row["source_width"], row["channels"]
    return (
        images.from_raw(content, shape)
        if row["kind"] == "raw"
        else images.decode(content, at_least, levels)
    )
