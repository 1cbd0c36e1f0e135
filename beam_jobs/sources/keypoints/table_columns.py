"""Which columns of a table hold points: `nose_x` and `nose_y`, or plain `x` and `y`."""

import re
from collections import defaultdict
from dataclasses import dataclass

from shardline.beam_jobs.sources.discovery.names import plain
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.tables import columns, label_columns, numbers
from shardline.beam_jobs.sources.tables.files.table_file import TableFile
from shardline.tasks.keypoints import Keypoints

_AXIS = r"(?P<axis>[xy]|v|vis|visible|visibility)"
_FORMS = [
    re.compile(form)
    for form in (
        rf"(?i)(?P<name>){_AXIS}(?:[\W_]*(?:coord\w*|pos\w*|px))?",
        rf"(?i)(?P<name>.*?[^\W_])(?:[\W_]+|(?<=\d)){_AXIS}",
        rf"(?i){_AXIS}(?:[\W_]+|(?=\d))(?P<name>.+)",
        r"(?P<name>.*[a-z])(?P<axis>[XY])",
    )
]
# These have an x and a y, and are no place in the image.
_NO_POINTS = re.compile(
    r"min|max|.*(size|res|resolution|dpi|scale|spacing|offset|dim|acc|accel\w*|gyro|velocity|speed)"
)
_NAMES = ("point", "keypoint", "landmark", "bodypart", "part", "joint", "pointname", "keypointname")
_OBJECTS = ("object", "objectid", "instance", "instanceid", "individual", "group", "groupid")
_CORNER_NAMES = re.compile(r".*(\d|start|end|tl|br|left|right|top|bottom|min|max).*")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


@dataclass(frozen=True)
class PointColumns:
    points: dict[str, dict[str, str]]
    """For each point, its columns `x`, `y` and perhaps `v`. It is called "" if a row has one."""
    name: str | None
    """In such rows, the column that names the point."""
    owner: str | None
    """And the column that tells the objects of an image apart."""
    corners: list[str]
    """The columns of xmin, ymin, xmax and ymax, if there are any."""


def find(tree: Tree, table: TableFile) -> PointColumns | None:
    if not tree.wants_points or table.embedded or label_columns.named(tree, table):
        return None
    roles, found = columns.roles(tree, table), defaultdict[str, dict[str, str]](dict)
    ignored = {columns.find(table, name) for name in tree.data.table.ignore_columns}
    for column in (column for column in table.columns if column not in ignored):
        if match := next(filter(None, (form.fullmatch(column) for form in _FORMS)), None):
            found[match["name"]][match["axis"][0].lower()] = column
    if {"x", "y"} <= tree.data.table.columns.keys():
        found[""] |= {"x": roles["x"], "y": roles["y"]}
    points = {
        name: own
        for name, own in found.items()
        if {"x", "y"} <= own.keys() and not _NO_POINTS.fullmatch(plain(name))
        if all(_are_numbers(table, own[axis]) for axis in "xy")
    }
    # x1, y1, x2 and y2 are a box, unless more such points follow.
    is_series = tree.task == Keypoints.name or sum(map(str.isdecimal, points)) > 2
    of_box = _of_box(roles)
    if is_series:
        of_box -= {c for name, own in points.items() if name.isdecimal() for c in own.values()}
    points = {name: own for name, own in points.items() if own["x"] not in of_box}
    name, owner = (
        next(filter(None, (columns.find(table, one) for one in usual)), None)
        for usual in (_NAMES, _OBJECTS)
    )
    # Beside a box, a lone x and y are its centre.
    if not points or (of_box and not name and points.keys() <= {"", "center", "centre"}):
        return None
    if tree.task != Keypoints.name and not of_box and _may_be_a_box(tree, table, points):
        return None
    corners = [roles[role] for role in _CORNERS if roles.get(role) in of_box]
    return PointColumns(points, name, owner, corners if len(corners) == 4 else [])


def _of_box(roles: dict[str, str]) -> set[str]:
    """The columns that place a box."""
    if roles.keys() >= set(_CORNERS):
        return {roles[role] for role in _CORNERS}
    sizes = ({"box_width", "box_height"}, {"width", "height"})
    if not any(roles.keys() >= size for size in sizes):
        return set()
    places = (("x_centre", "y_centre"), ("xmin", "ymin"), ("x", "y"))
    return next(({roles[x], roles[y]} for x, y in places if roles.keys() >= {x, y}), set())


def _may_be_a_box(tree: Tree, table: TableFile, points: dict[str, dict[str, str]]) -> bool:
    """Whether there are two points, of which the second is always below and right of the first."""
    if len(points) != 2 or not all(map(_CORNER_NAMES.fullmatch, map(plain, points))):
        return False
    names = [own[axis] for own in points.values() for axis in "xy"]
    marks = columns.decimal_marks(tree, table, names)
    left, top, right, bottom = (columns.amounts(table, n, marks[n]).values for n in names)
    return not ((left > right) | (top > bottom)).any()


def _are_numbers(table: TableFile, column: str) -> bool:
    cells = [cell for cell in table.head(column, 200) if not numbers.is_missing(cell)]
    return not cells or numbers.mostly_numbers(list(map(str, cells)))
