"""Which object a point belongs to, where each point is a shape or a row of its own."""

import math
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from shardline.beam_jobs.sources.annotations import shapes
from shardline.beam_jobs.sources.discovery.names import natural_order
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import LabelError
from shardline.beam_jobs.sources.keypoints.values import OBJECT, POINT
from shardline.tasks.keypoints import Keypoints
from shardline.tasks.objects.box import Box, Point
from shardline.text import class_key

Meaning: TypeAlias = Literal["a part of an object", "an object"]


class Loose(NamedTuple):
    """One point, or several that are known to belong together."""

    group: Hashable | None
    points: dict[str, Point]
    label: str | None = None
    """The class of their object, if that is known."""


class Drawn(NamedTuple):
    """The shapes on one image. Each box comes with its group."""

    boxes: list[tuple[Hashable | None, Box]]
    loose: list[Loose]


def meaning_of(tree: Tree, sample: Sequence[Drawn]) -> Meaning | None:
    """What a lone point stands for. None if points are too rare to be the labels."""
    posed = [one for one in sample if one.loose]
    is_rare = 2 * len(posed) < sum(bool(one.boxes or one.loose) for one in sample)
    if not (posed and tree.wants_points) or (is_rare and tree.task != Keypoints.name):
        return None
    ungrouped = [
        [class_key(name) for part in one.loose for name in part.points]
        for one in posed
        if not one.boxes and all(part.group is None and not part.label for part in one.loose)
    ]
    repeats = sum(len(set(names)) < len(names) for names in ungrouped)
    are_alike = sum(len(set(names)) == 1 for names in ungrouped) == len(posed)
    return "an object" if are_alike or 4 * repeats > len(posed) else "a part of an object"


def objects(drawn: Drawn, meaning: Meaning) -> list[Box]:
    """Points join the box of their group, else the box that they lie in, else each other."""
    groups: dict[Hashable, list[Box]] = {}
    for place, (group, box) in enumerate(drawn.boxes):
        groups.setdefault((place,) if group is None else group, []).append(box)
    groups = {key: shapes.joined((0, box) for box in own) for key, own in groups.items()}
    boxes = [box for own in groups.values() for box in own]
    boxless: dict[Hashable, Box] = {}
    placed = ((part, _owners(part, groups.get(part.group), boxes)) for part in drawn.loose)
    # Those that can only belong to one object come first, and narrow the choice for the rest.
    for place, (part, owners) in enumerate(sorted(placed, key=lambda pair: len(pair[1]))):
        if meaning == "an object" and not part.label:
            ((name, point),) = part.points.items()
            boxless[place,] = Box.of_points(name, {POINT: point})
            continue
        if not owners:
            is_whole_object = part.group is None and len(part.points) > 1
            key = (place,) if is_whole_object else (part.group, part.label)
            owners = [boxless.setdefault(key, Box.of_points(part.label or OBJECT, {}))]
        _join(part, owners)
    return [*boxes, *(Box.of_points(box.label, box.points) for box in boxless.values())]


def _owners(part: Loose, of_group: list[Box] | None, boxes: list[Box]) -> list[Box]:
    """The boxes that the points may belong to."""
    seen = [point for point in part.points.values() if point[2]]
    if part.group is not None or not seen:
        boxes = of_group or []
    elif part.label:
        boxes = [box for box in boxes if box.label == part.label]
    if len(boxes) < 2 or not seen:
        return boxes
    x, y, _ = (sum(values) / len(seen) for values in zip(*seen, strict=True))
    gaps = [
        math.hypot(
            max(min(b.xmin, b.xmax) - x, x - max(b.xmin, b.xmax), 0),
            max(min(b.ymin, b.ymax) - y, y - max(b.ymin, b.ymax), 0),
        )
        for b in boxes
    ]
    return [box for box, gap in zip(boxes, gaps, strict=True) if gap == min(gaps)]


def _join(part: Loose, owners: Sequence[Box]) -> None:
    names = set(map(class_key, part.points))
    free = [box for box in owners if names.isdisjoint(map(class_key, box.points))]
    if len(free) != 1:
        fault = "lies in several boxes" if free else "is there twice for one object"
        raise LabelError(
            f'the point "{next(iter(part.points))}" {fault}. Group each object with its points.'
        )
    points = {**free[0].points, **part.points}
    # People draw in any order, and the dataset's order must not depend on theirs.
    order = sorted(points, key=natural_order) if free[0].points else points
    free[0].points = {name: points[name] for name in order}
