"""Files on a local disk, in S3 or in Google Cloud Storage, behind one set of functions.

Paths are strings: local ones, `s3://bucket/key` or `gs://bucket/key`. A write is atomic
everywhere: the path holds its old content or all of the new.
"""

import contextlib
import datetime
import errno
import functools
import os
import posixpath
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, NamedTuple, ParamSpec, TypeVar

import pyarrow as pa

from shardline.errors import InputError

MAX_DEPTH = 64
RETRY_SECONDS = 60
_SCHEMES = ("s3://", "gs://")
# With pauses that double from 25 ms, these take about as long as RETRY_SECONDS.
_S3_ATTEMPTS = 11

P = ParamSpec("P")
T = TypeVar("T")


class File(NamedTuple):
    """A file as it was listed. `stamp` changes when its content may have; -1 is a broken link."""

    path: str
    size: int
    stamp: int


def is_remote(path: str) -> bool:
    return path.startswith(_SCHEMES)


def absolute(path: str | os.PathLike[str]) -> str:
    """The path in the one spelling that the other functions take."""
    path = os.fspath(path)
    if is_remote(path):
        if "@" in path.split("/")[2]:  # It would end up in logs and in the manifest.
            raise InputError("A path holds credentials. Put them in the environment instead.")
        return path.rstrip("/")
    if "://" in path:
        raise InputError(f"{path}: only local paths, s3:// and gs:// can be read or written.")
    return os.path.abspath(os.path.expanduser(path))


@functools.cache
def _bucket(root: str) -> Any:
    import pyarrow.fs

    if root.startswith("gs://"):
        patience = datetime.timedelta(seconds=RETRY_SECONDS)
        if not (server := os.environ.get("STORAGE_EMULATOR_HOST")):
            return pyarrow.fs.GcsFileSystem(retry_time_limit=patience)
        scheme, _, host = server.rstrip("/").rpartition("://")
        return pyarrow.fs.GcsFileSystem(
            anonymous=True,
            scheme=scheme or "http",
            endpoint_override=host,
            retry_time_limit=patience,
        )
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return pyarrow.fs.S3FileSystem(
        endpoint_override=endpoint,
        region=None if endpoint else pyarrow.fs.resolve_s3_region(root.removeprefix("s3://")),
        retry_strategy=pyarrow.fs.AwsDefaultS3RetryStrategy(_S3_ATTEMPTS),
    )


def _remote(path: str) -> tuple[Any, str]:
    scheme, key = path.split("://", 1)
    return _bucket(f"{scheme}://{key.split('/')[0]}"), key


def _explained(call: Callable[P, T]) -> Callable[P, T]:
    """Arrow's clients retry whatever may pass, so a failure that comes at once is a refusal."""

    @functools.wraps(call)
    def explaining(*args: P.args, **kwargs: P.kwargs) -> T:
        start = time.monotonic()
        try:
            return call(*args, **kwargs)
        except OSError as error:
            is_refusal = is_remote(str(args[0])) and time.monotonic() - start < RETRY_SECONDS / 4
            if not is_refusal or error.errno not in (None, errno.EACCES, errno.EPERM):
                raise
            raise InputError(
                f"{args[0]}: the store refuses. Check the bucket's name and your credentials. It "
                f"says: {error}"
            ) from None

    return explaining


