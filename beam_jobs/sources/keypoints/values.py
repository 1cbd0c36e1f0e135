"""A point as label files write it, alone or in a flat list."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from shardline.beam_jobs.sources.interface import LabelError
from shardline.beam_jobs.sources.parsing import number
from shardline.beam_jobs.sources.tables import numbers
from shardline.tasks.objects.box import HIDDEN, Point
from shardline.text import class_key

# The class of objects whose source names none, and the name of an object's only point.
OBJECT, POINT = "object", "point"


def point(x: Any, y: Any, visibility: Any = 2, *, what: str) -> Point:
    """Tools write a point that has no place as empty cells, as zeros or as -1."""
    if numbers.is_missing(x) and numbers.is_missing(y):
        return HIDDEN
    x, y = number(x, f"the x of {what}"), number(y, f"the y of {what}")
    seen = number(visibility, f"the visibility of {what}")
    return HIDDEN if seen <= 0 or (x == y and x in (0, -1)) else (x, y, min(math.ceil(seen), 2))


def from_flat(
    values: Sequence[Any], names: Sequence[str], each: int, what: str
) -> dict[str, Point]:
    """`each` point has two values, or three with its visibility. Unnamed ones count from 0."""
    count, rest = divmod(len(values), each)
    if rest or (names and count > len(names)):
        wanted = f"{len(names)} points" if names else "points"
        raise LabelError(
            f"{what} has {len(values)} values for {wanted} of {each} values each. Fix the label."
        )
    points = dict.fromkeys(names, HIDDEN)
    for k, name in enumerate(names[:count] or map(str, range(count))):
        points[name] = point(*values[each * k : each * (k + 1)], what=f'"{name}" of {what}')
    return points


def distinct(names: Sequence[str]) -> list[str]:
    """Names for the places of a list. One that is empty or repeated gets its place added."""
    keys = list(map(class_key, names))
    uses = Counter(keys)
    return [
        name if key and uses[key] == 1 else f"{name} {k}".strip()
        for k, (name, key) in enumerate(zip(names, keys, strict=True))
    ]
