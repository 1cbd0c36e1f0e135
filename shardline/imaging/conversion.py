"""Any opened image to upright 8-bit grey or RGB pixels, in their true colours."""

import contextlib
import io
import sys
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from shardline.errors import InputError
from shardline.imaging import bands, depth
from shardline.imaging.depth import Levels

# Pillow's names for the order of a 16-bit value's bytes, and the opposite of each.
_OTHER_BYTE = {"16B": "16L", "16L": "16B", "16N": "16B" if sys.byteorder == "little" else "16L"}


class ImageError(InputError):
    """The bytes are not a usable image. The message completes "<file>: "."""


class Converted(NamedTuple):
    image: Image.Image
    values: np.ndarray | None = None
    """Of a deep image, what its file holds."""
    levels: Levels | None = None
    """Of a deep image, the scale that it was put on."""
    over_white: bool = False
    lost_bands: bool = False


def convert(image: Image.Image, content: bytes, levels: Levels | None) -> Converted:
    """`content` is the image's file, if it has one. Without `levels`, a deep image gets its own."""
    if bands.pages_are_bands(image):
        raise ImageError(
            "its pages are bands or slices of one picture, and only the first would be used. "
            "Save the one or three that you want as a grey or RGB image."
        )
    packing, is_tiff = _packing(image) if content else "", image.format == "TIFF"
    lost_bands = bands.has_unread_bands(image)
    if packing.startswith("RGBa"):  # Pillow would divide the colours by the fourth band.
        stored = _upright(_unpacked_as(content, packing.replace("RGBa", "RGBA")))
        if bands.alpha_is_band(np.asarray(stored)[..., 3], is_tiff):
            image, packing = stored, packing.replace("RGBa", "RGBA")
    image = _upright(image)
    if image.mode.startswith(("I", "F")):
        return _deep_grey(image, levels)
    if image.mode in ("CMYK", "LAB"):
        return Converted(_managed_rgb(image))
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    alpha = _alpha(image, is_sixteen_bit=";16" in packing)
    if alpha is not None and "A" in image.mode and bands.alpha_is_band(alpha, is_tiff):
        alpha, lost_bands = None, True
    image, values = image if image.mode == mode else image.convert(mode), None
    if packing.startswith(("RGB;16", "RGBA;16", "RGBX;16")):
        other = packing[:-3] + _OTHER_BYTE[packing[-3:]]
        low_bytes = np.asarray(_upright(_unpacked_as(content, other)))[..., :3]
        values = np.asarray(image).astype(np.uint16) << 8 | low_bytes
        if (levels := levels or depth.levels_of(values)) != depth.SIXTEEN_BITS:
            image = Image.fromarray(depth.eight_bit(values, levels))
    if alpha is not None:
        (front := image.convert("RGBA")).putalpha(Image.fromarray(alpha))
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), front).convert(mode)
    used = None if values is None else levels
    return Converted(image, values, used, over_white=alpha is not None, lost_bands=lost_bands)


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _packing(image: Image.Image) -> str:
    """How the pixels of a PNG or TIFF that is not yet decoded lie in its file, such as RGB;16B."""
    tiles = getattr(image, "tile", None) if image.format in ("PNG", "TIFF") else None
    arguments = tiles[0].args if tiles else ""
    return str(arguments if isinstance(arguments, str) else arguments[0])


def _unpacked_as(content: bytes, packing: str) -> Image.Image:
    """Pillow keeps one byte of a 16-bit colour. Told the opposite order, it keeps the other."""
    image = Image.open(io.BytesIO(content), formats=("PNG", "TIFF"))
    image.tile = [
        tile._replace(args=(packing, *tile.args[1:]) if isinstance(tile.args, tuple) else packing)
        for tile in image.tile
    ]
    return image


def _alpha(image: Image.Image, *, is_sixteen_bit: bool) -> np.ndarray | None:
    """None if all of the image is opaque."""
    if not image.has_transparency_data:
        return None
    key = image.info.get("transparency")
    if is_sixteen_bit and isinstance(key, tuple):  # Pillow has cut the pixels to 8 bits, not this.
        image.info["transparency"] = tuple(value >> 8 for value in key)
    alpha = np.asarray(image.convert("RGBA").getchannel("A"))
    return alpha if alpha.min() < 255 or key is not None else None


def _deep_grey(image: Image.Image, levels: Levels | None) -> Converted:
    values = np.asarray(image)
    if not np.isfinite(values).all():
        raise ImageError("some of its values are not numbers. Fill them in.")
    levels = levels or depth.levels_of(values)
    grey = depth.eight_bit(values, levels)
    if has_key := "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Converted(Image.fromarray(grey), values, levels, over_white=has_key)


def _managed_rgb(image: Image.Image) -> Image.Image:
    from PIL import ImageCms

    if profile := image.info.get("icc_profile"):
        # A broken profile says nothing about the colours; the plain formula is all that is left.
        with contextlib.suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            if rgb := ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB"):
                return rgb
    return image.convert("RGB")
