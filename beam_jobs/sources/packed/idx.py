"""IDX, the format of MNIST: a file of images and a file of labels, gzipped or not."""

import math
import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass

from shardline.beam_jobs.sources.discovery.splits import split_of_file, split_of_folder
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Layout, Listing, Reader
from shardline.beam_jobs.sources.packed.arrays import Arrays, Steps
from shardline.errors import InputError
from shardline.runtime import storage
from shardline.runtime.storage import File

NEEDS = "a file of images such as train-images-idx3-ubyte"
_IMAGES = (b"\0\0\x08\x03", b"\0\0\x08\x04")
_NAME = re.compile(r"(?i)(idx\d?|ubyte)(\.gz)?$")
_LABELS = (b"\0\0\x08\x01",)


@dataclass(frozen=True)
class Idx(Layout[None]):
    labels: dict[str, str]
    """For each file of images, the file of its labels."""


def detect(tree: Tree) -> Idx | None:
    if not (images := _with_magic(tree, tree.files, _IMAGES)):
        return None
    labels = _with_magic(tree, tree.around, _LABELS)
    if lone := sorted(images[key] for key in images.keys() - labels.keys()):
        raise InputError(f"{lone[0]} has no IDX file of labels beside it. Add one, or exclude it.")
    pairs = {images[key]: labels[key] for key in sorted(images)}
    return Idx([*pairs, *pairs.values()], None, pairs)


def _with_magic(tree: Tree, names: Iterable[str], magics: tuple[bytes, ...]) -> dict[str, str]:
    """Files by the name of their set. A file kept both zipped and unzipped counts once."""
    likely = [name for name in names if _NAME.search(name[-9:])]
    return {
        re.sub(r"images?|labels?|idx\d?|ubyte|gz|[^a-z0-9]", "", name.lower().rpartition("/")[2])
        + (split_of_folder(name) or ""): name
        for name in sorted(likely, reverse=True)
        if tree.head(name, 4) in magics
    }


def list_examples(tree: Tree, layout: Idx) -> Listing:
    readers: list[Reader] = []
    for name, partner in layout.labels.items():
        images, labels = tree.unpacked(name), tree.unpacked(partner)
        sizes, (count,) = _dimensions(name, images), _dimensions(partner, labels)
        shape = (*sizes[1:], 1)[:3]
        if sizes[0] != count:
            raise InputError(
                f"{name} has {sizes[0]:,} images but {partner} has {count:,} labels. Fetch "
                "both again."
            )
        if shape[2] not in (1, 3) or not math.prod(shape):
            raise InputError(f"{name} holds arrays of shape {shape}, not grey or RGB images.")
        pixels = Steps(images, 4 + 4 * len(sizes), math.prod(shape))
        arrays = Arrays(name, split_of_file(name), pixels, Steps(labels, 8, 1), shape)
        readers += arrays.readers(count)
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
