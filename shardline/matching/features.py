"""All that the search keeps of an image: a small picture of it, and that picture's keypoints."""

import math
from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from shardline.imaging import images
from shardline.matching import keypoints

AREA = 160 * 120
"""The pixels of the small picture. An image need not be decoded any larger."""
DECODED_SIDE = math.isqrt(AREA)
SMALLEST_SIDE = 48
"""Smaller images, such as digits, look too much alike for anything but exact matching."""
_SHORTEST_SIDE, _LONGEST_SIDE, _MOST_ZOOM = 16, 512, 2
_QUALITY = 92


class Features(NamedTuple):
    keypoints: np.ndarray
    picture: bytes
    """A JPEG file."""

    def pixels(self) -> np.ndarray:
        return simplejpeg.decode_jpeg(self.picture, "RGB")


def decoded_side(width: int, height: int) -> int:
    """The shorter side at which to decode a JPEG. Halvings are much quicker than other steps."""
    halvings = min(max(int(math.log(width * height / AREA, 4)), 0), 3)
    return math.ceil(min(width, height) / 2**halvings)


def of_file(content: bytes) -> Features | None:
    """The features of an image file; None if the image is too small for them."""
    return of_image(images.decode(content, at_least=DECODED_SIDE))


def of_image(image: Image.Image) -> Features | None:
    """The features of an upright image in mode L or RGB; None if it is too small for them."""
    return of_reduced(image) if min(image.size) >= SMALLEST_SIDE else None


def of_reduced(image: Image.Image, extent: tuple[float, float] | None = None) -> Features:
    """The features of an upright image in mode L or RGB, which may have been decoded reduced.

    `extent` is then its width and height before they were rounded up to whole pixels.
    """
    step = max(1, int(math.sqrt(image.width * image.height / AREA)))
    pixels = np.asarray(image.reduce(step) if step > 1 else image)
    width, height = (side / step for side in extent or image.size)
    zoom = min(math.sqrt(AREA / (height * width)), _LONGEST_SIDE / max(height, width), _MOST_ZOOM)
    across, down = (max(round(side * zoom), _SHORTEST_SIDE) for side in (width, height))
    how = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    small = cv2.resize(pixels, None, None, across / width, down / height, how)
    small = np.ascontiguousarray(small[:down, :across])
    if small.ndim == 2:
        grey, picture = small, simplejpeg.encode_jpeg(small[..., None], _QUALITY, "GRAY", "Gray")
    else:
        grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
        picture = simplejpeg.encode_jpeg(small, _QUALITY, "RGB", "420")
    return Features(keypoints.find(grey), picture)
