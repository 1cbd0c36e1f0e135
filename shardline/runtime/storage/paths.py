"""How a place is named, and what a listing says of a file."""

import os
from typing import NamedTuple

from shardline.errors import InputError


class File(NamedTuple):
    """A file as it was listed. `stamp` changes when its content may have; -1 is a broken link."""

    path: str
    size: int
    stamp: int


def is_remote(path: str) -> bool:
    return path.startswith(("s3://", "gs://"))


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
