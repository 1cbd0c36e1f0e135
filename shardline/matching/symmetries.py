"""The eight ways to mirror a picture and turn it by quarters."""

import cv2
import numpy as np
from PIL import Image

from shardline.runtime import hashing

_FEWEST_LEVELS = 16


def _map(number: int) -> np.ndarray:
    moved = np.eye(3)[[1, 0, 2]] if number & 4 else np.eye(3)
    for axis in range(2):
        if number >> axis & 1:
            moved[axis] = moved[2] - moved[axis]
    return moved


MAPS = np.array([_map(number) for number in range(8)])
"""[8,3,3] where each of `all_eight` moves a point, whose x and y run from 0 to 1."""


def all_eight(pixels: np.ndarray) -> list[np.ndarray]:
    return [
        view
        for start in (pixels, cv2.transpose(pixels))
        for view in (start, cv2.flip(start, 1), cv2.flip(start, 0), cv2.flip(start, -1))
    ]


def canonical_hash(image: Image.Image | np.ndarray) -> int | None:
    """A hash that the exact mirror images and quarter turns of a uint8 image share.

    Only the lowest three bits differ among them: they tell which of the eight this image is. An
    image of few levels, such as a bar or a blank, can mirror another by chance, and has none.
    """
    pixels = np.asarray(image)
    if np.count_nonzero(np.bincount(pixels.ravel())) < _FEWEST_LEVELS:
        return None
    hashes = [hashing.of_bytes(view.tobytes()) ^ len(view) << 32 for view in all_eight(pixels)]
    return min(hashes) & ~7 | hashes.index(min(hashes))


def map_between(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The maps [...,2,3] from images to others, given their canonical hashes as uint64."""
    return (np.linalg.inv(MAPS)[b & 7] @ MAPS[a & 7])[..., :2, :]
