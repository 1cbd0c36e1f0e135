"""Checking images: decodes every image once, so that nothing can fail in the middle of training."""

import functools
import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from PIL import ExifTags, Image, ImageOps

from shardline.beam_jobs.copies import store
from shardline.beam_jobs.indexing import levels, references
from shardline.beam_jobs.indexing.references import Reference
from shardline.dataset import previews
from shardline.fileformats import rejects
from shardline.imaging import conversion, images
from shardline.imaging.depth import Levels
from shardline.runtime import hashing, storage

_CHECKED_SIDE = 48  # A JPEG that may be blank is decoded at least this large, to tell.
_FAR_FROM_BLANK = 16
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
        **{field.name: field.type for field in levels.FACTS},
        # For the search for copies, if there is one. Large images have features; small ones a hash.
        "for_search": pa.bool_(),
        "features": store.COLUMN,
        "symmetry": pa.uint64(),
    }
)
_BYTES_PER_UNIT, _FEWEST_PER_UNIT = 8 << 20, 16


class Keep(NamedTuple):
    """The folders for what else the decoding gives. What has no folder is not wanted."""

    features: str | None = None
    """For the search for copies."""
    previews: str | None = None
    """For the loader."""


def store_keys(facts: pa.Table, folder: str) -> str:
    """A file of the keys of sorted facts, named by its content so that workers can keep it."""
    keys = facts["key"].to_numpy().tobytes()
    storage.write(path := f"{folder}/known-{hashing.of_bytes(keys):016x}", keys, durable=False)
    return path


@functools.lru_cache(maxsize=1)
def _stored_keys(path: str) -> np.ndarray:
    return np.frombuffer(storage.read(path), np.uint64)


