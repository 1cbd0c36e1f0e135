"""WebDataset: tar files in which the files of an example share a name, as 7.jpg and 7.cls do."""

import contextlib
import functools
import itertools
import json
import posixpath
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.indexing.references import Spool
from shardline.beam_jobs.sources.discovery.names import suffix
from shardline.beam_jobs.sources.discovery.splits import split_of_file
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, Item, LabelError, Layout, Listing
from shardline.beam_jobs.sources.parsing import expecting, label_text
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.imaging import images
from shardline.runtime import storage
from shardline.runtime.storage import File

NEEDS = "tar files of NAME.jpg, each followed by NAME.cls or by a NAME.json with a label"
MAX_LABEL_BYTES = 1 << 20
# The endings of files that hold only the class, and the keys for it in a JSON file.
_LABEL_NAMES = (
    "cls",
    "class",
    "label",
    "target",
    "cls.txt",
    "label.txt",
    "class.txt",
    "output.cls",
)
_CLASS_FILES = ("classnames.txt", "classes.txt")
_SNIFFED = 5


@dataclass(frozen=True)
class WebDataset(Layout[None]):
    classes: list[str]
    """Empty if the source names none. The numbers are then the names."""


class _Sample(NamedTuple):
    key: str
    images: list[tarfile.TarInfo]
    texts: dict[str, bytes]
    """The files that may hold its label, by their endings."""


def detect(tree: Tree) -> WebDataset | None:
    def holds_examples(name: str) -> bool:
        with contextlib.suppress(InputError):
            samples = _samples(name, tree.files[name], is_glance=True)
            for sample in itertools.islice(samples, _SNIFFED):
                with contextlib.suppress(LabelError):
                    if sample.images and _label(sample, _fields(sample)):
                        return True
        return False

    names = tree.with_suffix(".tar", ".tar.gz", ".tgz")
    # Shards differ only by their numbers. One that is damaged must not be passed over.
    series = functools.partial(re.sub, r"\d+", "")
    kinds = {series(name) for name in names[:50] + names[50:][-50:] if holds_examples(name)}
    shards = [name for name in names if kinds and (series(name) in kinds or holds_examples(name))]
    if not shards:
        return None
    lists = [name for name in tree.files if posixpath.basename(name).lower() in _CLASS_FILES]
    classes = tree.text(lists[0]).strip().splitlines() if lists else []
    return WebDataset([*shards, *lists[:1]], None, classes)


def list_examples(tree: Tree, layout: WebDataset) -> Listing:
    shards = (name for name in layout.files if suffix(name) != ".txt")
    readers = [functools.partial(_read, n, tree.unpacked(n), layout.classes) for n in shards]
    return Listing(readers, layout.classes)


def _read(shard: str, file: File, classes: list[str], spool: Spool) -> Iterator[Item]:
    names = {str(number): name for number, name in enumerate(classes)}
    for sample in _samples(shard, file):
        name = label_text(f"{shard}/{sample.images[0].name if sample.images else sample.key}")
        try:
            label = _label(sample, fields := _fields(sample))
            if label and len(sample.images) != 1:
                raise LabelError(f"it has {len(sample.images)} images. Give each example one.")
        except LabelError as error:
            yield rejects.rejected(name, "unreadable label", str(error))
            continue
        if label:
            image = references.part(file, sample.images[0].offset_data, sample.images[0].size)
            label, split = names.get(label, label), split_of_file(shard)
            yield Example(name, image, label, origin=shard, split=split, columns=fields)
        else:
            yield rejects.ignored(name, "unlabelled", "No .cls or .json file gives its class.")


def _samples(name: str, file: File, *, is_glance: bool = False) -> Iterator[_Sample]:
    """With `is_glance`, the file may be gzipped, and only as much is fetched as is asked for."""
    opened = storage.reader if is_glance else storage.sequential
    mode: Any = "r|*" if is_glance else "r:"
    try:
        with opened(file.path) as stream, tarfile.open(None, mode, stream) as tar:
            for key, members in itertools.groupby(filter(_is_data, tar), _key):
                yield _sample(tar, key, members)
            # `tarfile` takes a damaged or missing header for the end.
            if not is_glance and storage.read(file.path, tar.offset, 512) != bytes(512):
                raise tarfile.ReadError("it breaks off")
    except (tarfile.TarError, EOFError, zlib.error, ValueError, OverflowError) as error:
        raise InputError(f"{name}: damaged tar file ({error}). Fetch it again.") from None


def _is_data(member: tarfile.TarInfo) -> bool:
    return member.isfile() and not posixpath.basename(member.name).startswith(".")


def _key(member: tarfile.TarInfo) -> str:
    """The path up to the first dot of the file's name."""
    folder, file = posixpath.split(member.name)
    return posixpath.join(folder, file.partition(".")[0])


def _sample(tar: tarfile.TarFile, key: str, members: Iterable[tarfile.TarInfo]) -> _Sample:
    sample = _Sample(key, [], {})
    for member in members:
        ending = posixpath.basename(member.name).partition(".")[2].lower()
        if suffix(member.name) in images.EXTENSIONS:
            sample.images.append(member)
        elif ending in (*_LABEL_NAMES, "json") and (stream := tar.extractfile(member)):
            sample.texts[ending] = stream.read(MAX_LABEL_BYTES)
    return sample


def _fields(sample: _Sample) -> dict[str, Any]:
    with expecting("a JSON object"):
        content = json.loads(sample.texts.get("json", "{}"))
    return content if isinstance(content, dict) else {}


def _label(sample: _Sample, fields: dict[str, Any]) -> str:
    said = fields | {end: text.decode(errors="replace") for end, text in sample.texts.items()}
    label = next((said[name] for name in _LABEL_NAMES if name in said), None)
    if isinstance(label, list | dict):
        raise LabelError("its label is not one class. Give a name or a number.")
    return label_text(label)
