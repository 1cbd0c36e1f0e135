"""Bands besides red, green and blue, such as near infrared, which files store as something else."""

import numpy as np
from PIL import Image, TiffImagePlugin

_GREY = ("L", "I", "F")


def pages_are_bands(image: Image.Image) -> bool:
    """Whether a TIFF has grey pages of one size. A fax, or a page and its preview, has not."""
    if image.format != "TIFF" or not getattr(image, "is_animated", False):
        return False
    first = image.size, image.mode
    image.seek(1)
    second = image.size, image.mode
    image.seek(0)
    return first == second and image.mode.partition(";")[0] in _GREY


def has_unread_bands(image: Image.Image) -> bool:
    """Whether a TIFF has more bands than Pillow gives of it."""
    tags = getattr(image, "tag_v2", {}) if image.format == "TIFF" else {}
    return bool(tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1) > len(image.getbands()))


def alpha_is_band(alpha: np.ndarray, is_tiff: bool) -> bool:
    """Whether 8-bit alpha holds a measurement. With transparency, what shows is largely opaque.

    TIFF writers call any fourth band alpha, so other formats need stronger signs.
    """
    counts = np.bincount(alpha.ravel(), minlength=256)
    if not counts[64:].any():  # Over white, next to nothing would show.
        return True
    if is_tiff:
        return bool(counts[255] < (alpha.size - counts[0]) / 2)
    is_veil = counts[128:].max() == alpha.size
    return bool(counts[0] + counts[255] < alpha.size / 50 and not is_veil)
