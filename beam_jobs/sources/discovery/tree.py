"""The files of a source, listed once and shared by every format that looks at them."""

import copy
import functools
import gzip
import posixpath
import re
import shutil
import zlib
from collections.abc import Callable, Sequence

import pyarrow as pa

from shardline import tasks
from shardline.beam_jobs.sources.discovery import archives, clutter, mask_pairs, masks, usable
from shardline.beam_jobs.sources.discovery.names import stem
from shardline.beam_jobs.sources.discovery.pairing import IMAGE_FOLDERS, VIDEO_FOLDERS
from shardline.beam_jobs.sources.discovery.splits import split_named
from shardline.beam_jobs.sources.interface import LabelError
from shardline.beam_jobs.sources.parsing import read_text
from shardline.beam_jobs.versions.workspace import Workspace
from shardline.config.spec import Data, Split
from shardline.errors import InputError
from shardline.fileformats.rejects import Finding
from shardline.imaging import videos
from shardline.runtime import hashing, storage
from shardline.runtime.storage import File
from shardline.tasks.keypoints import Keypoints
from shardline.tasks.masks import Masks
from shardline.text import fold

_MEMORY = pa.schema({"stamp": pa.uint64(), "content": pa.binary()})
_NUMBER = re.compile(r"[-\d.]+")
_GZIP_START = b"\x1f\x8b\x08"


