"""An object as a source gives it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

# The class of a region in which nothing is a hit or a miss. It becomes a crowd of every class.
EVERY_CLASS = "__ignore__"
# A keypoint's x and y, in the units of its box, and its visibility: 0 hidden, 1 covered, 2 in view.
Point = tuple[float, float, int]
HIDDEN: Point = (0, 0, 0)


class Patch(NamedTuple):
    """A part of an object that is given as pixels."""

    pixels: Callable[[], Any]
    """Gives them as bool [H,W]."""
    corner: tuple[int, int] | None = None
    """Its top and left in the image. None if it is as large as the image."""


@dataclass(slots=True, kw_only=True)
class Box:
    """Its corners are in pixels, or from 0 to 1 if the example says that they are relative."""

    label: str
    ymin: float
    xmin: float
    ymax: float
    xmax: float
    crowd: bool = False
    outline: Sequence[Sequence[float] | Patch] = field(default=(), compare=False)
    """The object's own shape, for masks: polygons as x, y, x, y, ..., or patches."""
    points: Mapping[str, Point] = field(default_factory=dict)
    """Its keypoints by their names, in the source's order."""

    @property
    def corners(self) -> tuple[float, float, float, float]:
        return self.ymin, self.xmin, self.ymax, self.xmax

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles twice as fast as the default, which matters for a million boxes."""
        plain = self.label, self.ymin, self.xmin, self.ymax, self.xmax, self.crowd
        if self.points:
            return _box, plain, (None, {"outline": self.outline, "points": self.points})
        return _box, plain, (None, {"outline": self.outline}) if self.outline else None

    @classmethod
    def sized(cls, label: str, x: float, y: float, w: float, h: float, crowd: bool = False) -> Self:
        """The box with its top left corner at x, y, the width w and the height h."""
        return cls(label=label, ymin=y, xmin=x, ymax=y + h, xmax=x + w, crowd=crowd)

    @classmethod
    def around(cls, label: str, points: Sequence[float], crowd: bool = False) -> Self:
        """The box around a polygon given as x, y, x, y, ..."""
        xs, ys = points[::2], points[1::2]
        return cls(label=label, ymin=min(ys), xmin=min(xs), ymax=max(ys), xmax=max(xs), crowd=crowd)

    @classmethod
    def of_points(cls, label: str, points: Mapping[str, Point]) -> Self:
        """An object that has no box but that around its keypoints."""
        seen = [value for x, y, visibility in points.values() if visibility for value in (x, y)]
        box = cls.around(label, seen or (0, 0))
        box.points = points
        return box


def _box(label: str, ymin: float, xmin: float, ymax: float, xmax: float, crowd: bool) -> Box:
    return Box(label=label, ymin=ymin, xmin=xmin, ymax=ymax, xmax=xmax, crowd=crowd)
