"""Large JPEGs at an eighth of their size, kept from the build's decoding for the loader.

Decoding a JPEG at a small size still takes most of the time, as all its data must be unpacked. A
preview holds exactly the pixels that this would give, so losing one costs time and nothing else.
"""

import contextlib
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import xxhash
from PIL import Image

from shardline.dataset.manifest import PREVIEWS
from shardline.dataset.version import Dataset
from shardline.imaging import images
from shardline.runtime import storage

RATIO = 8
COLUMNS = ("checksum", "height", "width")
"""Of the index. They name a preview: the source's bytes, and the size at which it is stored."""
# From this size on, the search for copies decodes at an eighth too.
_LEAST_PIXELS = 1280 * 960
# A file that is small for its pixels is quick to decode, and its preview would add much to it.
_MOST_OF_FILE = 1 / 3
_CHECKSUM_BYTES = 8


def folder_of(root: str) -> str | None:
    """Where the dataset at `root` keeps them. In a bucket, fetching one would spare nothing."""
    return None if storage.is_remote(root) else f"{root}/{PREVIEWS}"


def is_worthwhile(image: Image.Image, file_bytes: int) -> bool:
    """Whether a JPEG file of this image gets a preview."""
    pixels = image.width * image.height
    preview_bytes = pixels * len(image.getbands()) / RATIO**2
    return pixels >= _LEAST_PIXELS and preview_bytes <= _MOST_OF_FILE * file_bytes


def decode(image: Image.Image, content: bytes) -> np.ndarray | None:
    """The preview of a JPEG file of this image; None if the file has a flaw."""
    return images.sound_jpeg(content, 1, colour=image.mode != "L")


def write(folder: str, row: Mapping[str, Any], pixels: np.ndarray | None) -> None:
    if pixels is not None:
        name, content = _name(row), pixels.tobytes()
        storage.write(f"{folder}/{name}", content + _seal(name, content), durable=False)


def read(folder: str, row: Mapping[str, Any]) -> np.ndarray | None:
    """The pixels [H,W,C]; None if they are missing or damaged."""
    name = _name(row)
    with contextlib.suppress(OSError):
        stored = memoryview(storage.read(f"{folder}/{name}"))
        content, seal = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
        if seal == _seal(name, content):
            sides = math.ceil(row["height"] / RATIO), math.ceil(row["width"] / RATIO)
            return np.frombuffer(content, np.uint8).reshape(*sides, -1)
    return None


def folder_for(dataset: Dataset) -> str | None:
    """The folder with a version's previews, if there are any."""
    folder, info = folder_of(dataset.path.rpartition("/")[0]), dataset.manifest.images
    return folder if folder and info and os.path.isdir(folder) else None


def keep_only(dataset: Dataset) -> None:
    """Removes the previews of all images but this version's."""
    if folder := folder_for(dataset):
        unwanted = set(storage.names(folder))
        for rows in dataset.read_index(COLUMNS).to_batches():
            unwanted -= set(map(_name, rows.to_pylist()))
        for name in unwanted:
            storage.remove(f"{folder}/{name}")


def _name(row: Mapping[str, Any]) -> str:
    return "{checksum:016x}-{width}x{height}".format_map(row)


def _seal(name: str, content: bytes | memoryview) -> bytes:
    digest = xxhash.xxh3_64(name.encode())
    digest.update(content)
    return digest.digest()
