"""Telling which images are edited copies of others, such as those that a dataset has stored."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from PIL import Image

from shardline.dataset import Dataset
from shardline.imaging import images
from shardline.matching.kinds import Kind
from shardline.runtime.spilling import Spilled
from shardline.splitting import groups
from shardline.splitting.groups import NOWHERE

if TYPE_CHECKING:  # The rest of `matching` needs OpenCV, and is imported where it is used.
    from shardline.matching.features import Features

NO_MATCH = -1
MOST_IMAGES = 200_000
"""Scoring and `mix` compare no more than these, as every one of them is decoded."""
STORED_COLUMNS = ("shard", "offset", "length", "height", "width", "channels")
"""What `stored` needs of an index."""
_IMAGES_PER_PIECE = 500
_THUMB_SIDE, _THUMB_RMSE = 8, 3
# What is kept in memory of each image. A blank one has no looks, as blank images are alike without
# being copies.
_LOOKS = np.dtype(
    [
        ("has_looks", "?"),
        ("features", "i4"),  # their place on the disk, or NOWHERE if the image is too small
        ("turned_hash", "u8"),  # for a small image: equal for its mirror images and quarter turns
        ("thumb", "u1", _THUMB_SIDE**2),
    ]
)

Read = Callable[[int], Iterable[Image.Image]]
"""Gives some images. It may reduce them to the side that it is given. It can be pickled."""
Described = tuple[np.ndarray, list["Features"]]
Run = Callable[[Sequence[Callable[[], Described]]], Iterable[Described]]
"""Makes some calls, here or on workers, and gives their results in order."""


def in_this_process(calls: Sequence[Callable[[], Described]]) -> Iterable[Described]:
    return (call() for call in calls)


class Pictures:
    """`count` numbered images. Each is read once, when it is first compared."""

    def __init__(
        self, count: int, reader: Callable[[np.ndarray], Read], run: Run = in_this_process
    ) -> None:
        self._reader, self._run, self._features = reader, run, Spilled["Features"]()
        self._looks, self._is_read = np.zeros(count, _LOOKS), np.zeros(count, bool)

    def looks(self, numbers: np.ndarray) -> np.ndarray:
        new = groups.distinct(numbers[~self._is_read[numbers]])
        pieces = [new[at : at + _IMAGES_PER_PIECE] for at in range(0, len(new), _IMAGES_PER_PIECE)]
        calls = [functools.partial(_describe, self._reader(piece)) for piece in pieces]
        for piece, (looks, features) in zip(pieces, self._run(calls), strict=True):
            places = [self._features.append(one) for one in features]
            looks["features"][looks["features"] != NOWHERE] = places
            self._looks[piece], self._is_read[piece] = looks, True
        return self._looks[numbers]

    def features(self, looks: np.ndarray) -> Sequence["Features"]:
        """Of those of the `looks` that have any."""
        return self._features.only(looks["features"][looks["features"] != NOWHERE])


def stored(dataset: Dataset, rows: pa.Table, run: Run = in_this_process) -> Pictures:
    """The stored images of index rows."""
    bare, rows = Dataset(dataset.path, dataset.manifest), rows.select(STORED_COLUMNS)
    return Pictures(len(rows), lambda some: functools.partial(bare.images, rows.take(some)), run)


def is_searched(dataset: Dataset) -> bool:
    """Whether edited copies count for this dataset: it holds photos, without `--copies exact`."""
    manifest = dataset.manifest
    is_exact = manifest.spec["split"].get("copies") == "exact"
    return bool(manifest.images) and not (manifest.generated or is_exact)


def kinds(
    these: Pictures,
    sought: np.ndarray,
    those: Pictures,
    known: np.ndarray,
    *,
    loosely: bool = False,
) -> np.ndarray:
    """For each `sought` of `these`, the `Kind` of its match among the `known`, or NO_MATCH.

    `loosely` also takes small images for copies if they merely look the same. That finds
    re-encoded digits, but some different digits too.
    """
    from shardline.matching import search

    found = np.full(len(sought), NO_MATCH, np.int8)
    if not (len(sought) and len(known)):
        return found
    ours, theirs = these.looks(sought), those.looks(known)
    pairs = search.between(these.features(ours), those.features(theirs))
    found[np.flatnonzero(ours["features"] != NOWHERE)[pairs["first"]]] = pairs["kind"]

    is_turned = groups.look_up(theirs["turned_hash"], ours["turned_hash"]) != NOWHERE
    found[is_turned & (ours["turned_hash"] > 0)] = Kind.EDITED_COPY
    if loosely:
        found[(found == NO_MATCH) & _look_the_same(ours, theirs)] = Kind.COPY
    return found


def _describe(read: Read) -> Described:
    """The `_LOOKS` of some images, and the features of those that have any."""
    from shardline.matching import features, symmetries

    looks: list[tuple[object, ...]] = []
    large: list[Features] = []
    for image in read(features.DECODED_SIDE):
        if images.is_blank(image):
            looks.append((False, NOWHERE, 0, 0))
            continue
        reduced = image.convert("L").resize((_THUMB_SIDE,) * 2, Image.Resampling.BOX)
        thumb = np.asarray(reduced).ravel()
        if described := features.of_image(image):
            looks.append((True, len(large), 0, thumb))
            large.append(described)
        else:
            looks.append((True, NOWHERE, (symmetries.canonical_hash(image) or 0) >> 3, thumb))
    return np.array(looks, _LOOKS), large


def _look_the_same(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """Which of these have the thumbnail of one of those, where either is too small for features."""
    from scipy.spatial import KDTree

    same = np.zeros(len(these), bool)
    for is_large in (False, True):
        ours = these["has_looks"] & ((these["features"] != NOWHERE) == is_large)
        theirs = those["has_looks"] & ~(is_large & (those["features"] != NOWHERE))
        if ours.any() and theirs.any():
            distance, _ = KDTree(those["thumb"][theirs]).query(
                these["thumb"][ours], distance_upper_bound=_THUMB_RMSE * _THUMB_SIDE
            )
            same[ours] = np.isfinite(distance)
    return same
