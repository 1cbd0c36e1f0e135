"""IDX, the format of MNIST: a file of images and a file of labels, gzipped or not."""

import functools
import math
import re
import struct
from collections.abc import Iterator

from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.indexing.references import Spool
from shardline.beam_jobs.sources import base
from shardline.beam_jobs.sources.base import Example, Item, Listing, Reader
from shardline.beam_jobs.sources.tree import Tree
from shardline.errors import InputError
from shardline.runtime import storage
from shardline.runtime.storage import File

_IMAGES = (b"\0\0\x08\x03", b"\0\0\x08\x04")
_NAME = re.compile(r"(?i)(idx\d?|ubyte)(\.gz)?$")
_LABELS = (b"\0\0\x08\x01",)


def recognise(tree: Tree) -> bool:
    return bool(_with_magic(tree, list(tree.files), _IMAGES))


def _with_magic(tree: Tree, names: list[str], magics: tuple[bytes, ...]) -> dict[str, str]:
    """Files by the name of their set. A file kept both zipped and unzipped counts once."""
    likely = [name for name in names if _NAME.search(name[-9:])]
    return {
        re.sub(r"images?|labels?|idx\d?|ubyte|gz|[^a-z0-9]", "", name.lower().rpartition("/")[2])
        + (base.split_of_folder(name) or ""): name
        for name in sorted(likely, reverse=True)
        if tree.head(name, 4) in magics
    }


def list_examples(tree: Tree) -> Listing:
    if not (images := _with_magic(tree, list(tree.files), _IMAGES)):
        raise InputError(
            f"{tree.source} has no IDX file of images, such as train-images-idx3-ubyte."
        )
    labels = _with_magic(tree, list(tree.around), _LABELS)
    readers: list[Reader] = []
    for key, name in sorted(images.items()):
        if key not in labels:
            raise InputError(f"{name} has no IDX file of labels beside it. Add one, or exclude it.")
        pixels, classes = tree.unpacked(name), tree.unpacked(labels[key])
        sizes, (count,) = _dimensions(name, pixels), _dimensions(labels[key], classes)
        shape = (*sizes[1:], 1)[:3]
        if sizes[0] != count:
            raise InputError(
                f"{name} has {sizes[0]:,} images but {labels[key]} has {count:,} labels. Fetch "
                "both again."
            )
        if shape[2] not in (1, 3) or not math.prod(shape):
            raise InputError(f"{name} holds arrays of shape {shape}, not grey or RGB images.")
        read = functools.partial(_read, name, pixels, 4 + 4 * len(sizes), shape, classes)
        readers += [functools.partial(read, span) for span in base.chunks(range(count), 20_000)]
    return Listing(readers, raw=True)


def _dimensions(name: str, file: File) -> tuple[int, ...]:
    header = storage.read(file.path, 0, 20).ljust(20, b"\0")
    sizes = struct.unpack_from(f">{header[3]}I", header, 4)
    if (expected := 4 + 4 * len(sizes) + math.prod(sizes)) != file.size:
        raise InputError(
            f"{name} has {file.size:,} bytes where its header promises {expected:,}. "
            "Fetch it again."
        )
    return sizes


def _read(
    name: str,
    pixels: File,
    header: int,
    shape: tuple[int, ...],
    classes: File,
    span: range,
    spool: Spool,
) -> Iterator[Item]:
    size, split = math.prod(shape), base.split_of_file(name)
    for i, label in zip(span, storage.read(classes.path, 8 + span.start, len(span)), strict=True):
        image = references.part(pixels, header + i * size, size, shape)
        yield Example(f"{name}#{i}", image, str(label), split=split, anonymous=True)
