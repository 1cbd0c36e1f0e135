"""Sizing a network to its training data."""

from typing import NamedTuple

import numpy as np

from shardline.dataset import Dataset
from shardline.errors import InputError
from shardline.imaging import letterboxing
from shardline.imaging.letterboxing import Size
from shardline.model.networks.inputs import native_side, size_for
from shardline.tasks.objects import boxes_of

# Images are shrunk until objects of the smallest class are this many pixels across.
_OBJECT_PIXELS = 16
_LEAST_SIDE, _MOST_SIDE = 192, 640


class Sizes(NamedTuple):
    """Sizes of the training objects, in pixels of the network's input."""

    input: Size
    usual: tuple[float, float]
    smallest: float
    largest: float


def most_objects(dataset: Dataset, fold: int) -> int:
    """In one training image."""
    splits = dataset.stored_splits("train", fold)
    return max(dataset.manifest.splits[split].most_objects for split in splits)


def measure(dataset: Dataset, fold: int, longer_side: int | None) -> Sizes:
    """Chooses the input size, unless its longer side is given, and measures objects in it."""
    columns = ["boxes", "classes", "height", "width"]
    rows = dataset.read_index(columns, dataset.stored_splits("train", fold))
    boxes, (owner, classes) = boxes_of(rows), dataset.manifest.asked.labels(rows)
    if not len(classes):
        raise InputError(f"{dataset.path} has no objects in train. Check its rejects.csv.")
    sides = np.stack([rows["height"], rows["width"]], axis=1)[owner]

    def within(longer_side: int) -> Sizes:
        size = size_for(dataset, longer_side)
        scale = letterboxing.fit(sides[:, :1], sides[:, 1:], size)
        pixels = (boxes[:, 2:] - boxes[:, :2]) * sides * scale
        across = np.sqrt(pixels.prod(axis=1))
        smallest = min(np.median(across[classes == label]) for label in np.unique(classes))
        largest, usual = np.quantile(pixels.max(axis=1), 0.97), np.median(pixels, axis=0).tolist()
        return Sizes(size, tuple(usual), float(smallest), float(largest))

    if longer_side:
        return within(longer_side)
    native = native_side(dataset)
    needed = native * _OBJECT_PIXELS / within(native).smallest
    return within(min(native, _MOST_SIDE, max(_LEAST_SIDE, 32 * round(needed / 32))))
