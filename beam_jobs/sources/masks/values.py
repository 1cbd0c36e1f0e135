"""A mask file's pixels as plain values: a grey level, or a colour packed into one number."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from shardline.imaging import images

WHITE = 255
_COLOUR = 1 << 24
# A value is solid if this many of its pixels are surrounded by it. Blends along edges are not.
_SOLID_PIXELS = 8


class Picture(NamedTuple):
    values: list[int]
    """Each one once."""
    places: np.ndarray
    """[H,W] the place in `values` of each pixel."""
    palette: Mapping[int, int] | None
    """If the values are a palette's numbers: the colour of each."""
    is_lossy: bool
    is_upright: bool
    """Whether EXIF of its own has turned it."""

    def counts(self) -> list[int]:
        return np.bincount(self.places.ravel()).tolist()

    def solid(self) -> set[int]:
        centre, (height, width) = self.places[1:-1, 1:-1], self.places.shape
        inside = np.ones(centre.shape, bool)
        for y, x in ((0, 1), (2, 1), (1, 0), (1, 2)):
            inside &= self.places[y : y + max(height - 2, 0), x : x + max(width - 2, 0)] == centre
        return {
            self.values[i] for i in np.flatnonzero(np.bincount(centre[inside]) >= _SOLID_PIXELS)
        }

    def in_colours(self) -> "Picture":
        if not self.palette:
            return self
        colours, place = np.unique([self.palette[v] for v in self.values], return_inverse=True)
        return self._replace(values=colours.tolist(), places=place[self.places], palette=None)


def read(content: bytes) -> Picture:
    with images.opened(content) as image:
        is_lossy, is_upright = image.format in ("JPEG", "MPO"), images.orientation(image) > 1
        ImageOps.exif_transpose(image, in_place=True)
        pixels, palette = _pixels(image), None
        # Masks are mostly long runs of one value, so only the first pixel of each is sorted.
        flat = pixels.ravel()
        starts = np.flatnonzero(np.diff(flat, prepend=-1))
        values, place = np.unique(flat[starts], return_inverse=True)
        places = np.repeat(place.astype(np.int32), np.diff(starts, append=flat.size))
        if image.mode == "P":
            colours = packed(np.resize(image.getpalette() or 0, (256, 3)))
            palette = dict(zip(values.tolist(), colours[values].tolist(), strict=True))
    return Picture(values.tolist(), places.reshape(pixels.shape), palette, is_lossy, is_upright)


def _pixels(image: Image.Image) -> np.ndarray:
    if image.mode in ("L", "P"):
        return np.asarray(image, np.int32)
    if image.mode[0] in "IF":
        levels = np.asarray(image)
        if image.mode == "F" and levels.max() <= 1:
            levels = np.rint(levels * WHITE)
        return np.where((levels < 0) | (levels >= 0xFFFF), WHITE, levels).astype(np.int32)
    rgba = np.asarray(image.convert("RGBA"))
    colours, alpha = packed(rgba[..., :3]), rgba[..., 3].astype(np.int32)
    if alpha.min() == alpha.max():
        return colours
    # Where nothing but black is painted, the opacity is the mask.
    shown = np.where(2 * alpha > alpha.max(), colours, 0)
    return shown if shown.any() else alpha


def packed(rgb: np.ndarray) -> np.ndarray:
    """The values of colours [...,3]. A grey is its level, as in a grey file."""
    red, green, blue = np.moveaxis(rgb.astype(np.int32), -1, 0)
    return np.where((red == green) & (red == blue), red, _COLOUR | red << 16 | green << 8 | blue)


def is_colour(value: int) -> bool:
    return value >= _COLOUR


def distances(values: Iterable[int], others: Iterable[int]) -> np.ndarray:
    """[N,M] the largest difference in any channel."""

    def unpacked(some: Iterable[int]) -> np.ndarray:
        column = np.fromiter(some, np.int32)[:, None]
        return np.where(column >= _COLOUR, column >> np.array([16, 8, 0], np.int32) & 255, column)

    ours = unpacked(values)
    return np.stack([np.abs(ours - other).max(axis=1) for other in unpacked(others)], axis=1)


def name_of(value: int, among_colours: bool = False) -> str:
    if is_colour(value):
        return f"#{value - _COLOUR:06x}"
    return "#" + f"{value:02x}" * 3 if among_colours else str(value)
