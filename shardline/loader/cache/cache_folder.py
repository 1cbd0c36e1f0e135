"""The folder of files that can be made again, kept within a size."""

import contextlib
import os
import shutil

from shardline.errors import InputError
from shardline.runtime import storage

_DEFAULT_SHARE_OF_DISK = 0.25


def folder() -> str:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    path = os.environ.get("SHARDLINE_CACHE") or os.path.join(home, "shardline")
    os.makedirs(path := os.path.join(os.path.abspath(path), "shardline-loader"), exist_ok=True)
    return path


def limit() -> int:
    """SHARDLINE_CACHE_GB, else a quarter of the space that the cache could have."""
    if given := os.environ.get("SHARDLINE_CACHE_GB"):
        try:
            return int(float(given) * 1e9)
        except ValueError:
            raise InputError(f'SHARDLINE_CACHE_GB is "{given}". Set it to a number.') from None
    used = sum(size for _, size, _ in _files())
    return int((shutil.disk_usage(folder()).free + used) * _DEFAULT_SHARE_OF_DISK)


def make_room(size: int) -> None:
    """Removes the least recently used files. One that is open stays readable until it is closed."""
    files = sorted(_files())
    excess = sum(length for _, length, _ in files) + size - limit()
    for _, length, path in files:
        if excess <= 0:
            return
        storage.remove(path)
        excess -= length


def _files() -> list[tuple[int, int, str]]:
    files = []
    for entry in list(os.scandir(folder())):
        with contextlib.suppress(FileNotFoundError):  # Another process may be making room too.
            files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    return files
