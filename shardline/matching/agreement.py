"""How well two overlaid pictures agree."""

from typing import NamedTuple

import cv2
import numpy as np

from shardline.matching.overlay import Overlay

_CELL = 6  # A window is two cells wide and two high.
_SIGMA = 1.1
_FAINT = 0.03  # The squared slope, in levels for each pixel, at which a window has half a say.
_ACROSS_EDGES = 0.02
_CLASH, _CLASH_ENERGY = 0.35, 1.0


class Agreement(NamedTuple):
    score: float
    """The mean correlation of the textures, from -1 to 1."""
    of_strong: float
    """The same, where there is strong contrast."""
    windows: float
    """How many windows with texture, side by side, it rests on."""
    clash: float
    """The share of the overlap taken by its largest inner region that does not agree at all."""


_NONE = Agreement(0, 0, 0, 0)


def measure(overlay: Overlay) -> Agreement:
    """Correlates the slopes of the two pictures in small windows.

    Things of one make share their strong edges and differ in faint texture. So each window has the
    same say however strong its contrast, and slopes across a straight edge count for little.
    """
    if min(overlay.shared.shape) < 2 * _CELL:
        return _NONE
    cover, (a, b, both) = _windows(overlay)
    if not (inside := cover > 0.5).any():
        return _NONE
    # Each direction is weighed by the inverse of the pictures' own slope in it.
    xx, xy, yy = a / (a[0] + a[2] + 1e-3) + b / (b[0] + b[2] + 1e-3)
    metric = np.array([yy + _ACROSS_EDGES, -2 * xy, xx + _ACROSS_EDGES])
    metric /= metric[0] + metric[2]
    in_a, in_b, in_both = ((metric * products).sum(axis=0) for products in (a, b, both))
    energy = np.sqrt(np.abs(in_a * in_b)) + 1e-6
    correlation, noise = in_both / energy, _added_noise(in_a[inside], in_b[inside])
    say = inside * cover * energy / (energy + _FAINT) * (energy / (energy + 2 * noise)) ** 2
    strong = say * energy / (energy + _CLASH_ENERGY)

    # Near the rim of the overlap, one picture may show fill that was mirrored or smeared outwards.
    inner = cv2.erode(inside.view(np.uint8), np.ones((5, 5), np.uint8), borderValue=(0,))
    is_clear = np.maximum(in_a, in_b) > _CLASH_ENERGY + 8 * noise
    clashes = inner & is_clear & (np.abs(correlation) < _CLASH)
    regions = np.bincount(cv2.connectedComponents(clashes)[1].ravel())[1:]
    return Agreement(
        float((say * correlation).sum() / (say.sum() + 1e-6)),
        float((strong * correlation).sum() / (strong.sum() + 1e-6)),
        float(say.sum() / 4),
        float(regions.max(initial=0) / inside.sum()),
    )


def measure_coarsely(overlay: Overlay) -> Agreement:
    """At half the size, for pictures whose finest texture is only that of their compression."""
    grey_a, grey_b = map(cv2.pyrDown, (overlay.grey_a, overlay.grey_b))
    shared = cv2.erode(overlay.shared[::2, ::2], np.ones((9, 9), np.uint8))
    return measure(overlay._replace(grey_a=grey_a, grey_b=grey_b, shared=shared))


def _windows(overlay: Overlay) -> tuple[np.ndarray, list[np.ndarray]]:
    """The share [R,C] of each window that lies in the overlap, and its mean products of slopes.

    Those are xx, xy and yy [3,R,C]: of `a` with itself, of `b` with itself, and of `a` with `b`.
    """
    rows, columns = (side // _CELL for side in overlay.shared.shape)
    cut = np.s_[: rows * _CELL, : columns * _CELL]
    shared = overlay.shared[cut].astype(np.float32)
    (ax, ay), (bx, by) = (_slopes(grey[cut], shared) for grey in (overlay.grey_a, overlay.grey_b))
    own = ax * ax, ax * ay, ay * ay, bx * bx, bx * by, by * by
    planes = shared, *own, ax * bx, (ax * by + ay * bx) / 2, ay * by
    cells = np.array([cv2.resize(x, (columns, rows), interpolation=cv2.INTER_AREA) for x in planes])
    cells = cells[:, 1:] + cells[:, :-1]
    means = (cells[:, :, 1:] + cells[:, :, :-1]) / 4
    return means[0], np.split(means[1:] / np.maximum(means[0], 0.5), 3)


def _added_noise(a: np.ndarray, b: np.ndarray) -> float:
    """The energy of noise that was added to one picture, which shows in its plainest windows."""
    plain_a, plain_b = (np.partition(one, len(one) // 8)[len(one) // 8] for one in (a, b))
    gain = (b.sum() + 1e-3) / (a.sum() + 1e-3)
    return max(plain_b - 2 * plain_a * max(gain, 1), plain_a - 2 * plain_b / min(gain, 1), 0)


def _slopes(grey: np.ndarray, mask: np.ndarray) -> list[np.ndarray]:
    """The slopes in x and y, without those of the lighting."""
    smooth, weights = cv2.GaussianBlur(grey, (7, 7), _SIGMA), mask + 1e-4
    smooth -= cv2.blur(smooth * weights, (9, 9)) / cv2.blur(weights, (9, 9))
    return [cv2.Sobel(smooth, -1, *order, scale=1 / 8) * mask for order in ((1, 0), (0, 1))]
