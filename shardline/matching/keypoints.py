"""Keypoints: spots that are found again in an edited copy, each with a 64-bit code of its looks.

A keypoint is a peak, over place and scale, of the determinant of the Hessian. So it is a blob or a
saddle, which smooth, blurred and noisy pictures have too, and never a straight edge. Its code holds
the signs of the low frequencies of rings around it, after turning and mirroring them to a standard
pose. No change of size, angle, handedness, brightness or contrast alters a code.
"""

import cv2
import numpy as np

MOST = 200
WHOLE = 2
"""The first keypoints of every picture describe all of it, squeezed into a square."""
KEYPOINT = np.dtype([("code", "<u8"), ("pose", "<f2", (2, 3))])
"""`pose` is the affine map from the keypoint's own axes to the picture's pixels."""

_SIGMAS = 1.4 * 2 ** (np.arange(-1, 4) / 3)  # An octave, and one level on either side.
_BLUR_STEPS = np.sqrt(np.diff(_SIGMAS**2, prepend=0)).tolist()
_RINGS = np.linspace(1, 7, 7)  # Radii, in sigmas.
_SPOKES, _HARMONICS = 24, 8
_MARGIN = 4.5  # In sigmas. A keypoint nearer the edge would mostly describe what is not there.
_GUTTER = 4
_FAINTEST, _SPARE = 0.3, 0.05
_GRID = 3
_WHOLE_SIDE = 32

_ANGLES = 2 * np.pi * np.arange(_SPOKES) / _SPOKES
_OFFSETS = np.outer(_RINGS, np.exp(1j * _ANGLES)).ravel().astype(np.complex64)
_ONE_AND_OFFSETS = np.stack([np.ones_like(_OFFSETS), _OFFSETS])


def _frequencies() -> tuple[np.ndarray, np.ndarray]:
    """The matrix from samples on the rings to frequencies, and the 64 parts that make a code."""
    along = np.arange(len(_RINGS))
    radial = np.cos(np.pi * np.outer(along + 0.5, along) / len(along))
    around = np.exp(-1j * np.outer(_ANGLES, np.arange(_HARMONICS)))
    waves = np.einsum("rk,sm->mrsk", radial, around).reshape(_HARMONICS, len(_OFFSETS), -1)
    # In photos, near samples are alike. Allowing for that makes each bit tell something new.
    apart = np.abs(_OFFSETS[:, None] - _OFFSETS).astype(float)
    alike = np.exp(-np.hypot(apart, 2) / 8) + 0.02 * np.eye(len(apart))
    mixing = np.linalg.cholesky((waves.conj().mT @ alike @ waves).real)
    waves = np.hstack(list(waves @ np.linalg.inv(mixing).mT))
    harmonic, ripple, imaginary = np.indices((_HARMONICS, len(along), 2)).reshape(3, -1)
    # These parts are always zero, tell only the brightness, or are fixed by the standard pose.
    idle = ((harmonic == 0) & (imaginary == 1)) | ((ripple == 0) & (harmonic + 1 - imaginary <= 2))
    order = np.argsort(harmonic + 1.3 * ripple, kind="stable")
    return np.ascontiguousarray(waves, np.complex64).view(np.float32), order[~idle[order]][:64]


_WAVES, _PARTS = _frequencies()
# Until it has freed one large block, glibc's allocator hands each picture's working arrays back
# to the system, and fetching them again doubles the time.
np.empty(16 << 20, np.uint8)


def find(grey: np.ndarray) -> np.ndarray:
    """The `KEYPOINT`s of a small uint8 picture [H,W]."""
    sheet, panes, pane_at = _sheet(grey)
    levels = np.empty((len(_SIGMAS), *sheet.shape), np.float32)
    for level, step in zip(levels, _BLUR_STEPS, strict=True):
        sheet = cv2.GaussianBlur(sheet, (2 * round(2.4 * step) + 1,) * 2, step, level)
    level, spot, sigma, strength = _peaks(levels, grey.shape[1] + 2 * _GUTTER)

    pane = panes[pane_at[spot[:, 1].astype(int), spot[:, 0].astype(int)]]
    inside, size = spot - pane[:, :2] + 0.5, pane[:, 2:]
    room = np.minimum(inside, size - inside)
    fits = np.flatnonzero(np.minimum(room[:, 0], room[:, 1]) >= _MARGIN * sigma)
    chosen = fits[_spread(inside[fits] / size[fits], strength[fits])]

    # The whole picture is described on the last pane, within two circles.
    middle, reach = panes[-1, :2] + (_WHOLE_SIDE - 1) / 2, _WHOLE_SIDE / 2 / _RINGS[-1]
    spot = np.vstack([[middle] * WHOLE, spot[chosen]])
    sigma = np.append([reach, 0.75 * reach], sigma[chosen])
    level = np.append([1] * WHOLE, level[chosen])
    pane = np.vstack([[panes[-1]] * WHOLE, pane[chosen]])
    zoom = grey.shape[::-1] / pane[:, 2:]

    found = np.empty(len(spot), KEYPOINT)
    found["code"], axes = _describe(levels, level, spot, sigma)
    found["pose"][:, :, :2] = axes * sigma[:, None, None] * zoom[:, :, None]
    found["pose"][:, :, 2] = (spot - pane[:, :2] + 0.5) * zoom - 0.5
    return found