class Tree:
    """A source folder, or a source file with the images around it. Names are relative paths."""

    def __init__(
        self, data: Data, split: Split, work: str, classes: Sequence[str] = (), task: str = "auto"
    ) -> None:
        """`classes` and `task` are those that the dataset has already."""
        self.task = task if data.task == "auto" else tasks.named(data.task).name
        self.wants_points = self.task in ("auto", Keypoints.name)
        self.data, self.split, self.work, self.classes = data, split, work, classes
        self.source = storage.absolute(data.source)
        self.single = storage.stat(self.source)
        self.root = posixpath.dirname(self.source) if self.single else self.source
        self.findings: list[Finding] = []
        self._unpacked: dict[str, File] | None = None
        # A format that the user names is read without first sampling the files.
        self.format_is_given = data.format != "auto"
        self.reads_videos = False
        self.workspace: Workspace | None = None
        self._listed: dict[str, dict[str, File]] = {}

    def with_videos(self) -> "Tree":
        """The same files, of which the videos count among the images."""
        tree = copy.copy(self)
        tree.reads_videos = True
        tree._forget_cached()
        return tree

    def unpack(self) -> None:
        """Makes the source, which is an archive, stand for the folder that it holds."""
        assert self.single
        self._unpacked = archives.unpack(self.single, self.work)
        self.single, self.root = None, self.source
        self._listed.clear()
        self._forget_cached()

    def _forget_cached(self) -> None:
        for name, member in vars(Tree).items():
            if isinstance(member, functools.cached_property):
                vars(self).pop(name, None)

    @functools.cached_property
    def files(self) -> dict[str, File]:
        """The files that may hold labels: all, or the one that is the source."""
        if self.single:
            return {posixpath.basename(self.source): self.single}
        return self.around

    @functools.cached_property
    def around(self) -> dict[str, File]:
        """Every file in the source's folder."""
        return self.listed(self.root)

    @functools.cached_property
    def own_images(self) -> dict[str, File]:
        return self._only_images(self.around)

    @functools.cached_property
    def videos(self) -> list[str]:
        return list(filter(videos.is_video, self.around))

    @functools.cached_property
    def masks(self) -> set[str]:
        """Those of `own_images` that are the masks of others."""
        is_told = self.data.format == "folders" or bool(self.data.class_from)
        are_wanted = Masks.name in (self.data.format, self.data.task)
        stills = {n: f for n, f in self.own_images.items() if not videos.is_video(n)}
        return masks.among(stills, by_looks_alone=not is_told, by_names_alone=are_wanted)

    @functools.cached_property
    def mask_pairs(self) -> mask_pairs.Pairs:
        images = (name for name in self.own_images if name not in self.masks)
        return mask_pairs.pair(images if self.masks else (), self.masks)

    @functools.cached_property
    def shown(self) -> set[str]:
        """The files that a README or a notebook shows. Those with labels are still examples."""
        return clutter.shown_in_documents(self.around)

    @functools.cached_property
    def illustrations(self) -> set[str]:
        """Those of `own_images` that lie in folders of figures, screenshots and the like."""
        return clutter.illustrations(self.own_images, self.shown, self.classes)

    @functools.cached_property
    def photos(self) -> list[str]:
        """The other `own_images`, each of which should have labels."""
        others = self.masks | self.illustrations
        return [name for name in self.own_images if name not in others]

    @functools.cached_property
    def images(self) -> dict[str, File]:
        """The images that labels can refer to: in the source's folder, else in one beside it."""
        if self.data.images:
            if not storage.names(folder := storage.absolute(self.data.images)):
                raise InputError(f"{folder}: no such folder of images. Check `images`.")
            return self._only_images(self.listed(folder))
        if self.own_images or self._unpacked is not None:
            return self.own_images
        parent, found = posixpath.dirname(self.root), dict[str, File]()
        usual = IMAGE_FOLDERS | VIDEO_FOLDERS if self.reads_videos else IMAGE_FOLDERS
        for name in storage.names(parent):
            folder = f"{parent}/{name}"
            if (name.lower() in usual or split_named(name)) and folder != self.root:
                found |= self._only_images(self.listed(folder))
        return found

    def include(self, folder: str) -> None:
        """Adds a folder elsewhere, to which a file of the source leads."""
        if not f"{folder}/".startswith(f"{self.root}/") and storage.names(folder):
            found = self.listed(folder)
            self.around.update(found)
            self.own_images.update(self._only_images(found))
            for stale in ("images", "_stems"):
                vars(self).pop(stale, None)

    def remembered(self, name: str, stamp: int, work_out: Callable[[], bytes]) -> bytes:
        """The result of `work_out`: that of the last build, if it had the same `stamp`."""
        if not self.workspace:
            return work_out()
        for row in self.workspace.recall(name, _MEMORY).to_pylist():
            if row["stamp"] == stamp:
                return bytes(row["content"])
        self.workspace.remember(name, pa.table([[stamp], [content := work_out()]], _MEMORY))
        return content

    def with_suffix(self, *suffixes: str) -> list[str]:
        return [name for name in self.files if name.lower().endswith(suffixes)]

    def file(self, name: str) -> File:
        return self.files.get(name) or self.around[name]

    def text(self, name: str) -> str:
        """A file that the whole build depends on."""
        try:
            return read_text(self.file(name))
        except LabelError as error:
            raise InputError(f"{name}: {error}") from None

    def has_image(self, written: str) -> bool:
        return fold(posixpath.basename(written.replace("\\", "/"))) in self._stems

    def mentions_images(self, name: str) -> bool:
        """Whether the start of a text file names several of the images."""
        words = set(re.findall(r"[\w.-]+", self.sniff(name, 1 << 16).decode(errors="replace")))
        return sum(self.has_image(stem(word)) for word in words if not _NUMBER.fullmatch(word)) > 1

    def is_left_out(self, written: str) -> bool:
        """Whether a label's image was excluded, and so is not missing."""
        base = posixpath.basename(written.strip().replace("\\", "/"))
        return bool({stem(base), fold(base)} & self._excluded_stems)

    def sniff(self, name: str, length: int) -> bytes:
        """The start of a text file to search for ASCII in, whether it is UTF-8, -16 or -32."""
        return self.head(name, length).replace(b"\0", b"")

    def unpacked(self, name: str) -> File:
        """The file itself or, if it is gzipped, an unpacked copy in the work folder."""
        file = self.file(name)
        if storage.read(file.path, 0, len(_GZIP_START)) != _GZIP_START:
            return file
        path = f"{self.work}/unpacked/{hashing.of_text(*file):x}"
        if not storage.stat(path):
            try:
                with storage.reader(file.path) as packed, storage.create(path) as target:
                    shutil.copyfileobj(gzip.GzipFile(fileobj=packed), target, 1 << 20)
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise InputError(f"{name}: damaged gzip data ({error}). Fetch it again.") from None
        copy = storage.stat(path)
        assert copy
        return copy._replace(stamp=file.stamp)

    def head(self, name: str, length: int) -> bytes:
        """The first bytes of a file, unzipped if need be."""
        start = storage.read(self.file(name).path, 0, max(length, 4096))
        if not start.startswith(_GZIP_START):
            return start[:length]
        try:
            return zlib.decompressobj(31).decompress(start, length)
        except zlib.error:
            return b""

    @functools.cached_property
    def _stems(self) -> set[str]:
        return set(map(stem, self.images))

    @functools.cached_property
    def _excluded_stems(self) -> set[str]:
        return {stem(f.file) for f in self.findings if f.fault == "excluded"}

    def listed(self, folder: str) -> dict[str, File]:
        """The usable files below a folder. The others go to `findings`, once."""
        if folder not in self._listed:
            unpacked = self._unpacked if folder == self.root else None
            self._listed[folder], found = usable.files_in(folder, self.root, self.data, unpacked)
            self.findings += found
        return dict(self._listed[folder])

    def _only_images(self, files: dict[str, File]) -> dict[str, File]:
        return {
            name: file
            for name, file in files.items()
            if usable.is_image(name, file) or (self.reads_videos and videos.is_video(name))
        }
