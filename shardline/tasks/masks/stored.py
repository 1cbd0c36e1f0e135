"""A mask on its way into a record.

While a source is listed, each mask is spooled as a PNG that numbers its own classes from 0. Only
the writer reads that again, when the dataset's numbers and the image's stored size are known.
"""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from PIL import ExifTags, Image, ImageOps

from shardline.imaging import images
from shardline.runtime import hashing, storage
from shardline.tasks.task import Row

IGNORED = 255


class Mask(NamedTuple):
    """A spooled mask. The lists have an entry for each of its classes."""

    names: Sequence[str]
    shares: Sequence[float]
    regions: Sequence[int]
    """A hash of the class's pixels."""
    height: int
    width: int
    is_upright: bool
    """Whether it is known not to need the turn that EXIF gives its image."""
    checksum: int
    path: str
    start: int
    length: int


_TYPES = (
    *map(pa.list_, (pa.string(), pa.float32(), pa.uint64())),
    *(pa.int32(), pa.int32(), pa.bool_(), pa.uint64(), pa.string(), pa.int64(), pa.int64()),
)
LISTED = pa.schema({f"mask_{name}": t for name, t in zip(Mask._fields, _TYPES, strict=True)})


def measured(numbers: np.ndarray, count: int) -> tuple[list[float], list[int]]:
    """The `shares` and `regions` of the classes from 0 up to `count`."""
    flat = numbers.ravel()
    edges = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1, [flat.size]])
    runs, regions = flat[edges[:-1]], np.zeros(IGNORED + 1, np.uint64)
    np.add.at(regions, runs, hashing.mix(edges[:-1], edges[1:]))
    shares = np.bincount(runs, np.diff(edges), count) / flat.size
    return shares[:count].tolist(), regions[:count].tolist()


def encoded(numbers: np.ndarray) -> bytes:
    return images.encode(Image.fromarray(numbers), "png")


def decoded(content: bytes) -> np.ndarray:
    """uint8 [H,W]"""
    with images.opened(content) as image:
        return np.asarray(image)


def from_source(row: Row) -> np.ndarray:
    """The mask of a row that is about to be written, as its record will have it."""
    content = storage.read(row["mask_path"], row["mask_start"], row["mask_length"])
    mask: Image.Image = Image.open(io.BytesIO(content))
    mask.getexif()[ExifTags.Base.Orientation] = row["mask_turn"]
    mask = ImageOps.exif_transpose(mask)
    mask = mask.resize((row["width"], row["height"]), Image.Resampling.NEAREST)
    numbers = np.full(IGNORED + 1, IGNORED, np.uint8)
    numbers[: len(row["mask_classes"])] = row["mask_classes"]
    return numbers[np.asarray(mask)]


def for_record(row: Row) -> bytes:
    return encoded(from_source(row))
