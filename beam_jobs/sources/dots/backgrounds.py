"""The backgrounds of generated scenes: black, a star field, or crops of photos."""

import functools
import math

import numpy as np

from shardline.errors import InputError
from shardline.imaging import images
from shardline.runtime import hashing, storage
from shardline.runtime.storage import File

_PIXELS_PER_STAR = 300
_TINTS = np.array([[255, 255, 255], [255, 214, 170], [180, 205, 255], [255, 170, 140]], np.uint32)
# Larger photos are shrunk to this many crops across, so that a crop shows more than one texture.
_CROPS_ACROSS = 12


def photos(background: str) -> tuple[tuple[File, ...], int]:
    """The photos that a background names, each checked, and a hash of what the background is."""
    if background in ("stars", "black"):
        return (), hashing.of_text(background)
    if not (files := images.files_at(storage.absolute(background))):
        raise InputError(
            f"{background}: no photo there. Set the background to stars, black, a photo or a "
            "folder of photos."
        )
    checksums = []
    for file in files:
        content = storage.read(file.path)
        try:
            images.decode(content, at_least=1)
        except images.ImageError as error:
            raise InputError(f"{file.path}: {error}") from None
        checksums.append(hashing.of_bytes(content))
    return tuple(files), hashing.of_text(*checksums)


def draw(background: str, files: tuple[File, ...], scenes: np.ndarray, size: int) -> np.ndarray:
    """[N,size,size,3] backgrounds, each decided by its scene's hash."""
    pixels = np.zeros((len(scenes), size, size, 3), np.uint8)
    if background == "stars":
        _scatter_stars(pixels, scenes)
    elif files:
        choices = hashing.mix(np.arange(4), scenes[:, None]).tolist()
        for target, (photo, top, left, flips) in zip(pixels, choices, strict=True):
            source = _photo(files[photo % len(files)], size)
            top, left = top % (source.shape[0] - size + 1), left % (source.shape[1] - size + 1)
            target[:] = source[top : top + size, left : left + size][:: 1 if flips & 1 else -1]
    return pixels


def _scatter_stars(pixels: np.ndarray, scenes: np.ndarray) -> None:
    count, size = pixels.shape[:2]
    stars = hashing.mix(np.arange(max(1, size * size // _PIXELS_PER_STAR)), scenes[:, None])
    y, x, glow, tint = np.moveaxis(stars.astype("<u8").view("<u2").reshape(count, -1, 4), 2, 0)
    centres = (np.arange(count)[:, None] * size + 1 + y % (size - 2)) * size + 1 + x % (size - 2)
    # Most stars are faint, and the few bright ones have a halo.
    glow = (glow >> 8).astype(np.uint32)
    level = 40 + ((glow * glow * 215) >> 16)
    colours = ((_TINTS.take(tint & 3, axis=0) * level[..., None]) >> 8).astype(np.uint8)
    bright = level > 170
    # One 3-byte item per pixel makes each scatter a single pass.
    canvas = pixels.reshape(-1).view("V3")
    halos = (colours[bright] >> 1).view("V3")
    canvas.put(centres[bright][:, None] + [-size, -1, 1, size], halos.repeat(4))
    canvas.put(centres, colours.view("V3"))


@functools.lru_cache(maxsize=64)
def _photo(file: File, size: int) -> np.ndarray:
    image = images.decode(storage.read(file.path), at_least=size * _CROPS_ACROSS).convert("RGB")
    scale = max(min(1, size * _CROPS_ACROSS / max(image.size)), size / min(image.size))
    return np.asarray(image.resize([math.ceil(side * scale) for side in image.size]))
