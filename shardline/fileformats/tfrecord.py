"""TFRecord framing, without TensorFlow: length, its checksum, the record, its checksum."""

import functools
import os
import struct
from collections.abc import Iterator, Sequence
from typing import IO, Any

import google_crc32c

from shardline.errors import CheckError

HEADER = 12
OVERHEAD = 16
MAX_RECORD_BYTES = 1 << 30


def _masked(crc: int) -> bytes:
    return ((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


@functools.lru_cache(maxsize=4096)
def _header(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + _masked(google_crc32c.value(packed))


def frame(heads: Sequence[bytes], tails: Sequence[Any]) -> bytes:
    """Frames records that come in two pieces, so that an image (the tail) is copied only once.

    A tail is bytes or a flat uint8 array.
    """
    value, extend = google_crc32c.value, google_crc32c.extend
    pieces: list[Any] = []
    for head, tail in zip(heads, tails, strict=True):
        pieces += _header(len(head) + len(tail)), head, tail, _masked(extend(value(head), tail))
    return b"".join(pieces)


def is_header(start: bytes) -> bool:
    """Whether these first bytes of a file begin a TFRecord."""
    return len(start) >= HEADER and start[:HEADER] == _header(int.from_bytes(start[:8], "little"))


def read(stream: IO[bytes], name: str) -> Iterator[tuple[int, bytes]]:
    """Each record with its frame's offset from where reading began. Checks both checksums."""
    offset = 0
    while header := stream.read(HEADER):
        length = int.from_bytes(header[:8], "little")
        if not is_header(header) or length > MAX_RECORD_BYTES:
            raise CheckError(f"{name}: the record header at byte {offset:,} is damaged.")
        record = stream.read(length)
        if stream.read(4) != _masked(google_crc32c.value(record)):
            fault = "cut short" if len(record) < length else "damaged"
            raise CheckError(f"{name}: the record at byte {offset:,} is {fault}.")
        yield offset, record
        offset += length + OVERHEAD


def read_apart(descriptor: int, offset: int, length: int, tail: Any) -> bytes | None:
    """Undoes `frame` for one record: fills `tail`, and returns its head, or None if it is damaged.

    `offset` and `length` are those of the whole frame in the open file.
    """
    start, end = bytearray(length - len(tail) - 4), bytearray(4)
    if os.preadv(descriptor, (start, tail, end), offset) < length:
        return None
    head = bytes(start[HEADER:])
    checksum = _masked(google_crc32c.extend(google_crc32c.value(head), tail))
    return head if end == checksum and start.startswith(_header(length - OVERHEAD)) else None
