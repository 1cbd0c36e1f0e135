"""Opening, decoding and encoding image files."""

import contextlib
import io
import struct
import warnings
from collections.abc import Collection, Iterator

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from shardline.imaging.conversion import ImageError as ImageError
from shardline.imaging.conversion import convert
from shardline.imaging.depth import SIXTEEN_BITS, Levels
from shardline.runtime import hashing, storage

MAX_PIXELS = 150_000_000
MAX_FILE_BYTES = 512 << 20
EXTENSIONS = {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif",
    ".pgm", ".ppm", ".pbm", ".pnm", ".heic", ".heif",
}  # fmt: skip
# Pillow's other readers include some that start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_JPEG_QUALITY = 95
_BLANK_RANGE = 2
# This many zeros decode as one or two 16×16 blocks of a JPEG.
_LAST_BLOCK_BYTES = 256
_LOST_PIXELS = ("premature end of data segment", "bad Huffman code", "instead of RST")


def files_at(path: str, endings: Collection[str] = EXTENSIONS) -> list[storage.File]:
    """The file at `path`, or the images below that folder that are not hidden."""
    if single := storage.stat(path):
        return [single]
    visible = (file for file in storage.walk(path) if "/." not in file.path[len(path) :])
    return [file for file in visible if file.path.lower().endswith(tuple(endings))]


@contextlib.contextmanager
def opened(content: bytes) -> Iterator[Image.Image]:
    """The image, not yet decoded. Any failure to decode it within the block is an `ImageError`."""
    too_large = f"more than {MAX_PIXELS:,} pixels. Cut it into tiles or shrink it."
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of odd metadata that it then copes with.
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise ImageError(too_large)
            yield image
    except Image.DecompressionBombError:
        raise ImageError(too_large) from None
    except UnidentifiedImageError:
        kinds = "JPEG, PNG, BMP, GIF, TIFF, WebP, AVIF or PGM"
        fault = f"not a {kinds} image that can be read" if content else "the file is empty"
        raise ImageError(f"{fault}. Convert it to PNG or JPEG, or remove it.") from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error) as error:
        raise ImageError(f"cannot be decoded ({error}). Replace or remove it.") from None


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, from 1 (upright) to 8."""
    if image.format == "JPEG" and not image.info.keys() & {"exif", "xmp"}:
        return 1
    value = image.getexif().get(ExifTags.Base.Orientation, 1)
    return value if value in range(1, 9) else 1


def decode(
    content: bytes, at_least: int | None = None, levels: Levels | None = SIXTEEN_BITS
) -> Image.Image:
    """The first frame, upright, in mode L or RGB.

    With `at_least`, a JPEG may come back smaller, with no side under that many pixels. A deep
    image is scaled by `levels`, or by its own if that is None.
    """
    with opened(content) as image:
        if at_least:
            image.draft(None, (at_least, at_least))
        return convert(image, content, levels).image


def sound_jpeg(
    content: bytes, at_least: int | tuple[int, int], *, colour: bool = False
) -> np.ndarray | None:
    """A JPEG's pixels at down to 1/8 scale, if it has no flaw; that reads all its data cheaply.

    Pillow passes over flaws, some of which TensorFlow refuses. Where pixels are lost, this raises.
    """
    try:
        height, width = (at_least, at_least) if isinstance(at_least, int) else at_least
        sides = {"min_height": height, "min_width": width}
        pixels = simplejpeg.decode_jpeg(content, "RGB" if colour else "GRAY", strict=True, **sides)
        return pixels if colour else pixels[..., 0]
    except ValueError as error:
        if _tells_of_loss(error) and not _lacks_only_its_last_block(content):
            raise ImageError(f"part of the picture is lost ({error}). Replace it.") from None
        return None


def _tells_of_loss(error: ValueError) -> bool:
    return any(sign in str(error) for sign in _LOST_PIXELS)


def _lacks_only_its_last_block(content: bytes) -> bool:
    """Some encoders end a JPEG a few bits early, which touches only its bottom right corner."""
    start, end, rest = content.rpartition(b"\xff\xd9")
    try:
        filled = start + bytes(_LAST_BLOCK_BYTES) + end + rest
        simplejpeg.decode_jpeg(filled, "GRAY", strict=True, min_height=1, min_width=1)
    except ValueError as error:
        return bool(end) and not _tells_of_loss(error)
    return True


def plain_jpeg_sides(content: bytes) -> tuple[int, int] | None:
    """The height and width of a JPEG that is upright, and grey or RGB; None for any other image."""
    with opened(content) as image:
        plain = image.format == "JPEG" and image.mode != "CMYK" and orientation(image) == 1
        return (image.height, image.width) if plain else None


def for_model(given: bytes | Image.Image, levels: Levels | None) -> Image.Image:
    """A file or an image, upright and in mode L or RGB, on the scale that a model learnt."""
    if isinstance(given, bytes):
        with opened(given) as image:
            converted = convert(image, given, levels)
    else:
        converted = convert(given, b"", levels)
    if levels and converted.values is not None and (converted.values > levels.white).mean() > 0.5:
        raise ImageError(f"most of it is brighter than the model's scale, {levels}. Rescale it.")
    return converted.image


def content_hash(content: bytes, width: int, height: int) -> int:
    """What an image is known by. `content` is the bytes of a JPEG, or else the pixels."""
    return hashing.of_text(hashing.of_bytes(content), width, height)


def is_blank(image: Image.Image) -> bool:
    def is_even(pixels: Image.Image) -> bool:
        darkest, lightest = (pixels if pixels.mode == "L" else pixels.convert("L")).getextrema()
        return lightest - darkest <= _BLANK_RANGE  # type: ignore[operator]

    # A few pixels settle it for nearly every photo.
    return is_even(image.resize((4, 4), Image.Resampling.NEAREST)) and is_even(image)


def png_depth(content: bytes) -> int:
    """Bits per sample, which Pillow does not tell for a colour PNG."""
    return content[24]


def from_raw(content: bytes | np.ndarray, shape: tuple[int, int, int]) -> Image.Image:
    """Pixels of shape (height, width, 1 or 3)."""
    height, width, channels = shape
    return Image.frombytes("L" if channels == 1 else "RGB", (width, height), bytes(content))


def from_array(array: np.ndarray) -> Image.Image:
    """An array [H,W] or [H,W,C] in 8 bits, but 16-bit grey stays. Floats run from 0 to 1."""
    array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if not shaped or not array.size or array.dtype.kind not in "buif":
        raise ImageError(
            f"its image is {array.dtype} of shape {array.shape}. Give numbers of shape [H,W] or "
            "[H,W,C] with 1, 3 or 4 channels, a Pillow image, a file's bytes or a path."
        )
    if array.dtype == np.uint8 or (array.dtype == np.uint16 and array.ndim == 2):
        return Image.fromarray(array)
    white = 1 if array.dtype.kind in "bf" else 65535 if array.dtype == np.uint16 else 255
    if not (array.min() >= 0 and array.max() <= white):
        raise ImageError(f"its {array.dtype} pixels lie outside 0 to {white}. Convert to uint8.")
    return Image.fromarray(np.rint(array * (255 / white)).astype(np.uint8))


def encode(image: Image.Image, kind: str) -> bytes:
    """The pixels as `raw`, `png` or `jpeg`, with no metadata."""
    if kind == "raw":
        return image.tobytes()
    stream = io.BytesIO()
    image.info.clear()
    if kind == "jpeg":
        image.save(stream, "JPEG", quality=_JPEG_QUALITY, subsampling=0)
    else:
        image.save(stream, "PNG", compress_level=2)
    return stream.getvalue()
