"""Whether two images are one picture, re-encoded or resized.

A perceptual hash alone joins distinct look-alikes by the hundred. So it only proposes pairs; their
thumbnails must then agree, and at last the images themselves, in enough detail to show a small
object that moved before a fixed camera.
"""

import itertools

import numpy as np
from PIL import Image

from shardline.beam_jobs.indexing.probe import THUMB_SIDE

_HASH_DISTANCE = 4
_THUMB_RMSE, _THUMB_RMSE_TO_CONTRAST, _THUMB_PEAK = 2.0, 0.1, 8
_DETAIL_SIDE, _DETAIL_PEAKS = 128, (32, 48, 48)  # Y, Cb, Cr
# Bounds on the work for each image, where thousands look alike.
_NEIGHBOURS, _MOST_PAIRS = 24, 8
_BLOCK = 100_000


def perceptual_hashes(thumbs: np.ndarray) -> np.ndarray:
    """[N] 64 bits: which of each thumbnail's lowest frequencies lie above their median."""
    # Whole numbers make the sums exact, and so the same on every machine.
    angles = np.outer(np.arange(8), 2 * np.arange(THUMB_SIDE) + 1) * np.pi / (2 * THUMB_SIDE)
    cosines = np.rint(1024 * np.cos(angles))
    hashes = [np.zeros(0, np.uint64)]
    for start in range(0, len(thumbs), _BLOCK):
        block = thumbs[start : start + _BLOCK].reshape(-1, THUMB_SIDE, THUMB_SIDE)
        low = (cosines @ block.astype(np.float64) @ cosines.T).reshape(-1, 64)
        bits = low > np.median(low, axis=1, keepdims=True)
        hashes.append(np.packbits(bits, axis=1).view("<u8").ravel())
    return np.concatenate(hashes)


def candidates(thumbs: np.ndarray, identities: np.ndarray | None = None) -> np.ndarray:
    """[P,2] pairs whose hashes and thumbnails agree, without comparing all pairs.

    Cut into six pieces, two hashes within four bits of each other agree in two pieces at least. So
    for each choice of two pieces, sorting by them brings such hashes together.

    Args:
        thumbs: [N,256] uint8.
        identities: [N]; if given, pairs within one identity are of no interest.
    """
    hashes = perceptual_hashes(thumbs)
    by_looks = np.lexsort((thumbs.sum(axis=1, dtype=np.int32), hashes))
    pieces = [sum(1 << bit for bit in range(first, 64, 6)) for first in range(6)]
    found = [np.zeros(0, np.int64)]
    for one, other in itertools.combinations(pieces, 2):
        keys = hashes[by_looks] & np.uint64(one | other)
        places = np.argsort(keys, kind="stable")
        order, keys = by_looks[places], keys[places]
        near = np.arange(len(keys))
        for gap in range(1, _NEIGHBOURS + 1):
            near = near[near + gap < len(keys)]
            if not len(near := near[keys[near] == keys[near + gap]]):
                break
            a, b = order[near], order[near + gap]
            close = np.bitwise_count(hashes[a] ^ hashes[b]) <= _HASH_DISTANCE
            if identities is not None:
                close &= identities[a] != identities[b]
            found.append((np.minimum(a, b) * len(thumbs) + np.maximum(a, b))[close])
        found = [np.unique(np.concatenate(found))]
    pairs = np.stack(np.divmod(found[0], max(len(thumbs), 1)), axis=1)
    blocks = np.split(pairs, range(_BLOCK, len(pairs), _BLOCK))
    errors = np.concatenate([_thumb_errors(thumbs, block) for block in blocks])
    order = np.argsort(errors, kind="stable")[: np.isfinite(errors).sum()]
    return _best_for_each(pairs[order])


def _thumb_errors(thumbs: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The mean squared difference of each pair; infinite where they do not agree."""
    a, b = thumbs[pairs[:, 0]], thumbs[pairs[:, 1]]
    difference = np.maximum(a, b) - np.minimum(a, b)
    errors = np.full(len(pairs), np.inf)
    close = np.flatnonzero(difference.max(axis=1, initial=0) <= _THUMB_PEAK)
    squared = (difference[close].astype(np.int32) ** 2).mean(axis=1)
    contrast = np.minimum(a[close].std(axis=1), b[close].std(axis=1))
    agree = squared <= np.minimum(_THUMB_RMSE, _THUMB_RMSE_TO_CONTRAST * contrast) ** 2
    errors[close[agree]] = squared[agree]
    return errors


def _best_for_each(ranked: np.ndarray) -> np.ndarray:
    """The pairs that are among the first few for one of their two images."""
    ends = ranked.ravel()
    order = np.argsort(ends, kind="stable")
    rank = np.empty(len(ends), np.int64)
    rank[order] = np.arange(len(ends)) - np.searchsorted(ends[order], ends[order])
    return ranked[rank.reshape(-1, 2).min(axis=1, initial=_MOST_PAIRS) < _MOST_PAIRS]


def detail_side(*sides: int) -> int:
    """The side at which to compare images with these heights and widths."""
    return min(_DETAIL_SIDE, min(sides) // 3)


def detail(image: Image.Image, side: int) -> np.ndarray:
    small = image.resize((side, side), Image.Resampling.BILINEAR)
    return np.asarray(small.convert("YCbCr"), np.int16)


def agree(a: np.ndarray, b: np.ndarray) -> bool:
    return bool((np.abs(a - b).max(axis=(0, 1)) <= _DETAIL_PEAKS).all())
