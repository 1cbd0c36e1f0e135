"""Fixed-length binary records, such as CIFAR's: a label byte, then pixels that end the record."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.indexing.references import Spool
from shardline.beam_jobs.sources import base
from shardline.beam_jobs.sources.base import Example, Item, Listing, Reader
from shardline.beam_jobs.sources.tree import Tree
from shardline.config.spec import Records
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.runtime import storage
from shardline.runtime.storage import File

_BYTES_PER_READER = 16 << 20
_DATA = (".bin", ".dat", ".raw", ".bin.gz", ".dat.gz", ".raw.gz")


def recognise(tree: Tree) -> bool:
    return tree.data.records.record_bytes is not None


def list_examples(tree: Tree) -> Listing:
    layout = tree.data.records
    if layout.record_bytes is None:
        raise InputError("Binary records need their size. Give --record-bytes, label included.")
    shape = _shape(layout, layout.record_bytes)
    names = tree.with_suffix(*_DATA) or list(tree.files)
    tested = any(base.split_of_file(name) == "test" for name in names)
    readers: list[Reader] = []
    for name in names:
        file = tree.unpacked(name)
        count, rest = divmod(file.size - layout.header_bytes, layout.record_bytes)
        if rest or count < 1:
            raise InputError(
                f"{name}: {file.size:,} bytes are not a header of {layout.header_bytes} and whole "
                f"records of {layout.record_bytes:,}. Check --header-bytes and --record-bytes, or "
                "exclude the file."
            )
        # CIFAR-10 names only its test file: data_batch_1.bin ... test_batch.bin.
        split = base.split_of_file(name) or ("train" if tested else None)
        read = functools.partial(_read, name, file, layout, shape, split)
        most = min(20_000, max(1, _BYTES_PER_READER // layout.record_bytes))
        readers += [functools.partial(read, span) for span in base.chunks(range(count), most)]
    reason = "Only .bin, .dat and .raw files are read."
    others = [rejects.ignored(name, "not records", reason) for name in tree.files.keys() - names]
    return Listing(readers, findings=others, raw=True)


def _shape(layout: Records, size: int) -> tuple[int, ...]:
    room = size - layout.label_offset - 1
    if layout.image_shape:
        if layout.image_shape[2] in (1, 3) and math.prod(layout.image_shape) <= room:
            return tuple(layout.image_shape)
        raise InputError(
            f"image_shape {layout.image_shape} needs 1 or 3 channels and must fit in the {room:,} "
            "bytes after the label. Check it and --record-bytes."
        )
    for channels in (1, 3):
        side = math.isqrt(max(room, 0) // channels)
        if side and side * side * channels == room:
            return side, side, channels
    raise InputError(
        f"The {room:,} bytes after the label are not a square image. Give --image-shape "
        "HEIGHT,WIDTH,CHANNELS."
    )


def _read(
    name: str,
    file: File,
    layout: Records,
    shape: tuple[int, ...],
    split: str | None,
    span: range,
    spool: Spool,
) -> Iterator[Item]:
    size, length = layout.record_bytes or 0, math.prod(shape)
    content = storage.read(file.path, layout.header_bytes + span.start * size, len(span) * size)
    for i, record in zip(span, np.frombuffer(content, np.uint8).reshape(-1, size), strict=True):
        if layout.channels_first and shape[2] > 1:
            image = spool.add(record[-length:].reshape(shape[2], *shape[:2]).transpose(1, 2, 0))
        else:
            end = layout.header_bytes + (i + 1) * size
            image = references.part(file, end - length, length, shape)
        label = str(record[layout.label_offset])
        yield Example(f"{name}#{i}", image, label, split=split, anonymous=True)
