"""Keypoints: objects that also have named points, such as the joints of a body.

Every object has a place for each of the dataset's K points. The index has their y and x from 0 to 1
in one flat list, and their visibility as COCO has it: 0 for a hidden point, which has no position,
1 for one that is covered but was placed all the same, and 2 for one in plain view.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.fileformats.corrections import Change
from shardline.fileformats.record_keys import Key
from shardline.fileformats.rejects import Finding
from shardline.imaging import drawing
from shardline.runtime import hashing
from shardline.tasks import objects
from shardline.tasks.keypoints import converters, keys, names, placing
from shardline.tasks.keypoints.keys import points_of
from shardline.tasks.objects import Objects
from shardline.tasks.objects.box import Box
from shardline.tasks.task import Metric, Row, Skeleton, Task

# Two people never place quite the same point; more than this share of the side is a disagreement.
_POINT_SLACK = 0.02
_MOST_NAMED_POINTS = 5
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def point_marks(points: Any, named: Mapping[int, str], colour: str | None) -> list[drawing.Mark]:
    """Dots for those of an object's `points` [K,2] that are `named`. Each has its own colour."""
    return [
        drawing.Mark((*points[k], *points[k]), name, colour or drawing.colour_of(k), shape="dot")
        for k, name in named.items()
    ]


