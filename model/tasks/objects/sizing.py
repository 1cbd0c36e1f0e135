"""Sizing a network to its training data."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from shardline.dataset import Dataset
from shardline.errors import InputError
from shardline.imaging import letterboxing
from shardline.imaging.letterboxing import Size

# Images are shrunk until objects of the smallest class are this many pixels across.
_OBJECT_PIXELS = 16
_LEAST_SIDE, _MOST_SIDE = 192, 640
# In pixels. A thinner image can fall between the rows of a letterbox, and cannot be cropped.
_THINNEST = 2


class Objects(NamedTuple):
    """Sizes of the training objects, in pixels of the network's input."""

    size: Size
    usual: tuple[float, float]
    smallest: float
    largest: float


def input_size(dataset: Dataset, longer_side: float) -> Size:
    """The usual shape of the images, with this longer side unless they would then vanish."""
    info = dataset.manifest.images
    assert info
    least_scale = min(1, _THINNEST / min(info.height, info.width))
    scale = max(longer_side / max(info.height, info.width), least_scale)
    if scale == 1:
        return max(info.height, _THINNEST), max(info.width, _THINNEST)
    height, width = (
        max(16, 16 * math.ceil(side * scale / 16 - 0.01)) for side in (info.height, info.width)
    )
    return height, width


def native_side(dataset: Dataset) -> int:
    info = dataset.manifest.images
    return max(info.height, info.width) if info else 0


def measure_objects(dataset: Dataset, fold: int, longer_side: int | None) -> Objects:
    """Chooses the input size, unless its longer side is given, and measures objects in it."""
    rows = dataset.read_index(
        ["boxes", "classes", "height", "width"], dataset.stored_splits("train", fold)
    )
    classes = pc.list_flatten(rows["classes"]).to_numpy()
    if not len(classes):
        raise InputError(
            f"{dataset.path} has no objects in train. Check the labels and rejects.csv."
        )
    counts = pc.list_value_length(rows["classes"]).to_numpy()
    sides = np.stack([rows[side].to_numpy().repeat(counts) for side in ("height", "width")], axis=1)
    boxes = pc.list_flatten(rows["boxes"]).to_numpy().reshape(-1, 4)

    def within(size: Size) -> Objects:
        pixels = (
            (boxes[:, 2:] - boxes[:, :2])
            * sides
            * letterboxing.fit(sides[:, :1], sides[:, 1:], size)
        )
        across = np.sqrt(pixels.prod(axis=1))
        smallest = min(np.median(across[classes == label]) for label in np.unique(classes))
        height, width = np.median(pixels, axis=0).tolist()
        return Objects(
            size, (height, width), float(smallest), float(np.quantile(pixels.max(axis=1), 0.97))
        )

    if longer_side:
        return within(input_size(dataset, longer_side))
    native = native_side(dataset)
    needed = native * _OBJECT_PIXELS / within(input_size(dataset, native)).smallest
    return within(
        input_size(dataset, min(native, _MOST_SIDE, max(_LEAST_SIDE, 32 * round(needed / 32))))
    )
