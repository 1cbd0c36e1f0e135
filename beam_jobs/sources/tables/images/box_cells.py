"""Cells that hold whole boxes: four numbers, or Hugging Face's `objects` in either of its forms."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shardline.beam_jobs.sources.interface import LabelError
from shardline.beam_jobs.sources.parsing import is_set, label_text, number
from shardline.tasks.objects.box import Box

_BOX_KEYS = ("bbox", "bboxes", "box", "boxes")
_CLASS_KEYS = (
    "category_name", "category", "categories", "label", "labels", "class", "name", "category_id",
)  # fmt: skip


class Units(NamedTuple):
    relative: bool
    corners: bool
    """Whether the last two numbers are xmax and ymax, and not the width and height."""


def units(cells: Sequence[Any]) -> Units:
    """What a sample of cells shows. Only areas can show that boxes are corners."""
    largest, as_corners, as_sizes = 0.0, 0, 0
    for cell in cells:
        try:
            for one in _objects(cell, "object"):
                x, y, a, b = values = _four(_first(one, _BOX_KEYS))
                largest = max(largest, *values)
                if isinstance(area := one.get("area"), int | float):
                    as_sizes += math.isclose(area, a * b, rel_tol=0.02)
                    as_corners += math.isclose(area, (a - x) * (b - y), rel_tol=0.02)
        except LabelError:
            continue  # It is reported when the rows are read.
    return Units(0 < largest < 1.5, as_corners > max(2 * as_sizes, len(cells) / 2))


def boxes(cell: Any, label: str, corners: bool) -> list[Box]:
    """`label` is the class of a box that has none of its own."""
    found = []
    for one in _objects(cell, label):
        x, y, a, b = _four(_first(one, _BOX_KEYS))
        if (name := _first(one, _CLASS_KEYS)) is None:
            raise LabelError('it needs a "category" for each "bbox".')
        crowd = is_set(_first(one, ("iscrowd", "is_crowd")))
        size = (a - x, b - y) if corners else (a, b)
        found.append(Box.sized(label_text(name), x, y, *size, crowd))
    return found


def _objects(cell: Any, label: str) -> Iterator[Mapping[str, Any]]:
    if isinstance(cell, str) and "{" in cell:
        try:
            cell = json.loads(cell)
        except (ValueError, RecursionError):
            raise LabelError(f"its objects are {cell!r:.60}, which is not JSON. Fix it.") from None
    elif isinstance(cell, str):
        cell = re.findall(r"[^\s,;()\[\]]+", cell)
    if isinstance(cell, dict):
        count = len(given) if isinstance(given := _first(cell, _BOX_KEYS), list) else 0
        lists = {k: v for k, v in cell.items() if isinstance(v, list) and len(v) == count}
        yield from ({key: values[i] for key, values in lists.items()} for i in range(count))
    elif isinstance(cell, list) and all(isinstance(one, dict) for one in cell):
        yield from cell
    elif cell:
        yield {"bbox": cell, "label": label}


def _first(one: Mapping[str, Any], keys: Sequence[str]) -> Any:
    return next((one[key] for key in keys if one.get(key) is not None), None)


def _four(values: Any) -> list[float]:
    if not isinstance(values, list) or len(values) != 4:
        raise LabelError(f"its box is {values!r:.60}, not four numbers. Fix it.")
    return [number(value, "a value of the box") for value in values]
