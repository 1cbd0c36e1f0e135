"""The box around each kind of shape that labelling tools draw.

Points are x, y, x, y, ... Angles are in radians, clockwise on the screen.
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from shardline.beam_jobs.sources.discovery.names import plain
from shardline.beam_jobs.sources.interface import LabelError
from shardline.beam_jobs.sources.parsing import is_set
from shardline.tasks.objects.box import Box

_CROWD_FLAGS = {"iscrowd", "crowd", "ignore", "ignored", "isgroupof", "groupof"}


def polygon(label: str, points: Sequence[float]) -> Box:
    """Also a line, or some points."""
    if not points or len(points) % 2:
        raise LabelError(f'a shape of "{label}" lacks points. Fix the label or remove the object.')
    return Box.around(label, points)


def area(label: str, points: Sequence[float]) -> Box:
    """A polygon that encloses its object, so that a mask can be painted from it."""
    box = polygon(label, points)
    box.outline = [points]
    return box


def turned(box: Box, angle: float, pivot: tuple[float, float] | None = None) -> Box:
    """A rectangle that is turned about the point x, y, or else about its centre."""
    if not angle:
        return box
    x, y = pivot or ((box.xmin + box.xmax) / 2, (box.ymin + box.ymax) / 2)
    cos, sin = math.cos(angle), math.sin(angle)
    arms = [(a - x, b - y) for a in (box.xmin, box.xmax) for b in (box.ymin, box.ymax)]
    points = [v for a, b in arms for v in (x + a * cos - b * sin, y + a * sin + b * cos)]
    return Box.around(box.label, points, box.crowd)


def centred(label: str, x: float, y: float, width: float, height: float) -> Box:
    across, down = width / 2, height / 2
    return Box(label=label, ymin=y - down, xmin=x - across, ymax=y + down, xmax=x + across)


def ellipse(label: str, x: float, y: float, radii: tuple[float, float], angle: float = 0) -> Box:
    (a, b), cos, sin = radii, math.cos(angle), math.sin(angle)
    box = centred(label, x, y, 2 * math.hypot(a * cos, b * sin), 2 * math.hypot(a * sin, b * cos))
    upright = ring(centred(label, 0, 0, 2 * a, 2 * b))
    arms = zip(upright[::2], upright[1::2], strict=True)
    box.outline = [[v for a, b in arms for v in (x + a * cos - b * sin, y + a * sin + b * cos)]]
    return box


def ring(box: Box, corners: int = 64) -> list[float]:
    """The ellipse within a box, as a polygon."""
    angles = (2 * math.pi * corner / corners for corner in range(corners))
    shares = (((1 + math.cos(angle)) / 2, (1 + math.sin(angle)) / 2) for angle in angles)
    width, height = box.xmax - box.xmin, box.ymax - box.ymin
    return [v for x, y in shares for v in (box.xmin + x * width, box.ymin + y * height)]


def joined(parts: Iterable[tuple[Hashable | None, Box]]) -> list[Box]:
    """One box for the parts that share a group and a class. A part without a group stays alone."""
    objects: dict[Hashable, Box] = {}
    for place, (group, box) in enumerate(parts):
        key = place if group is None else (group, box.label)
        if other := objects.get(key):
            points = [v for one in (other, box) for v in (one.xmin, one.ymin, one.xmax, one.ymax)]
            objects[key] = Box.around(box.label, points, box.crowd or other.crowd)
            objects[key].outline = box.outline and other.outline and [*other.outline, *box.outline]
        else:
            objects[key] = box
    return list(objects.values())


def says_crowd(attributes: Mapping[str, Any]) -> bool:
    """Whether a shape's attributes make it a region in which its class is neither hit nor miss."""
    return any(plain(name) in _CROWD_FLAGS and is_set(value) for name, value in attributes.items())
