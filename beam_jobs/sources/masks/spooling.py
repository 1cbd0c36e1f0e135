"""From a mask's pixels, whatever their source, to the `Mask` of an example."""

from collections.abc import Sequence

import numpy as np

from shardline.beam_jobs.indexing.references import Spool
from shardline.beam_jobs.sources.interface import LabelError
from shardline.runtime import hashing
from shardline.tasks.masks import stored
from shardline.tasks.masks.stored import IGNORED, Mask


def spooled(
    spool: Spool, numbers: np.ndarray, names: Sequence[str | None], *, is_upright: bool
) -> Mask:
    """Pixel value `i` in `numbers` [H,W] is the class `names[i]`, or ignored if that is None."""
    used = np.flatnonzero(np.bincount(numbers.ravel())).tolist()
    present = sorted({name for value in used if (name := names[value]) is not None})
    if not present:
        raise LabelError("every pixel of its mask is ignored. Label some, or remove the image.")
    if len(present) > IGNORED:
        raise LabelError(
            f"its mask has {len(present):,} classes, and up to {IGNORED} are possible."
        )
    place = {name: number for number, name in enumerate(present)}
    own = np.array([IGNORED if n is None else place.get(n, 0) for n in names], np.uint8)[numbers]
    shares, regions = stored.measured(own, len(present))
    path, start, length, *_ = spool.add(content := stored.encoded(own))
    height, width = own.shape
    checksum = hashing.of_bytes(content)
    return Mask(present, shares, regions, height, width, is_upright, checksum, path, start, length)


def of_array(spool: Spool, mask: np.ndarray, classes: Sequence[str]) -> Mask:
    """A mask of class numbers, or of truth values. 255 and negative numbers are ignored."""
    mask = mask[..., 0] if mask.ndim == 3 and mask.shape[2] == 1 else mask
    if mask.ndim != 2 or not mask.size or mask.dtype.kind not in "biu" or mask.max() > IGNORED:
        raise LabelError(
            f"its mask is {mask.dtype} of shape {mask.shape}. Give class numbers from 0 to "
            f"{IGNORED - 1} of shape [H,W], with -1 or {IGNORED} for ignored pixels."
        )
    names = [*classes[:IGNORED], *map(str, range(len(classes), IGNORED)), None]
    numbers = mask.astype(np.int64)
    return spooled(spool, np.where(numbers < 0, IGNORED, numbers), names, is_upright=True)
