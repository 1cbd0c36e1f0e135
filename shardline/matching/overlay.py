"""Laying one picture on another, so that they can be compared pixel by pixel."""

import math
from typing import NamedTuple

import cv2
import numpy as np

_FILL_SHARE, _FILL_SLACK = 0.2, 3
_RIM = np.ones((5, 5), np.uint8)
_LUMA = np.array([0.299, 0.587, 0.114])
_FEWEST_SAMPLES, _SAME_TONES, _RECOLOURED, _COLOUR_NOISE = 20, 0.02, 0.6, 20
_BLURS = (0.7, 1.1, 1.6, 2.3, 3.2)
_AS_SHARP = 1.12
_SMOOTH = 0.4  # Fine detail over coarse: 0.25 for a parabola, 0.55 for an edge, more for texture.
_FLOW_WINDOW, _FLOW_SMALLEST = 21, 40


class Overlay(NamedTuple):
    a: np.ndarray
    """[H,W,3] uint8."""
    b: np.ndarray
    """[H,W,3] uint8, warped onto `a`."""
    grey_a: np.ndarray
    """[H,W] float32. The sharper of the two is blurred to match the other."""
    grey_b: np.ndarray
    shared: np.ndarray
    """[H,W] uint8: 1 where both show the picture itself, and not fill around it."""
    shares: tuple[float, float]
    """How much of each picture that is."""


