"""Points in Python items and in records."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardline.beam_jobs.sources.interface import LabelError
from shardline.beam_jobs.sources.keypoints import values
from shardline.beam_jobs.sources.parsing import label_text
from shardline.tasks.keypoints import keys
from shardline.tasks.objects.box import HIDDEN, Box, Point


def by_name(given: Any) -> dict[str, Point]:
    """From a dict or a list of points in pixels, each of which is x and y, or None."""
    pairs = given.items() if isinstance(given, Mapping) else enumerate(given)
    return {
        label_text(name): HIDDEN if one is None else values.point(*one, what=f'"{name}"')
        for name, one in pairs
    }


def as_loaded(points: Any, visible: Any) -> list[dict[str, Point]]:
    """From `points` [N,K,2] and `visible` [N,K], as the loader gives them."""
    places = np.asarray(points, float)
    if places.size and (places.ndim != 3 or places.shape[2] != 2 or np.nanmax(places) >= 2):
        raise LabelError(
            '"points" are [objects, points, 2] as y and x from 0 to 1. For pixels, give a dict '
            'such as {"nose": (x, y)}.'
        )
    visible = True if visible is None else visible
    seen = np.broadcast_to(visible, places.shape[:2]) if places.size else ()
    return [
        by_name([(x, y) if is_seen else None for (y, x), is_seen in zip(*one, strict=True)])
        for one in zip(places.tolist(), seen, strict=True)
    ]


def add_from_record(boxes: Sequence[Box], found: Mapping[str, list[Any]]) -> None:
    """The keys are those of the Object Detection API, in which a hidden point may also be NaN."""
    ys, xs = (found.get(key.name, []) for key in (keys.Y_KEY, keys.X_KEY))
    if not (ys and boxes):
        return
    # The counts are of labelled points. Writers that keep the hidden ones give each object all.
    if sum(counts := found.get(keys.COUNT_KEY.name, [])) != len(ys):
        counts = [len(ys) // len(boxes)] * len(boxes)
    seen = found.get(keys.VISIBILITY_KEY.name) or [2] * len(ys)
    texts = [text.decode(errors="replace") for text in found.get(keys.TEXT_KEY.name, [])]
    lengths = {len(ys), len(xs), len(seen), len(texts or ys), sum(counts)}
    if len(counts) != len(boxes) or len(lengths) > 1:
        raise LabelError("its lists of keypoints differ in length. Write it again.")
    for box, end, count in zip(boxes, np.cumsum(counts).tolist(), counts, strict=True):
        own = slice(end - count, end)
        flat = [value for one in zip(xs[own], ys[own], seen[own], strict=True) for value in one]
        box.points = values.from_flat(flat, values.distinct(texts[own]), 3, "an object")
