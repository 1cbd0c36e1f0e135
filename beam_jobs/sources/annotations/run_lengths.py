"""Masks that are stored as run lengths, and the boxes around them."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from shardline.beam_jobs.sources.interface import LabelError
from shardline.beam_jobs.sources.parsing import expecting
from shardline.imaging.images import MAX_PIXELS
from shardline.tasks.masks.converters import from_runs
from shardline.tasks.objects.box import Box, Patch

# The pixels that are set: where each run begins and ends, counted along the lines of the mask.
Runs = Iterable[tuple[int, int]]
_DAMAGED = "a mask's run lengths are damaged. Export it again."


def coco_box(label: str, mask: Mapping[str, Any]) -> Box:
    """COCO's lines are the columns, and its lengths alternate between unset and set."""
    counts, height, _ = _coco_counts(mask)
    ends = [*itertools.accumulate(counts)]
    ymin, xmin, ymax, xmax = _extent(zip(ends[::2], ends[1::2], strict=False), height)
    return Box(label=label, ymin=ymin, xmin=xmin, ymax=ymax, xmax=xmax)


def coco_pixels(mask: Mapping[str, Any]) -> np.ndarray:
    with expecting("COCO"):
        counts, height, width = _coco_counts(mask)
        if height * width > MAX_PIXELS:
            raise LabelError(_DAMAGED)
        return from_runs(counts, height, width)


def _coco_counts(mask: Mapping[str, Any]) -> tuple[list[int], int, int]:
    height, width = map(int, mask["size"])
    counts = _unpacked(mask["counts"]) if isinstance(mask["counts"], str) else mask["counts"]
    if height < 1 or min(counts, default=0) < 0 or sum(counts) > height * width:
        raise LabelError(_DAMAGED)
    return counts, height, width


def cvat_pixels(counts: str, height: float, width: float) -> np.ndarray:
    """CVAT's lines are the rows of the box around the mask."""
    with expecting("CVAT XML"):
        return coco_pixels({"size": (width, height), "counts": [*map(int, counts.split(","))]}).T


def brush_box(label: str, packed: list[int], width: int, height: int) -> Box:
    """A mask that was painted in Label Studio, on an image of that size."""
    xmin, ymin, xmax, ymax = _extent(_painted(content := bytes(iter(packed))), width)
    outline = [Patch(functools.partial(_brush_pixels, content, height, width))]
    return Box(label=label, ymin=ymin, xmin=xmin, ymax=ymax, xmax=xmax, outline=outline)


def _brush_pixels(packed: bytes, height: int, width: int) -> np.ndarray:
    if height * width > MAX_PIXELS:
        raise LabelError(_DAMAGED)
    flat = np.zeros(height * width, bool)
    for start, stop in _painted(packed):
        flat[start:stop] = True
    return flat.reshape(height, width)


def _extent(runs: Runs, line: int) -> tuple[int, int, int, int]:
    """Where the set pixels begin, along a line and across the lines, and where they end."""
    along, across = list[int](), list[int]()
    for start, stop in runs:
        if stop > start:
            (first_line, first), (last_line, last) = divmod(start, line), divmod(stop - 1, line)
            along += (first, last + 1) if first_line == last_line else (0, line)
            across += first_line, last_line + 1
    return (min(along), min(across), max(along), max(across)) if along else (0, 0, 0, 0)


def _unpacked(text: str) -> list[int]:
    """COCO's text: signed numbers, five bits to a letter. Most add to the last but one."""
    counts, value, shift = list[int](), 0, 0
    for code in (ord(letter) - ord("0") for letter in text):
        if not 0 <= code < 64 or shift > 60:
            raise LabelError(_DAMAGED)
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32:
            value -= (1 << shift) if code & 16 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts


def _painted(packed: bytes) -> Iterator[tuple[int, int]]:
    """Label Studio packs the bytes of an RGBA image as a stream of bits. Alpha is the mask."""
    bits, place = "".join(f"{byte:08b}" for byte in packed), 0

    def take(count: int) -> int:
        nonlocal place
        if (place := place + count) > len(bits):
            raise LabelError(_DAMAGED)
        return int(bits[place - count : place], 2)

    total, word, done = take(32), take(5) + 1, 0
    length_bits = [take(4) + 1 for _ in range(4)]
    while done < total:
        repeats, length = take(1), take(length_bits[take(2)]) + 1
        for count in [length] if repeats else [1] * length:
            if take(word):
                yield done // 4, (done + count) // 4
            done += count
