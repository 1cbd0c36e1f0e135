"""Masks painted from the outlines of objects, for `--task masks`."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.indexing.references import Spool
from shardline.beam_jobs.sources.interface import Example, Item, LabelError, Listing, Reader
from shardline.beam_jobs.sources.masks.spooling import spooled
from shardline.fileformats import rejects
from shardline.imaging import images
from shardline.tasks.masks import BACKGROUND
from shardline.tasks.masks.stored import Mask
from shardline.tasks.objects.box import EVERY_CLASS, Patch


def painted(listing: Listing) -> Listing:
    """The same examples, with a mask in place of their objects."""
    readers = [functools.partial(_read, reader) for reader in listing.readers]
    classes = [BACKGROUND, *listing.classes]
    return dataclasses.replace(listing, readers=readers, classes=classes, lasting=True)


def _read(reader: Reader, spool: Spool) -> Iterator[Item]:
    for item in reader(spool):
        if not isinstance(item, Example) or item.boxes is None:
            yield item
            continue
        try:
            yield dataclasses.replace(item, boxes=None, mask=_mask(item, spool))
        except LabelError as error:
            yield rejects.rejected(item.name, "no mask", f"{item.origin}: {error}")
        except images.ImageError as error:
            yield rejects.rejected(item.name, "unreadable image", str(error))


def _mask(example: Example, spool: Spool) -> Mask:
    """Where objects overlap, the one with the smaller box is on top."""
    stated = [round(side) for side in example.declared or (0, 0)]
    is_stated = min(stated) > 0 and stated[0] * stated[1] <= images.MAX_PIXELS
    width, height = stated if is_stated else _upright_size(example, spool)
    canvas, names = np.zeros((height, width), np.uint16), {BACKGROUND: 0}
    objects = [*(example.boxes or ()), *example.holes]
    for box in sorted(objects, key=lambda b: -abs((b.xmax - b.xmin) * (b.ymax - b.ymin))):
        if not box.outline:
            raise LabelError(
                f'an object of "{box.label}" has no outline, such as a polygon or run lengths, to '
                "paint a mask from. Outline it, or leave out --task."
            )
        number = names.setdefault(box.label, len(names))
        for part in box.outline:
            if isinstance(part, Patch):
                _paste(canvas, part, number)
            else:
                scale = (width, height) if example.relative else 1
                fill(canvas, np.reshape(part, (-1, 2)) * scale, number)
    classes = [None if name == EVERY_CLASS else name for name in names]
    return spooled(spool, canvas, classes, is_upright=not is_stated)


def _upright_size(example: Example, spool: Spool) -> tuple[int, int]:
    if shape := example.image.shape:
        return shape[1], shape[0]
    spool.flush()  # The image may be in it.
    (content,) = references.fetch([example.image[:3]])
    if isinstance(content, OSError):
        raise images.ImageError(f"cannot be read ({content.strerror}). Check the file.")
    with images.opened(content) as image:
        return (image.height, image.width) if images.orientation(image) >= 5 else image.size


def _paste(canvas: np.ndarray, patch: Patch, number: int) -> None:
    region = patch.pixels()
    if patch.corner is None and region.shape != canvas.shape:
        raise LabelError(
            f"its run lengths are for {region.shape[1]}×{region.shape[0]} pixels, and the image "
            f"is {canvas.shape[1]}×{canvas.shape[0]}. Export it again."
        )
    top, left = patch.corner or (0, 0)
    region = region[max(-top, 0) :, max(-left, 0) :]
    under = canvas[max(top, 0) :, max(left, 0) :][: region.shape[0], : region.shape[1]]
    under[region[: under.shape[0], : under.shape[1]]] = number


def fill(canvas: np.ndarray, points: np.ndarray, number: int) -> None:
    """Sets the pixels whose centres lie in the polygon [N,2] of x and y.

    Pillow and OpenCV also set those that an edge touches, which makes small objects too large.
    """
    first = np.ceil(points - 0.5).clip(0, canvas.shape[::-1]).astype(int)
    (left, top), (right, bottom) = first.min(axis=0), first.max(axis=0)
    # For each crossing of an edge with a row of centres: the edge, and the row.
    rows, next_rows = first[:, 1], np.roll(first[:, 1], -1)
    spans = np.abs(next_rows - rows)
    edge = np.repeat(np.arange(len(points)), spans)
    row = np.arange(len(edge)) + (np.minimum(rows, next_rows) - np.cumsum(spans) + spans)[edge]
    (x, y), (dx, dy) = points[edge].T, (np.roll(points, -1, axis=0) - points)[edge].T
    column = np.ceil(x + (row + 0.5 - y) * dx / dy - 0.5).clip(left, right).astype(int)
    crossings = np.zeros((bottom - top, right - left + 1), np.uint8)
    np.add.at(crossings, (row - top, column - left), 1)
    is_inside = crossings.cumsum(axis=1, dtype=np.uint8)[:, :-1] % 2 == 1
    canvas[top:bottom, left:right][is_inside] = number
