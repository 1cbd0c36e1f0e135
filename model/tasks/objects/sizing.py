"""Sizing a network to its training data."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from shardline.config.spec import MAX_SIDE
from shardline.dataset import Dataset
from shardline.errors import InputError
from shardline.imaging import letterboxing
from shardline.imaging.letterboxing import Size
from shardline.model.networks.inputs import native_side, size_for
from shardline.tasks.objects import boxes_of

# All in pixels. Images are shrunk until objects of the smallest class are this many across: for a
# network from scratch, for the pretrained one, and where the input would be past its usual limit.
_FROM_SCRATCH, _PRETRAINED, _IN_LARGE_INPUT = 16, 24, 12
# Objects that a whole image would shrink to less than this are learnt on tiles.
_TOO_SMALL = 8
_LEAST_SIDE, _MOST_SIDE = 192, 640
_LEAST_PRETRAINED_SIDE, _MOST_PRETRAINED_SIDE = 256, 1280
_LEAST_TILE, _MOST_TILE = 128, 512
# A network that takes any size needs whole cells of its coarsest grid.
_PRETRAINED_CELL, _TILED_CELL = 32, 64
# A class counts by the inverse square root of its share of the objects, up to this many times.
_MOST_WEIGHT = 5


class Sizes(NamedTuple):
    """Sizes of the training objects, in pixels of the network's input."""

    input: Size
    usual: tuple[float, float]
    smallest: float
    largest: float
    tile: int = 0


def most_objects(dataset: Dataset, fold: int) -> int:
    """In one training image."""
    splits = dataset.stored_splits("train", fold)
    return max(dataset.manifest.splits[split].most_objects for split in splits)


def class_weights(dataset: Dataset, fold: int) -> list[float]:
    """For the present classes: more for the rare ones, as `ap` counts every class alike."""
    manifest = dataset.manifest
    counts = np.sum([manifest.splits[s].classes for s in dataset.stored_splits("train", fold)], 0)
    counts = counts[np.isin(manifest.classes, manifest.present_classes)].clip(1)
    weights = np.minimum(np.sqrt(counts.max() / counts), _MOST_WEIGHT)
    return (weights / np.average(weights, weights=counts)).tolist()


class Sizer:
    """Chooses an input size from the training objects, unless its `longer_side` is given."""

    def __init__(self, dataset: Dataset, fold: int, longer_side: int | None) -> None:
        columns = ["boxes", "classes", "crowd", "height", "width"]
        rows = dataset.read_index(columns, dataset.stored_splits("train", fold))
        owner, self._classes = dataset.manifest.asked.labels(rows)
        boxes = boxes_of(rows)[~pc.list_flatten(rows["crowd"]).to_numpy()]
        if not len(owner):
            raise InputError(f"{dataset.path} has no objects in train. Check its rejects.csv.")
        self._sides = np.stack([rows["height"], rows["width"]], axis=1)[owner]
        self._pixels = (boxes[:, 2:] - boxes[:, :2]) * self._sides
        self._dataset, self._given, self._native = dataset, longer_side, native_side(dataset)
        self._smallest = self._within(self._native).smallest

    def from_scratch(self, *, may_tile: bool) -> Sizes:
        if may_tile and self._shrinks_away(_MOST_SIDE):
            side = min(self._native, MAX_SIDE, self._side_for(_IN_LARGE_INPUT))
            sizes = self._within(side, _TILED_CELL)
            tile = _rounded_up(2 * sizes.largest, _TILED_CELL)
            return sizes._replace(tile=min(max(tile, _LEAST_TILE), _MOST_TILE))
        usual = min(self._native, _MOST_SIDE, max(_LEAST_SIDE, self._side_for(_FROM_SCRATCH)))
        return self._within(self._given or usual)

    def is_too_fine_for_pretrained(self) -> bool:
        return self._shrinks_away(_MOST_PRETRAINED_SIDE)

    def pretrained(self) -> Sizes:
        side = max(min(self._side_for(_PRETRAINED), _MOST_SIDE), self._side_for(_IN_LARGE_INPUT))
        side = max(min(side, self._native, _MOST_PRETRAINED_SIDE), _LEAST_PRETRAINED_SIDE)
        return self._within(self._given or side, _PRETRAINED_CELL)

    def _shrinks_away(self, side: int) -> bool:
        is_shrunk = not self._given and side < self._native
        return is_shrunk and self._smallest * side / self._native < _TOO_SMALL

    def _side_for(self, object_pixels: int) -> int:
        return 32 * round(self._native * object_pixels / self._smallest / 32)

    def _within(self, longer_side: int, cell: int = 1) -> Sizes:
        height, width = (_rounded_up(side, cell) for side in size_for(self._dataset, longer_side))
        scale = letterboxing.fit(self._sides[:, :1], self._sides[:, 1:], (height, width))
        pixels, classes = self._pixels * scale, self._classes
        across = np.sqrt(pixels.prod(axis=1))
        smallest = min(np.median(across[classes == label]) for label in np.unique(classes))
        largest, usual = np.quantile(pixels.max(axis=1), 0.97), np.median(pixels, axis=0).tolist()
        return Sizes((height, width), tuple(usual), float(smallest), float(largest))


def _rounded_up(length: float, step: int) -> int:
    return step * math.ceil(length / step)
