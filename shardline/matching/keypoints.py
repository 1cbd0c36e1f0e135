"""Keypoints: spots of a picture that are found again in an edited copy of it.

A keypoint is a peak, over place and scale, of the determinant of the Hessian. So it is a blob or a
saddle, which smooth, blurred and noisy pictures have too, and never a straight edge.
"""

import functools
from typing import NamedTuple

import cv2
import numpy as np

from shardline.matching import codes

MOST = 200
WHOLE = 2
"""The first keypoints of every picture describe all of it, squeezed into a square."""
KEYPOINT = np.dtype([("code", "<u8"), ("pose", "<f2", (2, 3))])
"""`pose` is the affine map from the keypoint's own axes to the picture's pixels."""

_SIGMAS = 1.4 * 2 ** (np.arange(-1, 4) / 3)  # An octave, and one level on either side.
_BLUR_STEPS = np.sqrt(np.diff(_SIGMAS**2, prepend=0)).tolist()
_GAINS = ((_SIGMAS**2 + 0.5) ** 2 / 16).astype(np.float32)[:, None]  # These equalise the levels.
_MARGIN = 4.5  # In sigmas. A keypoint nearer the edge would mostly describe what is not there.
_FAINTEST, _SPARE = 0.3, 0.05
_GUTTER, _GRID, _SQUARE = 4, 3, 32
_WHOLE_SIZES = _SQUARE / 2 / codes.REACH * np.array([1, 0.75])
_NEIGHBOURS = np.ones((3, 3), np.uint8)

# Until it has freed one large block, glibc's allocator hands each picture's working arrays back
# to the system, and fetching them again doubles the time.
np.empty(16 << 20, np.uint8)


class _Layout(NamedTuple):
    """A picture at several sizes on one sheet, which is quicker to filter than each by itself."""

    panes: np.ndarray
    """[P,4] left, top, width and height: full, half, square, quarter and a smaller square."""
    pane_at: np.ndarray
    """[H,W] the pane of each pixel of the sheet."""
    cell_at: np.ndarray
    """[3,H,W] for the octave's levels, its cell of a grid over the picture; -1 near the edge."""
    is_inside: np.ndarray
    """[3,H,W] where there is a cell."""


def find(grey: np.ndarray) -> np.ndarray:
    """The `KEYPOINT`s of a small uint8 picture [H,W]."""
    layout = _layout(*grey.shape)
    levels = np.empty((len(_SIGMAS), *layout.pane_at.shape), np.float32)
    sheet = _sheet(grey, layout)
    for blurred, step in zip(levels, _BLUR_STEPS, strict=True):
        sheet = cv2.GaussianBlur(sheet, (2 * round(2.4 * step) + 1,) * 2, step, blurred)
    response = _response(levels)
    at = _peaks(response, layout)
    level, y, x = np.unravel_index(at, levels.shape)
    spots, pane = np.empty((WHOLE + len(at), 3)), np.full(WHOLE + len(at), -1)
    spots[WHOLE:, 0], spots[WHOLE:, 1], spots[WHOLE:, 2] = x, y, level
    spots[WHOLE:] += _shifts(response, at)
    spots[WHOLE:, 2] = _SIGMAS[0] * 2 ** (spots[WHOLE:, 2] / 3)
    pane[WHOLE:] = layout.pane_at[y, x]

    # The whole picture is described on the last pane, within two circles.
    pane = layout.panes.take(pane, axis=0)
    spots[:WHOLE, :2], spots[:WHOLE, 2] = pane[0, :2] + (_SQUARE - 1) / 2, _WHOLE_SIZES
    on_levels = spots.copy()
    on_levels[:WHOLE, 1] += len(sheet)
    on_levels[WHOLE:, 1] += level * len(sheet)

    found, zoom = np.empty(len(spots), KEYPOINT), grey.shape[::-1] / pane[:, 2:]
    found["code"], axes = codes.describe(levels.reshape(-1, sheet.shape[1]), on_levels)
    found["pose"][:, :, :2] = axes * (spots[:, 2:] * zoom)[:, :, None]
    found["pose"][:, :, 2] = (spots[:, :2] - pane[:, :2] + 0.5) * zoom - 0.5
    return found


