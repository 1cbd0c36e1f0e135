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
from shardline.model.networks.inputs import native_side, size_for, training_splits
from shardline.tasks.objects import boxes_of

# All in pixels. Images are shrunk until objects of the smallest class are this many across: for a
# network from scratch, for the pretrained one, and where the input would be past its usual limit.
_FROM_SCRATCH, _PRETRAINED, _IN_LARGE_INPUT = 16, 32, 12
# Objects that a whole image would shrink to less than this are learnt on tiles.
_TOO_SMALL = 8
_LEAST_SIDE, _MOST_SIDE = 192, 640
_LEAST_PRETRAINED_SIDE, _MOST_PRETRAINED_SIDE = 256, 1280
# A class needs this many objects in val for their size there to count.
_LEAST_IN_VAL = 10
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
    return max(split.most_objects for split in training_splits(dataset, fold))


def class_weights(dataset: Dataset, fold: int) -> list[float]:
    """For the present classes: more for the rare ones, as `ap` counts every class alike."""
    manifest = dataset.manifest
    counts = np.sum([split.classes for split in training_splits(dataset, fold)], axis=0)
    counts = counts[np.isin(manifest.classes, manifest.present_classes)].clip(1)
    weights = np.minimum(np.sqrt(counts.max() / counts), _MOST_WEIGHT)
    return (weights / np.average(weights, weights=counts)).tolist()


class _Objects(NamedTuple):
    classes: np.ndarray
    pixels: np.ndarray
    """[N,2] the height and width of each."""
    sides: np.ndarray
    """[N,2] those of its image."""

    def within(self, size: Size) -> np.ndarray:
        """Their `pixels` in a letterbox."""
        return self.pixels * letterboxing.fit(self.sides[:, :1], self.sides[:, 1:], size)

    def smallest_within(self, size: Size, least: int = 1) -> float:
        """How far across the usual object is, in the smallest class that has `least` objects."""
        across = np.sqrt(self.within(size).prod(axis=1))
        labels = np.flatnonzero(np.bincount(self.classes) >= least)
        return min((float(np.median(across[self.classes == n])) for n in labels), default=math.inf)


def _objects(dataset: Dataset, splits: list[str]) -> _Objects:
    rows = dataset.read_index(["boxes", "classes", "crowd", "height", "width"], splits)
    owner, classes = dataset.manifest.asked.labels(rows)
    boxes = boxes_of(rows)[~pc.list_flatten(rows["crowd"]).to_numpy()]
    sides = np.stack([rows["height"], rows["width"]], axis=1)[owner]
    return _Objects(classes, (boxes[:, 2:] - boxes[:, :2]) * sides, sides)


class Sizer:
    """Chooses an input size from the training objects, unless its `longer_side` is given."""

    def __init__(self, dataset: Dataset, fold: int, longer_side: int | None) -> None:
        self._train = self._val = _objects(dataset, dataset.stored_splits("train", fold))
        if not len(self._train.classes):
            raise InputError(f"{dataset.path} has no objects in train. Check its rejects.csv.")
        if dataset.manifest.folds or "val" in dataset.manifest.splits:
            self._val = _objects(dataset, dataset.stored_splits("val", fold))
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
        """Objects that are smaller in val, as from a farther camera, get a larger input."""
        in_val = self._val.smallest_within(self._within(self._native).input, _LEAST_IN_VAL)
        side = min(self._side_for(_PRETRAINED * max(1, self._smallest / in_val)), _MOST_SIDE)
        side = max(side, self._side_for(_IN_LARGE_INPUT))
        side = max(min(side, self._native, _MOST_PRETRAINED_SIDE), _LEAST_PRETRAINED_SIDE)
        return self._within(self._given or side, _PRETRAINED_CELL)

    def _shrinks_away(self, side: int) -> bool:
        is_shrunk = not self._given and side < self._native
        return is_shrunk and self._smallest * side / self._native < _TOO_SMALL

    def _side_for(self, object_pixels: float) -> int:
        return 32 * round(self._native * object_pixels / self._smallest / 32)

    def _within(self, longer_side: int, cell: int = 1) -> Sizes:
        height, width = (_rounded_up(side, cell) for side in size_for(self._dataset, longer_side))
        pixels = self._train.within((height, width))
        smallest = self._train.smallest_within((height, width))
        largest, usual = np.quantile(pixels.max(axis=1), 0.97), np.median(pixels, axis=0).tolist()
        return Sizes((height, width), tuple(usual), smallest, float(largest))


def _rounded_up(length: float, step: int) -> int:
    return step * math.ceil(length / step)
