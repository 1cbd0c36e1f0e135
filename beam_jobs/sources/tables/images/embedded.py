"""Tables that hold the bytes of their images, in Parquet or Arrow, or as base64."""

import base64
import functools
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from shardline.beam_jobs.indexing.references import Reference, Spool
from shardline.beam_jobs.sources.annotations.gathering import entries
from shardline.beam_jobs.sources.annotations.gathering.entries import Entry
from shardline.beam_jobs.sources.interface import Item, Reader
from shardline.runtime import hashing, storage
from shardline.runtime.storage import File


def parquet_readers(file: File, column: str, rows: list[Entry]) -> list[Reader]:
    # The boxes of one image may straddle row groups, so only whole images are read in parallel.
    if any(row.example.boxes is not None for row in rows):
        return [functools.partial(_read_parquet, file, column, None, rows)]
    with storage.arrow_reader(file.path) as stream:
        metadata = pq.ParquetFile(stream).metadata
    readers: list[Reader] = []
    start = 0
    for group in range(metadata.num_row_groups):
        end = start + metadata.row_group(group).num_rows
        readers.append(functools.partial(_read_parquet, file, column, [group], rows[start:end]))
        start = end
    return readers


def read_arrow(file: File, column: str, rows: list[Entry], spool: Spool) -> Iterator[Item]:
    with storage.arrow_reader(file.path) as stream:
        yield from _with_bytes(_contents(pa.ipc.open_stream(stream), column), rows, spool)


def _contents(batches: Iterable[pa.RecordBatch], column: str) -> Iterator[bytes | None]:
    cells = (cell for batch in batches for cell in batch[column].to_pylist())
    return (cell["bytes"] if isinstance(cell, dict) else cell for cell in cells)


def _read_parquet(
    file: File, column: str, groups: list[int] | None, rows: list[Entry], spool: Spool
) -> Iterator[Item]:
    with storage.arrow_reader(file.path) as stream:
        batches = pq.ParquetFile(stream).iter_batches(64, row_groups=groups, columns=[column])
        yield from _with_bytes(_contents(batches, column), rows, spool)


def read_base64(rows: list[Entry], spool: Spool) -> Iterator[Item]:
    def content(cell: str) -> bytes:
        try:
            return base64.b64decode(cell.rpartition(",")[2])
        except ValueError:
            # Rejected downstream, like any other bytes that are no image.
            return cell.encode()

    return _with_bytes((content(row.written) for row in rows), rows, spool)


def _with_bytes(
    contents: Iterator[bytes | None], rows: list[Entry], spool: Spool
) -> Iterator[Item]:
    groups: dict[object, tuple[Reference, list[Entry]]] = {}
    for content, row in zip(contents, rows, strict=True):
        row.example.anonymous = True
        per_box = row.example.boxes is not None or row.fault
        key = hashing.of_bytes(content or b"") if per_box else row.example.name
        if key not in groups:
            groups[key] = spool.add(content or b""), []
        groups[key][1].append(row._replace(written=""))
    for image, same in groups.values():
        yield from entries.of_image(same[0].example.name, image, entries.joined(same))
