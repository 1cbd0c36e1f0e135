"""An object as a source gives it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

# The class of a region in which nothing is a hit or a miss. It becomes a crowd of every class.
EVERY_CLASS = "__ignore__"


@dataclass(slots=True, kw_only=True)
class Box:
    """Its corners are in pixels, or from 0 to 1 if the example says that they are relative."""

    label: str
    ymin: float
    xmin: float
    ymax: float
    xmax: float
    crowd: bool = False

    @property
    def corners(self) -> tuple[float, float, float, float]:
        return self.ymin, self.xmin, self.ymax, self.xmax

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles twice as fast as the default, which matters for a million boxes."""
        return _box, (self.label, self.ymin, self.xmin, self.ymax, self.xmax, self.crowd)

    @classmethod
    def sized(cls, label: str, x: float, y: float, w: float, h: float, crowd: bool = False) -> Self:
        """The box with its top left corner at x, y, the width w and the height h."""
        return cls(label=label, ymin=y, xmin=x, ymax=y + h, xmax=x + w, crowd=crowd)

    @classmethod
    def around(cls, label: str, points: Sequence[float], crowd: bool = False) -> Self:
        """The box around a polygon given as x, y, x, y, ..."""
        xs, ys = points[::2], points[1::2]
        return cls(label=label, ymin=min(ys), xmin=min(xs), ymax=max(ys), xmax=max(xs), crowd=crowd)


def _box(label: str, ymin: float, xmin: float, ymax: float, xmax: float, crowd: bool) -> Box:
    return Box(label=label, ymin=ymin, xmin=xmin, ymax=ymax, xmax=xmax, crowd=crowd)
