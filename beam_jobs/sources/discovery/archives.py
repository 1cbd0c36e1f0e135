"""A .zip or .tar file as a source, unpacked into the work folder.

Each file is stored under a number. Its name in the archive is only ever a name, and links are
never made, so nothing in an archive can decide where bytes are written.
"""

import functools
import lzma
import posixpath
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from shardline.beam_jobs.sources.discovery import clutter
from shardline.beam_jobs.sources.discovery.names import suffix
from shardline.beam_jobs.sources.discovery.splits import split_named
from shardline.errors import InputError
from shardline.imaging import videos
from shardline.runtime import hashing, storage
from shardline.runtime.storage import File

ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_FILES = 2_000_000
MAX_BYTES = 200 << 30
# Past the first gigabyte, an archive may unpack to this many times its own size.
MAX_GROWTH = 200
_FILES_PER_FOLDER = 1000
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError)


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None
    """None for a link or a device."""


def unpack(archive: File, work: str) -> dict[str, File]:
    """The files by their names, below the one folder that holds them all if there is one."""
    folder, files = f"{work}/archive/{hashing.of_text(*archive):x}", dict[str, File]()
    total = 0
    try:
        with storage.sequential(archive.path) as stream:
            for count, (written, size, opened) in enumerate(_members(archive, stream), 1):
                _check_limits(archive, count, total := total + size)
                name = _checked_name(archive, written)
                path = f"{folder}/{count // _FILES_PER_FOLDER}/{count}"
                path += suffix(name) if videos.is_video(name) else ""  # Readers go by that.
                if opened and (content := opened()):
                    with content, storage.create(path, durable=False) as target:
                        shutil.copyfileobj(content, target, 1 << 20)
                files[name] = File(path, size, archive.stamp if opened else -1)
    except (*_DAMAGE, OSError, UnicodeDecodeError) as error:
        if isinstance(error, OSError) and error.errno:  # The disk's fault; gzip's errors have none.
            raise
        raise InputError(
            f"{archive.path} cannot be unpacked ({error}). Fetch it again, or unpack it yourself."
        ) from None
    tops = {name.partition("/")[:2] for name in files if not clutter.is_of_a_tool(name)}
    top, slash = tops.pop() if len(tops) == 1 else ("", "")
    prefix = top + slash if slash and not split_named(top) else ""
    return {name.removeprefix(prefix): files[name] for name in sorted(files)}


def _members(archive: File, stream: IO[bytes]) -> Iterator[_Member]:
    if archive.path.lower().endswith(".zip"):
        with zipfile.ZipFile(stream) as packed:
            infos = [info for info in packed.infolist() if not info.is_dir()]
            _check_limits(archive, len(infos), sum(info.file_size for info in infos))
            for info in infos:
                is_link = info.external_attr >> 28 == 0o12
                opened = None if is_link else functools.partial(packed.open, info)
                yield _Member(_zip_name(info), info.file_size, opened)
        return
    with tarfile.open(fileobj=stream) as tar:
        for member in (member for member in tar if not member.isdir()):
            # Tar stores the second of two hard links as a reference to the first.
            source = _linked(tar, member) if member.islnk() else member
            extract = functools.partial(tar.extractfile, source) if source.isfile() else None
            yield _Member(member.name, source.size, extract)


def _linked(tar: tarfile.TarFile, member: tarfile.TarInfo) -> tarfile.TarInfo:
    try:
        return tar.getmember(member.linkname)
    except KeyError:
        return member


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without setting the flag that says so."""
    try:
        return info.filename if info.flag_bits & 0x800 else info.filename.encode("cp437").decode()
    except UnicodeError:
        return info.filename


def _checked_name(archive: File, written: str) -> str:
    name = posixpath.normpath(written.replace("\\", "/"))
    if name.startswith(("/", "../")) or name.count("/") > storage.MAX_DEPTH:
        raise InputError(
            f"{archive.path} has a file named {written[:200]!r}, which lies outside the archive or "
            f"more than {storage.MAX_DEPTH} folders deep. Pack it again from inside its folder."
        )
    return name


def _check_limits(archive: File, files: int, size: int) -> None:
    most = min(MAX_BYTES, max(1 << 30, MAX_GROWTH * archive.size))
    if files > MAX_FILES or size > most:
        raise InputError(
            f"{archive.path} unpacks to more than {MAX_FILES:,} files or {most >> 20:,} MB, which "
            "is the limit for its size. If you trust it, unpack it and give the folder."
        )