@functools.lru_cache(maxsize=64)
def _layout(height: int, width: int) -> _Layout:
    sizes = [(width // step, height // step) for step in (1, 2, 4)] + [(_SQUARE, _SQUARE)]
    if max(height, width) > 1.1 * min(height, width):
        sizes.insert(2, (2 * _SQUARE, 2 * _SQUARE))  # The same for a stretched copy.
    tallest = max(down for _, down in sizes)
    panes, left, top, right = [], 0, 0, 0
    for across, down in sizes:
        if top + down > tallest:
            left, top = right, 0
        panes.append((left + _GUTTER, top + _GUTTER, across, down))
        right, top = max(right, left + across + 2 * _GUTTER), top + down + 2 * _GUTTER
    pane_at = np.zeros((tallest + 2 * _GUTTER, right), np.int8)
    cell_at = np.full((3, *pane_at.shape), -1, np.int8)
    for number, (x, y, across, down) in enumerate(panes):
        pane_at[y : y + down, x : x + across] = number
        rows, columns = ((np.arange(n) * _GRID // n).astype(np.int8) for n in (down, across))
        cells = _GRID * rows[:, None] + columns
        for level, m in zip(cell_at, np.rint(_MARGIN * _SIGMAS[1:-1]).astype(int), strict=True):
            level[y : y + down, x : x + across][m:-m, m:-m] = cells[m:-m, m:-m]
    return _Layout(np.array(panes), pane_at, cell_at, cell_at >= 0)


def _sheet(grey: np.ndarray, layout: _Layout) -> np.ndarray:
    sizes = layout.panes[:, 2:].tolist()
    full = grey.astype(np.float32)
    half = cv2.resize(full, sizes[1])
    square = cv2.resize(half, (2 * _SQUARE, 2 * _SQUARE), interpolation=cv2.INTER_AREA)
    pictures = [full, half, square][: len(sizes) - 2]
    pictures += [cv2.resize(half, sizes[-2]), cv2.resize(square, sizes[-1])]
    sheet, g = np.zeros(layout.pane_at.shape, np.float32), _GUTTER
    for picture, (x, y, across, down) in zip(pictures, layout.panes.tolist(), strict=True):
        framed = cv2.copyMakeBorder(picture, g, g, g, g, cv2.BORDER_REPLICATE)
        sheet[y - g : y + down + g, x - g : x + across + g] = framed
    return sheet


def _response(levels: np.ndarray) -> np.ndarray:
    """The size of the Hessian's determinant at each pixel of each level."""
    stacked = levels.reshape(-1, levels.shape[2])
    xx, yy = cv2.Sobel(stacked, -1, 2, 0), cv2.Sobel(stacked, -1, 0, 2)
    xx *= yy
    # Two subtractions take half of Sobel's time. They go wrong only on the rim of the sheet.
    flat, xy, row = levels.ravel(), yy, levels.shape[2]
    across = flat[2:] - flat[:-2]
    np.subtract(across[2 * row :], across[: -2 * row], out=xy.ravel()[row + 1 : -row - 1])
    xy[[0, -1]] = xy[1, 0] = xy[-2, -1] = 0
    xy *= xy
    response = cv2.absdiff(xx, xy, xx).reshape(len(levels), -1)
    response *= _GAINS
    return response.reshape(levels.shape)


def _peaks(response: np.ndarray, layout: _Layout) -> np.ndarray:
    """The flat indices of the peaks to keep."""
    width = response.shape[2]
    around = cv2.dilate(response.reshape(-1, width), _NEIGHBOURS).reshape(response.shape)
    at = np.flatnonzero((response[1:-1] == around[1:-1]) & layout.is_inside)
    strength = response[1:-1].take(at)
    over_scale = strength > np.maximum(around[:-2].take(at), around[2:].take(at))
    # A smooth picture has few such peaks. Coarse peaks over place alone make up the number.
    is_coarse = at % width > layout.panes[0, 2] + _GUTTER
    kept = (strength > _FAINTEST) & (over_scale | is_coarse)
    worth = np.where(over_scale, strength, _SPARE * strength)[kept]
    # Positive floats sort as their bits do, and one sort of numbers is far quicker than `argsort`.
    at = np.sort((~worth.view(np.int32)).astype(np.int64) << 32 | at[kept]) & 0xFFFFFFFF

    # Each cell of the grid takes its turn, as any part may be all that a copy shares.
    cell = layout.cell_at.take(at)
    by_cell, turn = np.argsort(cell, kind="stable"), np.empty(len(at), np.int16)
    counts = np.bincount(cell)
    turn[by_cell] = np.arange(len(at)) - np.repeat(np.cumsum(counts) - counts, counts)
    return at[np.argsort(turn, kind="stable")[: MOST - WHOLE]] + response[0].size


def _shifts(response: np.ndarray, at: np.ndarray) -> np.ndarray:
    """[K,3] where a parabola through its neighbours puts each peak: in x, y and level."""
    steps = np.array([1, response.shape[2], response[0].size])
    before, after = response.take(at[:, None] - steps), response.take(at[:, None] + steps)
    bend = np.maximum(2 * response.take(at)[:, None] - before - after, np.abs(after - before))
    return (after - before) / (2 * bend + 1e-6)
