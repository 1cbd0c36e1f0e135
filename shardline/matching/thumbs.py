"""Comparing whole RGB pictures at 16×16, which needs neither keypoints nor texture."""

import cv2
import numpy as np

from shardline.matching import symmetries

_SIDE = 16
_CORRELATION = 0.92
_RMSE, _RMSE_TO_CONTRAST, _PEAK = 2.0, 0.1, 8


def symmetry_between(a: np.ndarray, b: np.ndarray) -> int | None:
    """Which of the eight symmetries makes `a` look much like `b`, if any does."""
    first, second = _thumb(a), _thumb(b)
    fits = np.reshape(symmetries.all_eight(first - first.mean()), (8, -1)) @ second.ravel()
    perfect = first.size * first.std() * second.std()
    return int(fits.argmax()) if fits.max() > _CORRELATION * perfect else None


def agree(a: np.ndarray, b: np.ndarray, symmetry: int) -> bool:
    """Whether the two differ by no more than re-encoding and resizing make them."""
    first, second = symmetries.all_eight(_thumb(a))[symmetry], _thumb(b)
    allowed = min(_RMSE, _RMSE_TO_CONTRAST * min(first.std(), second.std()))
    difference = np.abs(first - second)
    return bool(difference.max() <= _PEAK and np.mean(difference**2) <= allowed**2)


def _thumb(picture: np.ndarray) -> np.ndarray:
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    fine = cv2.resize(grey, (8 * _SIDE, 8 * _SIDE)).astype(np.float32)
    thumb = cv2.resize(fine, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(thumb, (3, 3), 0.55)
