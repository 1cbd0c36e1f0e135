"""Finding what is in one of two overlaid pictures only, such as a thing before a fixed camera."""

import cv2
import numpy as np

from shardline.matching.overlay import Overlay

# A difference is stark from this many levels, and this many times the usual difference.
_STARK, _STARK_TO_USUAL = 14.0, 8.0
_SPOTS, _SPOT_REACH = 6, 4
_UNEXPLAINED = 0.25  # As a share of a spot's variance.


def has_intruder(overlay: Overlay, rim: int = 0) -> bool:
    """Whether even a small spot differs, in a way that noise and recolouring do not explain.

    `rim` pixels at the edge of the overlap are left out, as a slight turn leaves fill there.
    """
    mask = cv2.erode(overlay.shared, np.ones((2 * rim + 1,) * 2, np.uint8), borderValue=0)
    a, b = (cv2.GaussianBlur(grey, (3, 3), 0) for grey in (overlay.grey_a, overlay.grey_b))
    # A change of tone can lose detail, so it is undone in the direction that works best.
    miss, stark = _misses(a, b, mask)
    if miss.max() >= stark:
        reverse = _misses(b, a, mask)
        miss, stark = min((miss, stark), reverse, key=lambda one: one[0].max())
    for _ in range(_SPOTS):
        y, x = np.unravel_index(miss.argmax(), miss.shape)
        if miss[y, x] < stark:
            break
        spot = tuple(slice(max(at - _SPOT_REACH, 0), at + _SPOT_REACH + 1) for at in (y, x))
        patches = (a[spot], b[spot], overlay.b[spot]), (b[spot], a[spot], overlay.a[spot])
        if any(_is_unexplained(*patch, stark / 2) for patch in patches):
            return True
        miss[spot] = 0
    return False


def _misses(a: np.ndarray, b: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, float]:
    """How far `a` lies from all that `b` shows within a pixel, and how far is stark."""
    levels, targets = b[::2, ::2].ravel() / 255, a[::2, ::2].ravel()
    powers = np.stack([np.ones_like(levels), levels, levels * levels]).astype(float)
    curve = np.linalg.solve(powers @ powers.T + 1e-3 * np.eye(3), powers @ targets).tolist()
    toned = curve[0] + b * (curve[1] / 255 + b * (curve[2] / 255**2))
    toned += cv2.blur(a - toned, (15, 15))
    miss = np.maximum(a - cv2.dilate(toned, None), cv2.erode(toned, None) - a)
    return miss * mask, max(_STARK, _STARK_TO_USUAL * cv2.mean(cv2.absdiff(a, toned), mask)[0])


def _is_unexplained(grey: np.ndarray, other: np.ndarray, colours: np.ndarray, stark: float) -> bool:
    """Whether much of a grey patch is no mix of the other picture's grey and colours there."""
    target = (grey - grey.mean()).ravel()
    channels = np.dstack([other, cv2.GaussianBlur(colours, (3, 3), 0)]).reshape(-1, 4)
    channels = channels - channels.mean(axis=0, dtype=float)
    # The ridge keeps faint noise from being blown up into a likeness.
    mix = np.linalg.solve(channels.T @ channels + 4 * len(target) * np.eye(4), target @ channels)
    left = target - channels @ mix
    return bool(np.abs(left).max() > stark and left @ left > _UNEXPLAINED * target @ target)