def _sheet(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The picture at several sizes on one sheet, which is quicker to filter than each by itself.

    The square panes are the same for a picture and for a stretched copy of it.

    Returns:
        The sheet, the left, top, width and height of each pane, and the pane at each pixel.
    """
    height, width = grey.shape
    full = grey.astype(np.float32)
    half = cv2.resize(full, (width // 2, height // 2))
    pictures = [full, half, cv2.resize(half, (width // 4, height // 4))]
    square = cv2.resize(half, (2 * _WHOLE_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    if max(height, width) > 1.1 * min(height, width):
        pictures.insert(2, square)
    pictures.append(cv2.resize(square, (_WHOLE_SIDE,) * 2))

    tallest = max(len(picture) for picture in pictures)
    panes, left, top, right = [], 0, 0, 0
    for picture in pictures:
        if top + len(picture) > tallest:
            left, top = right, 0
        panes.append((left + _GUTTER, top + _GUTTER, *picture.shape[::-1]))
        right = max(right, left + picture.shape[1] + 2 * _GUTTER)
        top += len(picture) + 2 * _GUTTER
    sheet = np.zeros((tallest + 2 * _GUTTER, right), np.float32)
    pane_at = np.zeros(sheet.shape, np.uint8)
    for number, (picture, (x, y, w, h)) in enumerate(zip(pictures, panes, strict=True)):
        framed = np.s_[y - _GUTTER : y + h + _GUTTER, x - _GUTTER : x + w + _GUTTER]
        sheet[framed] = cv2.copyMakeBorder(picture, *[_GUTTER] * 4, cv2.BORDER_REPLICATE)
        pane_at[framed] = number
    return sheet, np.array(panes, np.float64), pane_at


def _peaks(
    levels: np.ndarray, coarse_from: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The level, x and y, sigma and strength of each peak. Smaller panes begin at `coarse_from`."""
    count, height, width = levels.shape
    stacked = levels.reshape(-1, width)
    xx, yy, xy = (cv2.Sobel(stacked, -1, *order) for order in ((2, 0), (0, 2), (1, 1)))
    xx *= yy
    xy *= xy
    response = cv2.absdiff(xx, xy, xx).reshape(count, -1)
    response *= ((_SIGMAS**2 + 0.5) ** 2 / 16).astype(np.float32)[:, None]
    around = cv2.dilate(response.reshape(-1, width), None, yy).reshape(count, -1)
    middle = response[1:-1]
    at = np.flatnonzero((middle == around[1:-1]) & (middle > _FAINTEST))
    over_scale = middle.take(at) > np.maximum(around[:-2].take(at), around[2:].take(at))
    # A smooth picture has few such peaks. Coarse peaks over place alone make up the number.
    kept = over_scale | (at % width > coarse_from)
    at, worth = at[kept], np.where(over_scale[kept], 1, _SPARE)
    at += height * width

    # A parabola through each peak and its neighbours places it between pixels and levels.
    flat, steps = response.ravel(), np.array([1, width, height * width])
    strength, before, after = flat[at], flat[at[:, None] - steps], flat[at[:, None] + steps]
    bend = np.maximum(2 * strength[:, None] - before - after, np.abs(after - before))
    shift = (after - before) / (2 * bend + 1e-6)
    level, y, x = np.unravel_index(at, levels.shape)
    spot = np.stack([x, y], axis=1) + shift[:, :2]
    return level, spot, _SIGMAS[level] * 2 ** (shift[:, 2] / 3), strength * worth


def _spread(places: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """The strongest of each cell of a grid in turn, as any part may be all that a copy shares."""
    cell = (places * _GRID).astype(int) @ (1, _GRID)
    order = np.lexsort((-strength, cell))
    rank = np.arange(len(order)) - np.searchsorted(cell[order], cell[order])
    return order[np.lexsort((-strength[order], rank))[: MOST - WHOLE]]


def _describe(
    levels: np.ndarray, level: np.ndarray, spot: np.ndarray, sigma: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each keypoint's code, and the axes [K,2,2] of its standard pose."""
    centre = spot[:, 0] + 1j * (spot[:, 1] + level * levels.shape[1])
    places = np.stack([centre, sigma], axis=1).astype(np.complex64) @ _ONE_AND_OFFSETS
    samples = cv2.remap(
        levels.reshape(-1, levels.shape[2]),
        places.view(np.float32).reshape(len(spot), -1, 2),
        None,
        cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REPLICATE,
    )
    spectrum = (samples @ _WAVES).view(np.complex64).reshape(len(spot), _HARMONICS, -1)
    # The first harmonic points to the bright side. The second then leans left or right of it.
    turn = np.exp(-1j * np.angle(spectrum[:, 1, 0]))
    spectrum *= np.vander(turn, _HARMONICS, increasing=True).astype(np.complex64)[:, :, None]
    hand = np.where(spectrum[:, 2, 0].imag < 0, np.float32(-1), np.float32(1))
    spectrum.imag *= hand[:, None, None]
    bits = spectrum.reshape(len(spot), -1).view(np.float32).take(_PARTS, axis=1) > 0
    axes = np.stack([turn.real, -hand * turn.imag, turn.imag, hand * turn.real], axis=1)
    return np.packbits(bits, axis=1, bitorder="little").view("<u8").ravel(), axes.reshape(-1, 2, 2)
