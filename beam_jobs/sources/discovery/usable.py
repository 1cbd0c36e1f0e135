"""Which files of a folder a source can use, and which of those are images."""

import fnmatch
import posixpath
from collections.abc import Mapping

from shardline import dataset
from shardline.beam_jobs.sources.discovery import clutter
from shardline.beam_jobs.sources.discovery.names import suffix
from shardline.config.spec import Data
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.imaging import images, videos
from shardline.runtime import storage
from shardline.runtime.storage import File
from shardline.text import fold

_NEVER_IMAGES = {
    ".txt", ".xml", ".json", ".jsonl", ".csv", ".tsv", ".yaml", ".yml", ".md", ".py", ".gz", ".zip",
    ".parquet", ".npy", ".toml", ".ipynb", ".xlsx", ".log", ".arrow", ".mat",
    *videos.EXTENSIONS,
}  # fmt: skip


def files_in(
    folder: str, root: str, data: Data, unpacked: Mapping[str, File] | None
) -> tuple[dict[str, File], list[Finding]]:
    """The usable files by their paths from `root`, and why the others are not.

    `unpacked` has the files already, where the folder is an archive.
    """

    def enter(path: str) -> bool:
        return not clutter.is_of_a_tool(path[inner:]) and not dataset.versions(path)

    inner, kept, found = len(folder.rstrip("/")) + 1, {}, []
    prefix = "" if folder == root else posixpath.relpath(folder, root) + "/"
    if (named := unpacked) is None:
        named = {prefix + file.path[inner:]: file for file in storage.walk(folder, enter)}
    for name, file in named.items():
        if file.path == data.corrections:
            continue
        if finding := _unusable(name, file, data):
            found.append(finding)
        else:
            kept[name] = file
    return kept, found


def is_image(name: str, file: File) -> bool:
    if (ending := suffix(name)) in images.EXTENSIONS:
        return True
    if ending in _NEVER_IMAGES:
        return False
    try:
        with images.opened(storage.read(file.path, 0, 1 << 18)):
            return True
    except (images.ImageError, PermissionError):
        return False


def _unusable(name: str, file: File, data: Data) -> Finding | None:
    readable = name if name.isascii() else name.encode(errors="replace").decode()
    if clutter.is_of_a_tool(name):
        return rejects.ignored(readable, rejects.CLUTTER, "A hidden or system file, or a log.")
    if _is_excluded(name, data):
        return rejects.ignored(readable, "excluded", "It matches a pattern of `exclude`.")
    if readable == name and file.stamp != -1:
        return None
    report = rejects.rejected if suffix(name) in images.EXTENSIONS else rejects.ignored
    if readable != name:
        return report(readable, "bad file name", "Its name is not valid Unicode. Rename it.")
    return report(name, "broken link", "The link leads nowhere, or is in an archive. Replace it.")


def _is_excluded(name: str, data: Data) -> bool:
    """Whether a pattern of `exclude` matches the path, a folder on it or the file's name."""
    if not data.exclude:
        return False
    patterns = (fold(p.replace("\\", "/").removeprefix("./").rstrip("/")) for p in data.exclude)
    path = f"/{fold(name)}/"
    return any(f"/{p}/" in path or fnmatch.fnmatchcase(path, f"*/{p}/*") for p in patterns)
