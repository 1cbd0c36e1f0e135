"""CVAT's skeletons, and its shapes of one point or several."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from xml.etree.ElementTree import Element

from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.keypoints import grouping, values
from shardline.beam_jobs.sources.keypoints.grouping import Drawn, Loose
from shardline.beam_jobs.sources.parsing import label_text
from shardline.tasks.objects.box import HIDDEN, Box, Point

_TAGS = ("points", "skeleton")
_ANY_BOX = Box.of_points("", {})


class Points:
    """How the points of one file are read. False if they are not its labels."""

    def __init__(self, tree: Tree, images: Sequence[Sequence[Element]]) -> None:
        """`images` has the shapes of each."""
        counts = defaultdict[str | None, set[int]](set)
        for shape in (shape for shapes in images for shape in shapes if shape.tag == "points"):
            counts[shape.get("label")].add(len(_places(shape)))
        # The points of one shape are the parts of an object only if it always has as many.
        self._ordered = {label for label, own in counts.items() if len(own) == 1 and own != {1}}
        # Only the names matter here. A fault in a number is for its own image to report.
        sample = []
        if any(shape.tag in _TAGS for shapes in images for shape in shapes):
            sample = [self._drawn(one, lambda _: _ANY_BOX, lambda _, __: HIDDEN) for one in images]
        self._meaning = grouping.meaning_of(tree, sample)

    def __bool__(self) -> bool:
        return self._meaning is not None

    def objects(self, shapes: Sequence[Element], box_of: Callable[[Element], Box]) -> list[Box]:
        assert self._meaning
        return grouping.objects(self._drawn(shapes, box_of, _point), self._meaning)

    def _drawn(
        self,
        shapes: Sequence[Element],
        box_of: Callable[[Element], Box],
        point_of: Callable[[Element, str], Point],
    ) -> Drawn:
        def loose(shape: Element) -> Iterator[Loose]:
            label = label_text(shape.get("label"))
            if shape.tag == "skeleton":
                parts = shape.findall("points")
                names = values.distinct([label_text(part.get("label")) for part in parts])
                points = (point_of(part, part.get("points", "")) for part in parts)
                yield Loose(_group(shape), dict(zip(names, points, strict=True)), label)
            elif shape.get("label") in self._ordered:
                own = {str(k): point_of(shape, place) for k, place in enumerate(_places(shape))}
                yield Loose(_group(shape), own, label)
            else:
                for place in _places(shape):
                    yield Loose(_group(shape), {label: point_of(shape, place)})

        seen = [one for one in shapes if one.tag != "tag" and one.get("outside") != "1"]
        return Drawn(
            [(_group(one), box_of(one)) for one in seen if one.tag not in _TAGS],
            [part for one in seen if one.tag in _TAGS for part in loose(one) if part.points],
        )


def _group(shape: Element) -> str | None:
    return None if (group := shape.get("group_id", "0")) == "0" else group


def _places(shape: Element) -> list[str]:
    return shape.get("points", "").split(";")


def _point(shape: Element, place: str) -> Point:
    x, _, y = place.partition(",")
    visibility = 0 if shape.get("outside") == "1" else 1 if shape.get("occluded") == "1" else 2
    return values.point(x, y, visibility, what=f'"{shape.get("label", "a point")}"')