def _local_file(path: str, status: os.stat_result) -> File:
    # The change time also catches a rewrite that kept the modification time, as `cp -p` does.
    return File(path, status.st_size, status.st_mtime_ns // 2 + status.st_ctime_ns // 2)


@_explained
def stat(path: str) -> File | None:
    """The file at `path`, or None if there is none (a folder is none)."""
    if is_remote(path):
        system, key = _remote(path)
        info = system.get_file_info(key)
        return File(path, info.size, info.mtime_ns) if info.is_file else None
    return _local_file(path, os.stat(path)) if os.path.isfile(path) else None


@_explained
def _remote_listing(folder: str, recursive: bool) -> list[Any]:
    import pyarrow.fs

    system, key = _remote(folder)
    selector = pyarrow.fs.FileSelector(key, allow_not_found=True, recursive=recursive)
    return list(system.get_file_info(selector))


def names(folder: str) -> list[str]:
    """The sorted names of the files and folders in `folder`; none if it does not exist."""
    if is_remote(folder):
        # Arrow's listing of one level in Google's store leaves out the folders.
        infos = _remote_listing(folder, recursive=folder.startswith("gs://"))
        below = (info.path[len(_remote(folder)[1]) + 1 :] for info in infos)
        return sorted({path.partition("/")[0] for path in below} - {""})
    return sorted(os.listdir(folder)) if os.path.isdir(folder) else []


def walk(folder: str, enter: Callable[[str], bool] = lambda path: True) -> list[File]:
    """Every file below `folder`, sorted. Links are followed, except back into their own ancestry.

    Local folders for which `enter` is false are passed over.
    """
    if is_remote(folder):
        scheme = folder.split("://")[0]
        infos = _remote_listing(folder, recursive=True)
        return sorted(File(f"{scheme}://{i.path}", i.size, i.mtime_ns) for i in infos if i.is_file)
    return sorted(_walk_local(folder, (), enter)) if os.path.isdir(folder) else []


def _walk_local(
    folder: str, ancestors: tuple[str, ...], enter: Callable[[str], bool]
) -> Iterator[File]:
    real = os.path.realpath(folder)
    if any(f"{ancestor}/".startswith(f"{real.rstrip('/')}/") for ancestor in ancestors):
        return
    if len(ancestors) > MAX_DEPTH:
        raise InputError(f"{folder}: folders nest more than {MAX_DEPTH} deep. Flatten them.")
    for entry in list(os.scandir(folder)):
        if entry.is_symlink() and not os.path.exists(entry.path):
            yield File(entry.path, 0, -1)
        elif entry.is_file():
            yield _local_file(entry.path, entry.stat())
        elif entry.is_dir() and enter(entry.path):
            yield from _walk_local(entry.path, (*ancestors, real), enter)


@_explained
def read(path: str, start: int = 0, length: int | None = None) -> bytes:
    """The file's bytes, or `length` of them from `start`."""
    with reader(path) as stream:
        if start:
            stream.seek(start)
        return stream.read() if length is None else stream.read(length)


def reader(path: str) -> IO[bytes]:
    """The file as a seekable stream."""
    if is_remote(path):
        system, key = _remote(path)
        return system.open_input_file(key)
    return open(path, "rb")


def arrow_reader(path: str) -> pa.NativeFile:
    """The file for Arrow and Parquet to read.

    Their threads need the GIL to let go of a Python file, which aborts a process that is exiting.
    """
    return reader(path) if is_remote(path) else pa.OSFile(os.fsencode(path))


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


@contextlib.contextmanager
def create(path: str, *, durable: bool = True) -> Iterator[IO[bytes]]:
    """A stream whose content appears at `path` when the block ends without an error.

    With `durable`, the content is on the disk before the name is, so it survives a power cut.
    """
    if is_remote(path):
        # An Arrow upload cannot be abandoned: closing commits it, even while Ctrl-C unwinds. So it
        # starts only when the content is whole, in a thread that no signal interrupts.
        with tempfile.TemporaryFile() as staged, ThreadPoolExecutor(1) as thread:
            yield staged
            thread.submit(_upload, path, staged).result()
        return
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    temporary = os.path.join(folder, f".shardline-{uuid.uuid4().hex[:16]}.tmp")
    try:
        with open(temporary, "wb") as stream:
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        os.replace(temporary, path)
    except OSError as error:
        error.filename = error.filename or path
        raise
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)


def is_unfinished(path: str) -> bool:
    """Whether this is a file that `create` was writing, which a killed process leaves behind."""
    return bool(re.fullmatch(r"\.shardline-[0-9a-f]{16}\.tmp", posixpath.basename(path)))


def start_flush(stream: IO[bytes]) -> None:
    """Has the system begin to put what was written on the disk, without waiting for it."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@_explained
def _upload(path: str, staged: IO[bytes]) -> None:
    system, key = _remote(path)
    staged.seek(0)
    with system.open_output_stream(key, compression=None) as stream:
        shutil.copyfileobj(staged, stream, 8 << 20)


def write(path: str, content: bytes | str, *, durable: bool = True) -> None:
    with create(path, durable=durable) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


def sync_folder(folder: str) -> None:
    """Puts a local folder's list of names on the disk."""
    if not is_remote(folder):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def copy(source: str, target: str) -> None:
    with create(target) as stream:
        for block in blocks(source):
            stream.write(block)


@_explained
def share(source: str, target: str) -> None:
    """Gives an immutable file a second name: a hard link on a disk, a copy inside a store."""
    if is_remote(source):
        system, key = _remote(source)
        system.copy_file(key, _remote(target)[1])
        return
    os.makedirs(posixpath.dirname(target), exist_ok=True)
    remove(target)
    try:
        os.link(source, target)
    except OSError:  # FAT and many network mounts have no hard links.
        copy(source, target)


@_explained
def remove(path: str) -> None:
    """Deletes a file, or a folder with all in it, if it exists."""
    with contextlib.suppress(FileNotFoundError):
        if is_remote(path):
            system, key = _remote(path)
            if stat(path):
                system.delete_file(key)
            elif path.startswith("s3://"):
                system.delete_dir(key)
            else:  # Arrow cannot delete a folder in Google's store that has no marker object.
                for file in walk(path):
                    system.delete_file(_remote(file.path)[1])
        elif os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)


def write_table(path: str, table: pa.Table, *, durable: bool = True) -> None:
    """Stores an Arrow table in the IPC format."""
    with create(path, durable=durable) as stream, pa.ipc.new_file(stream, table.schema) as writer:
        writer.write_table(table)


def read_table(path: str) -> pa.Table:
    source = pa.py_buffer(read(path)) if is_remote(path) else pa.memory_map(path)
    return pa.ipc.open_file(source).read_all()
