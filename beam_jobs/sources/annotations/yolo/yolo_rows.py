"""The rows of a YOLO label file: a class, then a box, a polygon or a pose."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

from shardline.beam_jobs.sources.annotations import shapes
from shardline.beam_jobs.sources.interface import LabelError
from shardline.beam_jobs.sources.keypoints.in_yolo import Pose
from shardline.beam_jobs.sources.parsing import number
from shardline.tasks.objects.box import Box

# What rows end in. Any row may also have a confidence, which shows by its count of values.
Ending: TypeAlias = Literal["corners", "keypoints", "track"]
START = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0+)?([ \t,]+-?\d*[.,]?\d+(e-?\d+)?){4}")
_FEWEST_TO_JUDGE = 5


def boxes_in(
    text: str, classes: Mapping[int, str], ending: Ending, pose: Pose | None = None
) -> list[Box]:
    """With a `pose`, the boxes have their keypoints."""
    boxes = []
    for where, row in _rows(text):
        boxes.append(_box(where, row, classes, ending))
        if pose:
            boxes[-1].points = pose.points_in(row[5:], int(row[0]), where)
    return boxes


def values_in(texts: Iterable[str]) -> list[list[float]]:
    """The rows of the sound files, without their classes."""
    rows = []
    for text in texts:
        with contextlib.suppress(LabelError):
            rows += [row[1:] for _, row in _rows(text)]
    return rows


def ending_of(rows: Sequence[Sequence[float]]) -> Ending:
    """One row with keypoints or a track looks like a polygon, but many of them do not."""
    if not (longer := [values for values in rows if len(values) > 5]):
        return "corners"
    are_many = len(longer) >= _FEWEST_TO_JUDGE
    # Each keypoint has x, y and a visibility of 0, 1 or 2.
    seen = {value for values in longer for value in values[6::3]}
    if min(map(len, longer)) > 6 and seen <= {0, 1, 2} and (are_many or 2 in seen):
        return "keypoints"
    last = [values[-1] for values in longer]
    if all(value.is_integer() and value >= 0 for value in last) and (are_many or max(last) > 1):
        return "track"
    return "keypoints" if are_many and _are_poses(longer) else "corners"


def _are_poses(rows: Sequence[Sequence[float]]) -> bool:
    """Keypoints lie in their box, and either span it or lie apart from its size taken as a point.

    A polygon's first two corners seldom make such a box for the others.
    """

    def holds(row: Sequence[float], x: float, y: float) -> bool:
        return x == y == 0 or (abs(x - row[0]) <= 0.6 * row[2] and abs(y - row[1]) <= 0.6 * row[3])

    def is_spanned(row: Sequence[float]) -> bool:
        xs, ys = row[4::2], row[5::2]
        return (max(xs) - min(xs)) * (max(ys) - min(ys)) >= 0.6 * row[2] * row[3]

    if len(set(map(len, rows))) > 1:
        return False
    inside = sum(all(holds(r, *r[i : i + 2]) for i in range(4, len(r) - 1, 2)) for r in rows)
    apart = sum(not holds(row, row[2], row[3]) for row in rows)
    spanned = sum(map(is_spanned, rows))
    return inside >= 0.9 * len(rows) and (apart >= len(rows) / 3 or spanned >= 2 * len(rows) / 3)


def _rows(text: str) -> Iterator[tuple[str, list[float]]]:
    for place, whole in enumerate(text.splitlines(), 1):
        if line := whole.partition("#")[0].strip():
            cells = [cell.rstrip(",") for cell in line.replace(";", " ").split()]
            cells = cells if len(cells) > 1 else line.split(",")
            yield f"line {place}", [number(cell, f"a value on line {place}") for cell in cells]


def _box(where: str, row: list[float], classes: Mapping[int, str], ending: Ending) -> Box:
    index, *values = row
    if not index.is_integer() or index < 0 or (classes and int(index) not in classes):
        raise LabelError(f"{where} has class {index:g}, which `names` lacks. Fix either one.")
    label = classes.get(int(index), str(int(index)))
    if len(values) < 4:
        raise LabelError(f"{where} is neither `class x y width height` nor a polygon. Fix it.")
    if ending == "keypoints":
        del values[4:]
    elif len(values) > 4 and values[-1].is_integer() and (ending == "track" or values[-1] > 2):
        values.pop()
    if len(values) % 2 and not 0 <= (last := values.pop()) <= 1 and not last.is_integer():
        raise LabelError(
            f"{where} ends in {last:g}, which is no confidence or track. If it is an angle, write "
            "the four corners instead."
        )
    if max(values) > 2:
        raise LabelError(f"{where} is in pixels. Divide by the image's width and height.")
    return shapes.centred(label, *values) if len(values) == 4 else shapes.area(label, values)
