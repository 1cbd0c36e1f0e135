"""Checking images: decodes every image once, so that nothing can fail in the middle of training."""

import functools
import io
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import ExifTags, Image, ImageOps

from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.indexing.references import Reference
from shardline.imaging import images
from shardline.runtime import hashing, storage

THUMB_SIDE = 16
# Smaller images, such as digits, look too much alike for anything but exact matching.
NEAR_COPY_SIDE = 48
FACTS = pa.schema(
    {
        "key": pa.uint64(),
        "error": pa.string(),
        "checksum": pa.uint64(),  # of the bytes
        "hash": pa.uint64(),  # of what they show: the pixels, or the bytes of a JPEG
        "height": pa.int32(),  # upright
        "width": pa.int32(),
        "channels": pa.int8(),
        "orientation": pa.int8(),
        "kind": pa.string(),  # raw, jpeg or png; a JPEG stays a JPEG, all else becomes PNG
        "convert": pa.bool_(),  # whether TensorFlow would refuse or misread the bytes as they are
        "repair": pa.string(),
        "blank": pa.bool_(),
        "thumb": pa.binary(),
    }
)
_BYTES_PER_UNIT, _FEWEST_PER_UNIT = 8 << 20, 16


def plan_checks(known_keys: str, listed: pa.Table) -> Iterator[Callable[[], pa.Table]]:
    """Units that check the listed images, but for those whose keys are in a sorted file."""
    wanted = listed.select(Reference._fields).filter(listed["key"].is_valid())
    keys, first = np.unique(wanted["key"].to_numpy(), return_index=True)
    known = storage.read_table(known_keys)["key"].to_numpy()
    rows = np.sort(first[known.searchsorted(keys) == known.searchsorted(keys, "right")])
    if len(rows):
        # Two units at least, as one piece may be all that the source has.
        units = max(2, wanted["length"].to_numpy()[rows].sum() // _BYTES_PER_UNIT)
        for part in np.array_split(rows, max(1, min(units, len(rows) // _FEWEST_PER_UNIT))):
            yield functools.partial(probe_images, wanted.take(part))


def probe_images(table: pa.Table) -> pa.Table:
    """The facts of the images in a table of references."""
    wanted = [Reference(**row) for row in table.to_pylist()]
    limit = images.MAX_FILE_BYTES
    spans = ((r.path, r.start, r.length if r.length <= limit else 0) for r in wanted)
    rows = []
    for reference, content in zip(wanted, references.fetch(spans), strict=True):
        try:
            if isinstance(content, OSError):
                raise images.ImageError(f"cannot be read ({content.strerror}). Check the file.")
            if reference.length > limit:
                raise images.ImageError(f"larger than {limit >> 20} MB. Shrink it.")
            facts = _of_pixels(content, reference.shape) if reference.shape else _of_file(content)
            rows.append(facts | {"key": reference.key, "checksum": hashing.of_bytes(content)})
        except images.ImageError as error:
            rows.append({"key": reference.key, "error": str(error)})
    return pa.Table.from_pylist(rows, FACTS)


def _of_pixels(content: bytes, shape: tuple[int, ...]) -> dict[str, Any]:
    height, width, channels = shape
    if len(content) != height * width * channels:
        raise images.ImageError("its file was cut short while being read. Build again.")
    return _looks(images.from_raw(content, (height, width, channels)), content) | {"kind": "raw"}


def _of_file(content: bytes) -> dict[str, Any]:
    with images.opened(content) as image:
        turn, mode, is_jpeg = images.orientation(image), image.mode, image.format in ("JPEG", "MPO")
        is_png = image.format == "PNG"
        repairs = {
            f"turned upright (EXIF orientation {turn})": turn > 1,
            f"converted from {mode}": mode in ("CMYK", "LAB"),
            "scaled to 8 bits": mode[0] in "IF" or (is_png and images.png_depth(content) == 16),
            "cut to its first frame": not is_jpeg and getattr(image, "is_animated", False),
        }
        plain_jpeg = is_jpeg and mode != "CMYK"
        small = images.sound_jpeg(content, NEAR_COPY_SIDE) if plain_jpeg else None
        repairs["encoded afresh, as its file has a flaw"] = plain_jpeg and small is None
        if small is not None:
            facts = _of_jpeg(image, Image.fromarray(small), content, turn)
        else:
            upright = images.normalised(image, content)
            repairs["laid over white"] = _is_see_through(image)
            facts = _looks(upright, upright.tobytes())
    repair = ", ".join(text for text, needed in repairs.items() if needed)
    return facts | {
        "orientation": turn,
        "kind": "jpeg" if is_jpeg else "png",
        "convert": bool(repair) or not (is_jpeg or (is_png and _is_sound_png(content))),
        "repair": repair or None,
    }


def _of_jpeg(image: Image.Image, small: Image.Image, content: bytes, turn: int) -> dict[str, Any]:
    # The last row and column of a scaled JPEG stand for fewer pixels than the others.
    eighths = min(8, 8 * max(small.size) // max(image.size))
    box: Any = (
        0,
        0,
        *(min(s * eighths / 8, n) for s, n in zip(image.size, small.size, strict=True)),
    )
    if turn > 1:
        small.getexif()[ExifTags.Base.Orientation] = turn
        small, box = ImageOps.exif_transpose(small), None
    size = (image.height, image.width) if turn >= 5 else image.size
    return _looks(small, content, box, size) | {"channels": 1 if image.mode == "L" else 3}


def _looks(
    image: Image.Image, content: bytes, box: Any = None, size: tuple[int, int] | None = None
) -> dict[str, Any]:
    width, height = size or image.size
    grey = image if image.mode == "L" else image.convert("L")
    blank = images.is_blank(grey)
    thumb = None
    if min(width, height) >= NEAR_COPY_SIDE and not blank:
        thumb = grey.resize((THUMB_SIDE, THUMB_SIDE), Image.Resampling.BILINEAR, box).tobytes()
    return {
        "hash": images.content_hash(content, width, height),
        "height": height,
        "width": width,
        "channels": 1 if image.mode == "L" else 3,
        "blank": blank,
        "thumb": thumb,
    }


def _is_sound_png(content: bytes) -> bool:
    """Pillow decodes past wrong chunk checksums and a missing end; TensorFlow does not."""
    try:
        Image.open(io.BytesIO(content), formats=["PNG"]).verify()
    except (OSError, SyntaxError, IndexError):
        return False
    return content.endswith(b"\0\0\0\0IEND\xaeB`\x82")


def _is_see_through(image: Image.Image) -> bool:
    if "transparency" in image.info:
        return True
    return image.has_transparency_data and np.asarray(image.convert("RGBA"))[..., 3].min() < 255
