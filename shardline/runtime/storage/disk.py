"""Files on a local disk."""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from shardline.errors import InputError
from shardline.runtime.storage.paths import File

MAX_DEPTH = 64


def _file(path: str, status: os.stat_result) -> File:
    # The change time also catches a rewrite that kept the modification time, as `cp -p` does.
    return File(path, status.st_size, status.st_mtime_ns // 2 + status.st_ctime_ns // 2)


def stat(path: str) -> File | None:
    return _file(path, os.stat(path)) if os.path.isfile(path) else None


def names(folder: str) -> list[str]:
    return sorted(os.listdir(folder)) if os.path.isdir(folder) else []


def walk(folder: str, enter: Callable[[str], bool]) -> Iterable[File]:
    return _below(folder, (), enter) if os.path.isdir(folder) else []


def _below(folder: str, ancestors: tuple[str, ...], enter: Callable[[str], bool]) -> Iterator[File]:
    real = os.path.realpath(folder)
    if any(f"{ancestor}/".startswith(f"{real.rstrip('/')}/") for ancestor in ancestors):
        return
    if len(ancestors) > MAX_DEPTH:
        raise InputError(f"{folder}: folders nest more than {MAX_DEPTH} deep. Flatten them.")
    for entry in list(os.scandir(folder)):
        if entry.is_symlink() and not os.path.exists(entry.path):
            yield File(entry.path, 0, -1)
        elif entry.is_file():
            yield _file(entry.path, entry.stat())
        elif entry.is_dir() and enter(entry.path):
            yield from _below(entry.path, (*ancestors, real), enter)


def start_read(path: str, start: int, length: int) -> None:
    """Has the system begin to fetch these bytes from the disk, without waiting for them."""
    if hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError):  # Reading them will say what is wrong.
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.posix_fadvise(descriptor, start, length, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(descriptor)


def read(path: str, start: int, length: int | None) -> bytes:
    with open(path, "rb") as stream:
        if start:
            stream.seek(start)
        return stream.read(length)


@contextlib.contextmanager
def create(path: str, durable: bool) -> Iterator[IO[bytes]]:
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
    return bool(re.fullmatch(r"\.shardline-[0-9a-f]{16}\.tmp", os.path.basename(path)))


def start_flush(stream: IO[bytes]) -> None:
    """Has the system begin to put what was written on the disk, without waiting for it."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def share(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    remove(target)
    try:
        os.link(source, target)
    except OSError:  # FAT and many network mounts have no hard links.
        with open(source, "rb") as original, create(target, durable=True) as stream:
            shutil.copyfileobj(original, stream)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)
