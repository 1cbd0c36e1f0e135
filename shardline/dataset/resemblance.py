"""Telling which images are edited copies of others, such as those that a dataset has stored."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from shardline.dataset import Dataset
from shardline.imaging import images
from shardline.matching.kinds import Kind
from shardline.splitting import groups
from shardline.splitting.groups import NOWHERE

if TYPE_CHECKING:  # The rest of `matching` needs OpenCV, and is imported where it is used.
    from shardline.matching.features import Features

NO_MATCH = -1
MOST_IMAGES = 200_000
"""Scoring and `mix` compare no more than these, as every one of them is decoded."""
# So many images of each side are held at a time, at about 12 KB each.
_BLOCK = 20_000
_THUMB_SIDE, _THUMB_RMSE = 8, 3


class _Looks(NamedTuple):
    """A blank image has none of these, as blank images are alike without being copies."""

    features: "Features | None" = None
    turned_hash: int | None = None
    """For an image too small to have features: equal for its mirror images and quarter turns."""
    thumb: bytes | None = None


class Pictures:
    """Numbered images, which are read when they are first compared.

    `read` gives the images with some numbers. It may reduce them to the side that it is given.
    """

    def __init__(self, read: Callable[[np.ndarray, int], Iterable[Image.Image]]) -> None:
        self._read, self._known = read, dict[int, _Looks]()

    def looks(self, numbers: np.ndarray) -> list[_Looks]:
        from shardline.matching.features import DECODED_SIDE

        if len(self._known) > _BLOCK:
            self._known = {n: self._known[n] for n in numbers.tolist() if n in self._known}
        if new := sorted(set(numbers.tolist()) - self._known.keys()):
            self._known |= zip(
                new, map(_looks, self._read(np.array(new), DECODED_SIDE)), strict=True
            )
        return [self._known[number] for number in numbers.tolist()]


def stored(dataset: Dataset, rows: pa.Table) -> Pictures:
    """The stored images of index rows."""
    return Pictures(lambda numbers, side: dataset.images(rows.take(numbers), side))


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
    found = np.full(len(sought), NO_MATCH, np.int8)
    for start in range(0, len(sought) if len(known) else 0, _BLOCK):
        ours, best = these.looks(sought[start : start + _BLOCK]), found[start : start + _BLOCK]
        for first in range(0, len(known), _BLOCK):
            theirs = those.looks(known[first : first + _BLOCK])
            # Unsigned, NO_MATCH is the largest, so the closest kind wins.
            closest = best.view(np.uint8)
            np.minimum(closest, _in_block(ours, theirs, loosely).view(np.uint8), out=closest)
    return found


def _looks(image: Image.Image) -> _Looks:
    from shardline.matching import features, symmetries

    if images.is_blank(image):
        return _Looks()
    thumb = image.convert("L").resize((_THUMB_SIDE,) * 2, Image.Resampling.BOX).tobytes()
    if described := features.of_image(image):
        return _Looks(described, None, thumb)
    turned = symmetries.canonical_hash(np.asarray(image))
    return _Looks(None, turned and turned >> 3, thumb)


def _in_block(these: Sequence[_Looks], those: Sequence[_Looks], loosely: bool) -> np.ndarray:
    from shardline.matching import search

    found = np.full(len(these), NO_MATCH, np.int8)
    large = {i: one.features for i, one in enumerate(these) if one.features}
    pairs = search.between(list(large.values()), [one.features for one in those if one.features])
    found[np.array(list(large), int)[pairs["first"]]] = pairs["kind"]

    ours, theirs = (np.array([o.turned_hash or 0 for o in s], np.uint64) for s in (these, those))
    found[(ours > 0) & (groups.look_up(theirs, ours) != NOWHERE)] = Kind.EDITED_COPY
    if loosely:
        found[(found == NO_MATCH) & _look_the_same(these, those)] = Kind.COPY
    return found


def _look_the_same(these: Sequence[_Looks], those: Sequence[_Looks]) -> np.ndarray:
    """Which of these have the thumbnail of one of those, where either is too small for features."""
    from scipy.spatial import KDTree

    def thumbs(side: Iterable[_Looks]) -> np.ndarray:
        joined = b"".join(one.thumb or b"" for one in side)
        return np.frombuffer(joined, np.uint8).reshape(-1, _THUMB_SIDE**2)

    same = np.zeros(len(these), bool)
    for is_large in (False, True):
        ours = [i for i, one in enumerate(these) if one.thumb and bool(one.features) == is_large]
        theirs = thumbs(one for one in those if not (is_large and one.features))
        if ours and len(theirs):
            distance, _ = KDTree(theirs).query(
                thumbs(these[i] for i in ours), distance_upper_bound=_THUMB_RMSE * _THUMB_SIDE
            )
            same[ours] = np.isfinite(distance)
    return same
