"""Fixed-length binary records, such as CIFAR's: a label byte, then pixels that end the record."""

import math
from dataclasses import dataclass

from shardline.beam_jobs.sources.discovery.splits import split_of_file
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Layout, Listing, Reader
from shardline.beam_jobs.sources.packed.arrays import Arrays, Steps
from shardline.config.spec import Records
from shardline.errors import InputError
from shardline.fileformats import rejects

NEEDS = "the size of a record, with its label, as --record-bytes"
_DATA = (".bin", ".dat", ".raw", ".bin.gz", ".dat.gz", ".raw.gz")


@dataclass(frozen=True)
class FixedLength(Layout[None]):
    shape: tuple[int, ...]
    splits: dict[str, str | None]


def detect(tree: Tree) -> FixedLength | None:
    if (size := tree.data.records.record_bytes) is None:
        return None
    splits = {name: split_of_file(name) for name in tree.with_suffix(*_DATA) or tree.files}
    if "test" in splits.values():  # CIFAR-10 names only its test file: test_batch.bin.
        splits = {name: split or "train" for name, split in splits.items()}
    return FixedLength(list(splits), None, _shape(tree.data.records, size), splits)


def list_examples(tree: Tree, layout: FixedLength) -> Listing:
    settings, shape, readers = tree.data.records, layout.shape, list[Reader]()
    header, size = settings.header_bytes, settings.record_bytes or 1
    for name, split in layout.splits.items():
        file = tree.unpacked(name)
        count, rest = divmod(file.size - header, size)
        if rest or count < 1:
            raise InputError(
                f"{name}: {file.size:,} bytes are not a header of {header} and whole records of "
                f"{size:,}. Check --header-bytes and --record-bytes, or exclude the file."
            )
        pixels = Steps(file, header + size - math.prod(shape), size)
        labels = Steps(file, header + settings.label_offset, size)
        in_planes = settings.channels_first and shape[2] > 1
        readers += Arrays(name, split, pixels, labels, shape, in_planes).readers(count)
    reason, others = "Only .bin, .dat and .raw files are read.", tree.files.keys() - layout.files
    found = [rejects.ignored(name, "not records", reason) for name in others]
    return Listing(readers, findings=found, raw=True)


def _shape(settings: Records, size: int) -> tuple[int, ...]:
    room = size - settings.label_offset - 1
    if settings.image_shape:
        if settings.image_shape[2] in (1, 3) and math.prod(settings.image_shape) <= room:
            return tuple(settings.image_shape)
        raise InputError(
            f"image_shape {settings.image_shape} needs 1 or 3 channels and must fit in the "
            f"{room:,} bytes after the label. Check it and --record-bytes."
        )
    for channels in (1, 3):
        side = math.isqrt(max(room, 0) // channels)
        if side and side * side * channels == room:
            return side, side, channels
    raise InputError(
        f"The {room:,} bytes after the label are not a square image. Give --image-shape "
        "HEIGHT,WIDTH,CHANNELS."
    )