def plan_checks(
    known_keys: str, keep: Keep, scale: Levels | None, listed: pa.Table
) -> Iterator[Callable[[], pa.Table]]:
    """Units that check the listed images, but for those whose keys `store_keys` stored."""
    wanted = listed.select(Reference._fields).filter(listed["key"].is_valid())
    keys, first = np.unique(wanted["key"].to_numpy(), return_index=True)
    known = _stored_keys(known_keys)
    rows = np.sort(first[known.searchsorted(keys) == known.searchsorted(keys, "right")])
    if len(rows):
        # Two units at least, as one piece may be all that the source has.
        units = max(2, wanted["length"].to_numpy()[rows].sum() // _BYTES_PER_UNIT)
        for part in np.array_split(rows, max(1, min(units, len(rows) // _FEWEST_PER_UNIT))):
            yield functools.partial(probe_images, wanted.take(part), keep, scale)


def probe_images(table: pa.Table, keep: Keep, scale: Levels | None = None) -> pa.Table:
    """The facts of the images in a table of references.

    Without a `scale`, each deep image is taken on its own.
    """
    wanted = [Reference(**row) for row in table.to_pylist()]
    limit = images.MAX_FILE_BYTES
    spans = ((r.path, r.start, r.length if r.length <= limit else 0) for r in wanted)
    rows: list[dict[str, Any]] = []
    for reference, content in zip(wanted, references.fetch(spans), strict=True):
        try:
            if isinstance(content, OSError):
                raise images.ImageError(f"cannot be read ({content.strerror}). Check the file.")
            if reference.length > limit:
                raise images.ImageError(f"larger than {limit >> 20} MB. Shrink it.")
            shape = reference.shape
            facts = _of_pixels(content, shape, keep) if shape else _of_file(content, keep, scale)
            facts |= {"key": reference.key, "checksum": hashing.of_bytes(content)}
            if keep.previews and "preview" in facts:
                previews.write(keep.previews, facts, facts.pop("preview"))
            rows.append(facts)
        except images.ImageError as error:
            rows.append({"key": reference.key, "error": str(error)})
    if keep.features:
        large = [row for row in rows if "features" in row]
        places = store.write(keep.features, [row["features"] for row in large])
        for row, place in zip(large, places, strict=True):
            row["features"] = place
    return pa.Table.from_pylist(rows, FACTS)


def _of_pixels(content: bytes, shape: tuple[int, ...], keep: Keep) -> dict[str, Any]:
    height, width, channels = shape
    if len(content) != height * width * channels:
        raise images.ImageError("its file was cut short while being read. Build again.")
    image = images.from_raw(content, (height, width, channels))
    return _looks(image, content, image.size, bool(keep.features)) | {"kind": "raw"}


def _of_file(content: bytes, keep: Keep, scale: Levels | None) -> dict[str, Any]:
    search = bool(keep.features)
    with images.opened(content) as image:
        turn, mode, is_jpeg = images.orientation(image), image.mode, image.format in ("JPEG", "MPO")
        is_png = image.format == "PNG"
        repairs = {
            f"turned upright (EXIF orientation {turn})": turn > 1,
            f"converted from {mode}": mode in ("CMYK", "LAB"),
            rejects.SCALED: is_png and images.png_depth(content) == 16,
            "cut to its first frame": not is_jpeg and getattr(image, "is_animated", False),
        }
        plain_jpeg = is_jpeg and mode != "CMYK"
        small, is_preview = None, False
        if plain_jpeg:
            is_preview = bool(keep.previews) and previews.is_worthwhile(image, len(content))
            small = (
                previews.decode(image, content) if is_preview else _reduced(image, content, search)
            )
        repairs["encoded afresh, as its file has a flaw"] = plain_jpeg and small is None
        if small is not None:
            facts = _of_jpeg(image, Image.fromarray(small), content, turn, search)
            if is_preview and turn == 1:  # One that must be turned is stored afresh.
                facts["preview"] = small
        else:
            upright, values, used, over_white, lost_bands = conversion.convert(
                image, content, scale
            )
            repairs |= {"laid over white": over_white, "cut to its colour bands": lost_bands}
            facts = _looks(upright, upright.tobytes(), upright.size, search)
            if values is not None and used:
                repairs[rejects.SCALED] = True
                facts |= levels.facts_of(values, used)
    repair = ", ".join(text for text, needed in repairs.items() if needed)
    return facts | {
        "orientation": turn,
        "kind": "jpeg" if is_jpeg else "png",
        "convert": bool(repair) or not (is_jpeg or (is_png and _is_sound_png(content))),
        "repair": repair or None,
    }


def _reduced(image: Image.Image, content: bytes, search: bool) -> np.ndarray | None:
    if not search:
        # The smallest scale is the quickest, and shows nearly every photo to be far from blank.
        least = images.sound_jpeg(content, 1)
        if least is None or (min(least.shape) > 1 and np.ptp(least[:-1, :-1]) > _FAR_FROM_BLANK):
            return least
        return images.sound_jpeg(content, _CHECKED_SIDE)
    from shardline.matching import features  # Here, as only the search needs OpenCV.

    return images.sound_jpeg(content, features.decoded_side(*image.size), colour=image.mode != "L")


def _of_jpeg(
    image: Image.Image, small: Image.Image, content: bytes, turn: int, search: bool
) -> dict[str, Any]:
    # The last row and column of a scaled JPEG stand for fewer pixels than the others.
    scale = min(8, 8 * max(small.size) // max(image.size)) / 8
    extent: Any = min(image.width * scale, small.width), min(image.height * scale, small.height)
    if turn > 1 and search:
        small, extent = small.resize(small.size, box=(0, 0, extent[0], extent[1])), None
        small.getexif()[ExifTags.Base.Orientation] = turn
        small = ImageOps.exif_transpose(small)
    size = (image.height, image.width) if turn >= 5 else image.size
    facts = _looks(small, content, size, search, extent)
    return facts | {"channels": 1 if image.mode == "L" else 3}


def _looks(
    image: Image.Image,
    content: bytes,
    size: tuple[int, int],
    search: bool,
    extent: tuple[float, float] | None = None,
) -> dict[str, Any]:
    """`size` is the upright width and height of which `image` may be a reduction."""
    facts: dict[str, Any] = {
        "hash": images.content_hash(content, *size),
        "height": size[1],
        "width": size[0],
        "channels": 1 if image.mode == "L" else 3,
        "blank": images.is_blank(image),
        "for_search": search,
    }
    if search and not facts["blank"]:
        facts |= _for_search(image, size, extent)
    return facts


def _for_search(
    image: Image.Image, size: tuple[int, int], extent: tuple[float, float] | None
) -> dict[str, Any]:
    from shardline.matching import features, symmetries

    if min(size) < features.SMALLEST_SIDE:
        return {"symmetry": symmetries.canonical_hash(image)}
    found = features.of_reduced(image, extent)
    return {"features": (found.keypoints.tobytes(), found.picture)}


def _is_sound_png(content: bytes) -> bool:
    """Pillow decodes past wrong chunk checksums and a missing end; TensorFlow does not."""
    try:
        Image.open(io.BytesIO(content), formats=["PNG"]).verify()
    except (OSError, SyntaxError, IndexError):
        return False
    return content.endswith(b"\0\0\0\0IEND\xaeB`\x82")