def lay(a: np.ndarray, b: np.ndarray, a_to_b: np.ndarray, *, with_fill: bool = False) -> Overlay:
    """Two RGB pictures in the frame of the coarser one. `a_to_b` [2,3] maps pixels to pixels."""
    zoom = math.sqrt(abs(np.linalg.det(a_to_b[:, :2])))
    if zoom < 1:
        a, b, a_to_b, zoom = b, a, cv2.invertAffineTransform(a_to_b), 1 / zoom
    own, other = (np.ones(x.shape[:2], np.uint8) if with_fill else _content(x) for x in (a, b))
    if zoom > 1.2:
        b = cv2.GaussianBlur(b, (0, 0), math.sqrt(zoom**2 - 1) / 2)
    size, back = a.shape[1::-1], cv2.WARP_INVERSE_MAP
    b = cv2.warpAffine(b, a_to_b, size, None, back | cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
    shared = own & cv2.warpAffine(other, a_to_b, size, None, back | cv2.INTER_NEAREST)
    area = cv2.countNonZero(shared)
    shares = area / max(cv2.countNonZero(own), 1), area * zoom**2 / max(cv2.countNonZero(other), 1)
    shared = cv2.erode(shared, _RIM, borderValue=(0,))
    grey_a, grey_b = _equally_sharp(*_greys(a, b, shared), shared)
    return Overlay(a, b, grey_a, grey_b, shared, shares)


def bent(overlay: Overlay) -> Overlay:
    """With `b` bent smoothly to follow `a`, as a camera that moved sees near things shift more."""
    height, width = overlay.shared.shape
    if min(height, width) < _FLOW_SMALLEST:
        return overlay
    finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    finder.setFinestScale(1)
    finder.setPatchStride(5)
    finder.setGradientDescentIterations(6)
    flow = finder.calc(_evenly_lit(overlay.grey_a), _evenly_lit(overlay.grey_b), None)
    flow = cv2.blur(flow, (_FLOW_WINDOW, _FLOW_WINDOW))
    how = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    grey_b = cv2.remap(overlay.grey_b, flow, None, how, borderMode=cv2.BORDER_REPLICATE)
    return overlay._replace(grey_b=grey_b)


def drift(overlay: Overlay) -> float:
    """How far, in pixels, the two pictures typically lie apart, if that is under one or two."""
    a, b = (
        cv2.GaussianBlur(_evenly_lit(grey).astype(np.float32), (5, 5), 0)[2:-2:2, 2:-2:2]
        for grey in (overlay.grey_a, overlay.grey_b)
    )
    # One step of least squares, for the affine map that best explains their difference.
    down, across = np.gradient((a + b) / 2, 2)
    y, x = np.indices(a.shape, np.float32)
    places = np.stack([np.ones_like(x), x / x.max() - 0.5, y / y.max() - 0.5]).reshape(3, -1)
    effects = np.vstack([places * across.ravel(), places * down.ravel()])
    step = np.linalg.solve(effects @ effects.T + np.eye(6), effects @ (a - b).ravel())
    return math.sqrt(((step.reshape(2, 3) @ places) ** 2).sum(axis=0).mean())


def is_smooth(overlay: Overlay) -> bool:
    """Whether the pictures have neither edges nor fine texture."""
    near, middle, wide = (cv2.blur(overlay.grey_a, (side, side)) for side in (3, 7, 15))
    inner = cv2.erode(overlay.shared, _RIM, iterations=2)
    fine, coarse = (cv2.norm(middle, other, cv2.NORM_L2, inner) for other in (near, wide))
    return fine < _SMOOTH * coarse


def _greys(a: np.ndarray, b: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both in grey. If one was recoloured, its channels are mixed to look most like the other."""
    grey_a, grey_b = (cv2.cvtColor(one, cv2.COLOR_RGB2GRAY).astype(np.float32) for one in (a, b))
    samples = np.dstack([a[::4, ::4], b[::4, ::4]])[mask[::4, ::4] > 0].astype(float)
    if len(samples) < _FEWEST_SAMPLES:
        return grey_a, grey_b
    in_a, in_b = np.hsplit(samples - samples.mean(axis=0), 2)
    level_a, level_b = in_a @ _LUMA, in_b @ _LUMA
    if (as_they_are := _best_mix(level_a[:, None], level_b)[0]) < _SAME_TONES:
        return grey_a, grey_b
    (left_a, mix_a), (left_b, mix_b) = _best_mix(in_a, level_b), _best_mix(in_b, level_a)
    if min(left_a, left_b) > _RECOLOURED * as_they_are:
        return grey_a, grey_b
    if left_a <= left_b:
        return cv2.transform(a.astype(np.float32), mix_a[None]), grey_b
    return grey_a, cv2.transform(b.astype(np.float32), mix_b[None])


def _best_mix(channels: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray]:
    """The share of the target's variance that no mix of the channels gives, and the best mix."""
    ridge = _COLOUR_NOISE * len(target) * np.eye(channels.shape[1])
    mix = np.linalg.solve(channels.T @ channels + ridge, target @ channels)
    left = target - channels @ mix
    return left @ left / (target @ target + 1), mix


def _content(picture: np.ndarray) -> np.ndarray:
    """1 inside the outline of a picture that was padded, turned or shifted on a plain ground."""
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    edge = np.bincount(np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]]))
    fill = int(edge.argmax())
    if edge[max(fill - 1, 0) : fill + 2].sum() < _FILL_SHARE * edge.sum():
        return np.ones_like(grey)
    other = cv2.erode(~cv2.inRange(grey, fill - _FILL_SLACK, fill + _FILL_SLACK), None)
    outlines, _ = cv2.findContours(other, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not outlines:
        return np.ones_like(grey)
    inside = cv2.fillConvexPoly(np.zeros_like(grey), cv2.convexHull(np.vstack(outlines)), (1,))
    return cv2.erode(inside, _RIM)  # The outline is a strong edge, which filters would spread.


def _equally_sharp(a: np.ndarray, b: np.ndarray, mask: np.ndarray) -> list[np.ndarray]:
    def sharpness(grey: np.ndarray) -> float:
        near, wide = cv2.GaussianBlur(grey, (3, 3), 0), cv2.blur(grey, (7, 7))
        fine, coarse = (cv2.norm(near, other, cv2.NORM_L1, mask) for other in (grey, wide))
        return fine / (coarse + 1)

    pair, levels = [a, b], [sharpness(a), sharpness(b)]
    sharper = int(levels[1] > levels[0])
    for sigma in _BLURS:
        if levels[sharper] <= _AS_SHARP * levels[1 - sharper]:
            break
        pair[sharper] = cv2.GaussianBlur((a, b)[sharper], (0, 0), sigma)
        levels[sharper] = sharpness(pair[sharper])
    return pair


def _evenly_lit(grey: np.ndarray) -> np.ndarray:
    detail = grey - cv2.blur(grey, (9, 9))
    return cv2.convertScaleAbs(detail / (cv2.blur(np.abs(detail), (15, 15)) + 1.5), None, 40, 128)