class Keypoints(Objects):
    name, extends = "keypoints", Objects.name
    listed = pa.schema(
        {
            "point_names": pa.list_(pa.string()),
            "point_values": pa.list_(pa.float64()),
            "point_counts": pa.list_(pa.int32()),  # for each box
        }
    )
    indexed = pa.schema(
        [
            *Objects.indexed,
            ("points", pa.list_(pa.float32())),
            ("visibility", pa.list_(pa.int8())),
            # The dataset's `Skeleton`, the same in every row.
            ("point_names", pa.list_(pa.string())),
            ("point_mirrors", pa.list_(pa.int32())),
        ]
    )
    metrics: ClassVar = {
        "pck": Metric("the share of labelled points that are found in their place", is_main=True),
        **{name: Objects.metrics[name] for name in ("mean_error_px", "precision", "recall")},
    }
    headlines = ("pck",)
    csv_header = ("width", "height", "object", "class", *_CORNERS, "point", "x", "y", "visibility")
    prediction_converters: ClassVar = {"coco": converters.predictions_as_coco}
    converters: ClassVar = {"coco": converters.as_coco, "yolo": converters.as_yolo}

    def for_source(
        self, listed: Iterable[pa.Table], earlier: Skeleton, mirrors: Mapping[str, str]
    ) -> Task:
        task = Keypoints()
        task.skeleton = names.of_source(listed, earlier.names, mirrors)
        return task

    def headlines_for(self, generated: bool, most_objects: int) -> Sequence[str]:
        return self.headlines

    def to_listed(self, labels: Sequence[Sequence[Box] | None]) -> dict[str, list[Any]]:
        """The boxes themselves are listed as those of objects."""
        posed = [boxes if any(box.points for box in boxes or ()) else None for boxes in labels]
        parts = {
            "point_names": lambda boxes: [name for box in boxes for name in box.points],
            "point_values": lambda boxes: [v for b in boxes for p in b.points.values() for v in p],
            "point_counts": lambda boxes: [len(box.points) for box in boxes],
        }
        return {name: [boxes and part(boxes) for boxes in posed] for name, part in parts.items()}

    def is_main_label(self, listed: Iterable[pa.Table]) -> bool:
        """Whether at least half of the images with objects have a point that is not hidden."""
        with_points = with_objects = 0
        for rows in listed:
            values = rows["point_values"].combine_chunks()
            owner = pc.list_parent_indices(values).to_numpy()[2::3]
            with_points += len(np.unique(owner[values.flatten().to_numpy()[2::3] > 0]))
            with_objects += int(np.count_nonzero(pc.list_value_length(rows["crowd"]).fill_null(0)))
        return 2 * with_points >= with_objects

    def validate(
        self, listed: pa.Table, classes: np.ndarray, count: int
    ) -> tuple[pa.Table, list[Finding]]:
        boxes, points, visibility = placing.placed(listed, self.skeleton.names)
        columns, kept = objects.indexed_columns(listed, boxes, classes, count)
        offsets = columns[-1].offsets.to_numpy() * len(self.skeleton.names)
        columns.append(pa.ListArray.from_arrays(2 * offsets, points[kept].ravel()))
        columns.append(pa.ListArray.from_arrays(offsets, visibility[kept].ravel()))
        for values, kind in zip(astuple(self.skeleton), self.indexed.types[-2:], strict=True):
            columns.append(pa.repeat(pa.scalar(values, kind), len(listed)))
        return pa.table(columns, self.indexed), boxes.found

    def implausible(
        self, tables: Iterable[pa.Table], found: Sequence[Finding], classes: Sequence[str]
    ) -> Iterator[tuple[str, str]]:
        inside = in_corner = 0
        for rows in tables:
            points, visibility = points_of(rows)
            sides = np.stack([rows["source_height"], rows["source_width"]], axis=1)
            sides = np.repeat(sides, pc.list_value_length(rows["classes"]), axis=0)[:, None]
            inside += int(np.sum(visibility > 0))
            in_corner += int(np.sum((points * sides <= 1).all(axis=2) & (visibility > 0)))
        outside = [one.reason for one in found if one.fault == placing.OUTSIDE]
        remedy = "If they are not the labels, say what is with --task."
        if len(outside) > inside / 2 or in_corner > inside / 2:
            where = f"outside their images, as in {outside[0]}" if outside else "in one corner."
            cause = f"many points lie {where} They seem to be in other units"
            yield "units", f"{cause}, or for images of another size. Export them again. {remedy}"
        elif not inside:
            yield "empty", f"every point is hidden. Check the export. {remedy}"

    def label_places(self, rows: pa.Table) -> np.ndarray:
        points, visibility = points_of(rows)
        owner, point = np.nonzero(visibility)
        own = pa.table([point, *points[owner, point].T, visibility[owner, point]], [*"kyxv"])
        places = np.zeros(len(points), np.uint64)
        np.add.at(places, owner, hashing.of_rows(own))
        return hashing.mix(super().label_places(rows), places[objects.are_objects(rows)])

    def record_keys(self, for_tables: bool) -> Sequence[Key]:
        return [*super().record_keys(for_tables), *keys.ALL]

    def disagree(self, a: Row, b: Row) -> bool:
        """A point that only one of them hides is no disagreement."""
        if sorted(a["classes"]) != sorted(b["classes"]):
            return True
        (ours, we_see), (theirs, they_see) = _in_row(a), _in_row(b)
        is_near = (np.abs(ours[:, None] - theirs) <= _POINT_SLACK).all(axis=3)
        alike = (is_near | ~(we_see[:, None] & they_see)).all(axis=2)
        alike &= np.equal.outer(a["classes"], b["classes"])
        return not (alike.any(axis=0).all() and alike.any(axis=1).all())

    def corrected(
        self, row: Row, change: Change, classes: Sequence[str]
    ) -> tuple[dict[str, Any], str]:
        return Task.corrected(self, row, change, classes)

    def measurements(self, rows: pa.Table, classes: Sequence[str]) -> dict[str, np.ndarray]:
        counts = np.count_nonzero(points_of(rows)[1], axis=1)[objects.are_objects(rows)]
        return super().measurements(rows, classes) | {"points per object": counts}

    def marks(
        self, row: Row, classes: Sequence[str], colour: str | None = None
    ) -> list[drawing.Mark]:
        points, is_seen = _in_row(row)
        is_named = colour is None and is_seen.sum() <= _MOST_NAMED_POINTS
        texts = row["point_names"] if is_named else [""] * is_seen.shape[1]
        # A box says whose the points are. One object of the only class needs none.
        marks = super().marks(row, classes, colour) if len(points) * len(classes) > 1 else []
        marks = marks if len(classes) > 1 else [mark._replace(text="") for mark in marks]
        for own, seen in zip(points, is_seen, strict=True):
            marks += point_marks(own, {k: texts[k] for k in np.flatnonzero(seen).tolist()}, colour)
        return marks

    def csv_rows(self, row: Row, classes: Sequence[str]) -> list[list[Any]]:
        """A line for each point. An image without objects has one, with empty cells."""
        boxes, lines = super().csv_rows(row, classes), list[list[Any]]()
        for number, triples in enumerate(converters.as_triples(row, in_pixels=True)):
            width, height, *box, is_crowd = boxes[number]
            for k, name in enumerate([] if is_crowd else row["point_names"]):
                x, y, seen = triples[3 * k : 3 * k + 3]
                point = (x, y, seen) if seen else ("", "", 0)
                lines.append([width, height, number + 1, *box, name, *point])
        return lines or [[row["width"], row["height"], *[""] * 10]]

    def prediction_cells(self, prediction: Row) -> list[dict[str, Any]]:
        """A line for each point. An image in which nothing was found has one, with empty cells."""
        columns = ("object", "class", "object_score", "point", "x", "y", "score")
        lines = [
            (number, one["class"], one["score"], *(point[n] for n in ("name", "x", "y", "score")))
            for number, one in enumerate(prediction["objects"], 1)
            for point in one["points"]
        ]
        return [dict(zip(columns, line, strict=True)) for line in lines] or [dict.fromkeys(columns)]


def _in_row(row: Row) -> tuple[np.ndarray, np.ndarray]:
    """[N,K,2] the points of one row, and [N,K] which are not hidden."""
    shape = len(row["classes"]), len(row["point_names"])
    return np.reshape(row["points"], (*shape, 2)), np.reshape(row["visibility"], shape) > 0
