"""Files on a local disk, in S3 or in Google Cloud Storage, behind one set of functions.

Paths are strings: local ones, `s3://bucket/key` or `gs://bucket/key`. A write is atomic
everywhere: the path holds its old content or all of the new.
"""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import IO

import pyarrow as pa

from shardline.errors import InputError
from shardline.runtime.storage import buckets, disk
from shardline.runtime.storage.disk import MAX_DEPTH as MAX_DEPTH
from shardline.runtime.storage.disk import is_unfinished as is_unfinished
from shardline.runtime.storage.disk import start_flush as start_flush
from shardline.runtime.storage.disk import start_read as start_read
from shardline.runtime.storage.paths import File as File
from shardline.runtime.storage.paths import absolute as absolute
from shardline.runtime.storage.paths import is_remote as is_remote

# A listing stays in memory, at about 1 kB a file by the time that a source has been read.
MAX_FILES = 20_000_000


def stat(path: str) -> File | None:
    """The file at `path`, or None if there is none (a folder is none)."""
    return buckets.stat(path) if is_remote(path) else disk.stat(path)


def names(folder: str) -> list[str]:
    """The sorted names of the files and folders in `folder`; none if it does not exist."""
    return buckets.names(folder) if is_remote(folder) else disk.names(folder)


def walk(folder: str, enter: Callable[[str], bool] = lambda path: True) -> list[File]:
    """Every file below `folder`, sorted. Links are followed, except back into their own ancestry.

    Local folders for which `enter` is false are passed over.
    """
    found = buckets.walk(folder) if is_remote(folder) else disk.walk(folder, enter)
    if len(files := sorted(itertools.islice(found, MAX_FILES + 1))) > MAX_FILES:
        raise InputError(
            f"{folder} holds over {MAX_FILES:,} files. Make a dataset of each of its parts, and "
            "read them with `shardline.mix`."
        )
    return files


def read(path: str, start: int = 0, length: int | None = None) -> bytes:
    """The file's bytes, or `length` of them from `start`."""
    return buckets.read(path, start, length) if is_remote(path) else disk.read(path, start, length)


def reader(path: str) -> IO[bytes]:
    """The file as a seekable stream."""
    return buckets.reader(path) if is_remote(path) else open(path, "rb")


def arrow_reader(path: str) -> pa.NativeFile:
    """The file for Arrow and Parquet to read.

    Their threads need the GIL to let go of a Python file, which aborts a process that is exiting.
    """
    return buckets.arrow_reader(path) if is_remote(path) else pa.OSFile(os.fsencode(path))


@contextlib.contextmanager
def sequential(path: str) -> Iterator[IO[bytes]]:
    """The file as a stream for many small reads, each of which would be a request to a store."""
    if not is_remote(path):
        with open(path, "rb", buffering=1 << 20) as stream:
            yield stream
        return
    with tempfile.TemporaryFile() as staged:
        staged.writelines(blocks(path))
        staged.seek(0)
        yield staged


def blocks(path: str, size: int = 8 << 20) -> Iterator[bytes]:
    """The file's bytes in blocks. Each is read on its own, so a failure repeats only that one."""
    file = stat(path)
    if file is None:
        raise FileNotFoundError(2, "No such file", path)
    for start in range(0, file.size, size):
        yield read(path, start, size)


def create(path: str, *, durable: bool = True) -> contextlib.AbstractContextManager[IO[bytes]]:
    """A stream whose content appears at `path` when the block ends without an error.

    With `durable`, the content is on the disk before the name is, so it survives a power cut.
    """
    return buckets.create(path) if is_remote(path) else disk.create(path, durable)


def write(path: str, content: bytes | str, *, durable: bool = True) -> None:
    with create(path, durable=durable) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


def sync_folder(folder: str) -> None:
    """Puts a local folder's list of names on the disk."""
    if not is_remote(folder):
        disk.sync_folder(folder)


def copy(source: str, target: str) -> None:
    with create(target) as stream:
        for block in blocks(source):
            stream.write(block)


def share(source: str, target: str) -> None:
    """Gives an immutable file a second name: a hard link on a disk, a copy inside a store."""
    (buckets.share if is_remote(source) else disk.share)(source, target)


def remove(path: str) -> None:
    """Deletes a file, or a folder with all in it, if it exists."""
    (buckets.remove if is_remote(path) else disk.remove)(path)


def write_table(path: str, table: pa.Table, *, durable: bool = True) -> None:
    """Stores an Arrow table in the IPC format."""
    with create(path, durable=durable) as stream, pa.ipc.new_file(stream, table.schema) as writer:
        writer.write_table(table)


def read_table(path: str) -> pa.Table:
    source = pa.py_buffer(read(path)) if is_remote(path) else pa.memory_map(path)
    return pa.ipc.open_file(source).read_all()
