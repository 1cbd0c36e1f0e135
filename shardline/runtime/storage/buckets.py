"""Files in S3 and Google Cloud Storage, made to behave as those on a disk do."""

import contextlib
import errno
import functools
import io
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, ParamSpec, TypeVar, cast

from shardline.errors import InputError
from shardline.runtime.storage.clients import RETRY_SECONDS, locate
from shardline.runtime.storage.paths import File

P = ParamSpec("P")
T = TypeVar("T")
_OPEN_ATTEMPTS = 20

# Called before each change to a bucket. A lease puts one here, which raises once it is lost.
guards: list[Callable[[], None]] = []


def _explained(call: Callable[P, T]) -> Callable[P, T]:
    """Arrow's clients retry whatever may pass, so a failure that comes at once is a refusal."""

    @functools.wraps(call)
    def explaining(*args: P.args, **kwargs: P.kwargs) -> T:
        start = time.monotonic()
        try:
            return call(*args, **kwargs)
        except OSError as error:
            is_refusal = time.monotonic() - start < RETRY_SECONDS / 4
            if not is_refusal or error.errno not in (None, errno.EACCES, errno.EPERM):
                raise
            raise InputError(
                f"{args[0]}: the store refuses. Check the bucket's name and your credentials. It "
                f"says: {error}"
            ) from None

    return explaining


@_explained
def stat(path: str) -> File | None:
    client, key = locate(path)
    info = client.get_file_info(key)
    return File(path, info.size, info.mtime_ns) if info.is_file else None


@_explained
def _listing(folder: str, recursive: bool) -> list[Any]:
    import pyarrow.fs

    client, key = locate(folder)
    selector = pyarrow.fs.FileSelector(key, allow_not_found=True, recursive=recursive)
    return list(client.get_file_info(selector))


def names(folder: str) -> list[str]:
    scheme, key = folder.split("://", 1)
    # Arrow's listing of one level in Google's store leaves out the folders.
    below = (info.path[len(key) + 1 :] for info in _listing(folder, recursive=scheme == "gs"))
    return sorted({path.partition("/")[0] for path in below} - {""})


def walk(folder: str) -> Iterator[File]:
    scheme, infos = folder.split("://")[0], _listing(folder, recursive=True)
    return (File(f"{scheme}://{i.path}", i.size, i.mtime_ns) for i in infos if i.is_file)


def arrow_reader(path: str) -> Any:
    client, key = locate(path)
    for _ in range(_OPEN_ATTEMPTS):
        # In Google's store, a file that is replaced while it is being opened comes back closed.
        if not (file := client.open_input_file(key)).closed:
            return file
    raise ConnectionError(f"{path} keeps being replaced while it is read. Try again.")


class _Reader(io.RawIOBase):
    """Seeks only in order to read. In Google's store, a seek to the end of a file is an error."""

    def __init__(self, file: Any) -> None:
        self._file, self._size, self._position = file, file.size(), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = self._size - self._position
        if (wanted := left if size is None or size < 0 else min(size, left)) <= 0:
            return b""
        if self._file.tell() != self._position:
            self._file.seek(self._position)
        data = self._file.read(wanted)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()


def reader(path: str) -> IO[bytes]:
    return cast(IO[bytes], _Reader(arrow_reader(path)))


@_explained
def read(path: str, start: int, length: int | None) -> bytes:
    with reader(path) as stream:
        stream.seek(start)
        return stream.read(-1 if length is None else length)


def _check_guards() -> None:
    for guard in tuple(guards):
        guard()


@contextlib.contextmanager
def create(path: str) -> Iterator[IO[bytes]]:
    # An Arrow upload cannot be abandoned: closing commits it, even while Ctrl-C unwinds. So it
    # starts only when the content is whole, in a thread that no signal interrupts. That thread has
    # its own descriptor, because a second Ctrl-C would close ours under it.
    with tempfile.TemporaryFile() as staged, ThreadPoolExecutor(1) as thread:
        yield staged
        staged.seek(0)
        _check_guards()
        thread.submit(_upload, path, os.dup(staged.fileno())).result()


@_explained
def _upload(path: str, descriptor: int) -> None:
    with open(descriptor, "rb") as staged:
        staged.seek(0)
        client, key = locate(path)
        with client.open_output_stream(key, compression=None) as stream:
            shutil.copyfileobj(staged, stream, 8 << 20)


@_explained
def touch(path: str) -> None:
    """Writes an empty file, whatever the guards say."""
    client, key = locate(path)
    client.open_output_stream(key, compression=None).close()


@_explained
def delete(path: str) -> None:
    """Deletes a file if it exists, whatever the guards say."""
    client, key = locate(path)
    with contextlib.suppress(FileNotFoundError):
        client.delete_file(key)


def share(source: str, target: str) -> None:
    _check_guards()
    _copy(source, target)


@_explained
def _copy(source: str, target: str) -> None:
    client, key = locate(source)
    client.copy_file(key, locate(target)[1])


def remove(path: str) -> None:
    _check_guards()
    if stat(path):
        delete(path)
    else:
        _delete_folder(path)


@_explained
def _delete_folder(folder: str) -> None:
    if folder.startswith("s3://"):
        client, key = locate(folder)
        with contextlib.suppress(FileNotFoundError):
            client.delete_dir(key)
    else:  # Arrow cannot delete a folder in Google's store that has no marker object.
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(delete, (file.path for file in walk(folder))))
