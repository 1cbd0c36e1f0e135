"""Objects: a box and a class for each thing in an image.

Corners are always ymin, xmin, ymax, xmax. In the index they run from 0 to 1, four for each box in
one flat list.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.fileformats.corrections import Change
from shardline.fileformats.record_keys import Key
from shardline.fileformats.rejects import Finding
from shardline.imaging import drawing
from shardline.runtime import hashing
from shardline.tasks import lists
from shardline.tasks.objects import converters, correcting, repair
from shardline.tasks.objects.box import EVERY_CLASS, Box
from shardline.tasks.task import Labels, Metric, Row, Task

CORNERS = ("ymin", "xmin", "ymax", "xmax")
# Two people never draw quite the same box; more than this share of the side is a disagreement.
_BOX_SLACK = 0.02
_MOST_NAMED_BOXES = 8
# Average precision counts this many predictions of a class in an image, as COCO does.
MOST_DETECTIONS = 100


def boxes_of(rows: pa.Table) -> np.ndarray:
    """[M,4] all the boxes of indexed rows."""
    return pc.list_flatten(rows["boxes"]).to_numpy().reshape(-1, 4)


def _classes_of(rows: pa.Table) -> np.ndarray:
    return pc.list_flatten(rows["classes"]).to_numpy()


def are_objects(rows: pa.Table) -> np.ndarray:
    """[M] which boxes are not crowds."""
    return ~pc.list_flatten(rows["crowd"]).to_numpy().astype(bool)


def key_of_boxes(name: str, kind: Any, of_all_boxes: Any) -> Key:
    """A key with a value for each box."""

    def values(rows: pa.Table, names: pa.Array) -> pa.Array:
        return lists.gathered(lists.owners(rows["classes"]), of_all_boxes(rows, names), len(rows))

    return Key(f"image/object/{name}", kind, values, is_list=True)


CORNER_KEYS = [
    key_of_boxes(f"bbox/{corner}", "float", lambda rows, _, i=i: boxes_of(rows)[:, i])
    for i, corner in enumerate(CORNERS)
]
# From 1, as in the Object Detection API.
CLASS_KEY = key_of_boxes("class/label", "int", lambda rows, _: _classes_of(rows) + 1)
CLASS_TEXT_KEY = key_of_boxes(
    "class/text", "text", lambda rows, names: names.take(_classes_of(rows))
)
CROWD_KEY = key_of_boxes(
    "is_crowd", "int", lambda rows, _: pc.list_flatten(rows["crowd"]).to_numpy()
)


def indexed_columns(
    listed: pa.Table, boxes: repair.Repaired, classes: np.ndarray, count: int
) -> tuple[list[pa.Array], np.ndarray]:
    """With the number of the listed box that each comes from. A box of every class is repeated."""
    copies = boxes.keep * np.where(classes < 0, count, 1)
    kept = np.repeat(np.arange(len(copies)), copies)
    nth_copy = np.arange(len(kept)) - (np.cumsum(copies) - copies)[kept]
    classes = np.where(classes[kept] < 0, nth_copy, classes[kept]).astype(np.int32)
    offsets = np.searchsorted(boxes.owner[kept], np.arange(len(listed) + 1)).astype(np.int32)
    columns = [
        pa.ListArray.from_arrays(4 * offsets, boxes.boxes[kept].ravel()),
        pa.ListArray.from_arrays(offsets, classes),
        pa.ListArray.from_arrays(offsets, pc.list_flatten(listed["crowd"]).to_numpy()[kept]),
    ]
    return columns, kept


class Objects(Task):
    name, field = "objects", "boxes"
    listed = pa.schema(
        {
            "corners": pa.list_(pa.float64()),
            "class_names": pa.list_(pa.string()),
            "crowd": pa.list_(pa.bool_()),
        }
    )
    indexed = pa.schema(
        {
            "boxes": pa.list_(pa.float32()),
            "classes": pa.list_(pa.int32()),
            "crowd": pa.list_(pa.bool_()),
        }
    )
    metrics: ClassVar = {
        "position_color_accuracy": Metric(
            "the share of lone objects found in place, with their class", is_main=True
        ),
        "position_accuracy": Metric("the share of lone objects found in place"),
        "color_accuracy": Metric("the share of lone objects that get the right class"),
        "mean_error_px": Metric(
            "how many pixels off a point or a lone object is found",
            lower_is_better=True,
            is_main=True,
        ),
        "precision": Metric("the share of predictions that are right"),
        "recall": Metric("the share of labels that are found"),
        "f1": Metric("precision and recall in one figure", is_main=True),
        "count_error": Metric("how far off an image's count is", lower_is_better=True),
        "ap50": Metric("how well objects are found, with loose boxes allowed", is_main=True),
        "ap": Metric("how well objects are found and how tightly they are boxed", is_main=True),
    }
    headlines: ClassVar[Sequence[str]] = ("ap", "f1")
    csv_header: ClassVar[Sequence[str]] = (
        "width",
        "height",
        "class",
        "xmin",
        "ymin",
        "xmax",
        "ymax",
        "is_crowd",
    )
    prediction_converters: ClassVar = {"coco": converters.predictions_as_coco}
    converters: ClassVar = {"coco": converters.as_coco, "yolo": converters.as_yolo}

    def headlines_for(self, generated: bool, most_objects: int) -> Sequence[str]:
        """Dots are judged by position and colour, and so are scenes too dense for `ap`."""
        return ("f1",) if generated or most_objects > MOST_DETECTIONS else self.headlines

    def to_listed(self, labels: Sequence[Sequence[Box] | None]) -> dict[str, list[Any]]:
        parts = {
            "corners": lambda boxes: [value for box in boxes for value in box.corners],
            "class_names": lambda boxes: [
                None if b.label == EVERY_CLASS else b.label for b in boxes
            ],
            "crowd": lambda boxes: [b.crowd or b.label == EVERY_CLASS for b in boxes],
        }
        return {n: [None if b is None else part(b) for b in labels] for n, part in parts.items()}

    def class_names(self, listed: pa.Table) -> tuple[np.ndarray, pa.ChunkedArray]:
        return lists.flattened(listed["class_names"])

    def validate(
        self, listed: pa.Table, classes: np.ndarray, count: int
    ) -> tuple[pa.Table, list[Finding]]:
        boxes = repair.repair(listed)
        columns, _ = indexed_columns(listed, boxes, classes, count)
        return pa.table(columns, self.indexed), boxes.found

    def implausible(
        self, tables: Iterable[pa.Table], found: Sequence[Finding], classes: Sequence[str]
    ) -> Iterator[tuple[str, str]]:
        sizes = np.concatenate([self.measurements(rows, classes)["box size"] for rows in tables])
        return repair.implausible(sizes, found)

    def labels(self, rows: pa.Table) -> Labels:
        real = are_objects(rows)
        return Labels(lists.owners(rows["classes"])[real], _classes_of(rows)[real])

    def label_places(self, rows: pa.Table) -> np.ndarray:
        return hashing.of_rows(pa.table([*boxes_of(rows)[are_objects(rows)].T], CORNERS))

    def objects_in(self, rows: pa.Table) -> np.ndarray:
        return np.bincount(self.labels(rows).owner, minlength=len(rows))

    def room_for(self, rows: pa.Table) -> int:
        return int(pc.max(pc.list_value_length(rows["classes"])).as_py())

    def record_keys(self, for_tables: bool) -> Sequence[Key]:
        return [*CORNER_KEYS, CLASS_KEY, CLASS_TEXT_KEY, CROWD_KEY]

    def disagree(self, a: Row, b: Row) -> bool:
        if sorted(a["classes"]) != sorted(b["classes"]):
            return True
        gaps = np.abs(np.reshape(a["boxes"], (-1, 1, 4)) - np.reshape(b["boxes"], (-1, 4)))
        alike = (gaps <= _BOX_SLACK).all(axis=2) & np.equal.outer(a["classes"], b["classes"])
        return not (alike.any(axis=0).all() and alike.any(axis=1).all())

    def corrected(
        self, row: Row, change: Change, classes: Sequence[str]
    ) -> tuple[dict[str, Any], str]:
        return correcting.corrected(row, change, classes)

    def measurements(self, rows: pa.Table, classes: Sequence[str]) -> dict[str, np.ndarray]:
        boxes, owner = boxes_of(rows), lists.owners(rows["classes"])
        height, width = (rows[f"source_{side}"].to_numpy()[owner] for side in ("height", "width"))
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) * height * width
        sizes = np.sqrt(areas[are_objects(rows)])
        return {"box size": sizes, "objects per image": self.objects_in(rows)}

    def marks(
        self, row: Row, classes: Sequence[str], colour: str | None = None
    ) -> list[drawing.Mark]:
        named = colour is None and len(row["classes"]) <= _MOST_NAMED_BOXES
        boxes = np.reshape(row["boxes"], (-1, 4)).tolist()
        return [
            drawing.Mark(box, classes[label] if named else "", colour or drawing.colour_of(label))
            for box, label in zip(boxes, row["classes"], strict=True)
        ]

    def csv_rows(self, row: Row, classes: Sequence[str]) -> list[list[Any]]:
        """An image without objects has one line, with empty cells for the box."""
        objects = [
            [classes[label], xmin, ymin, xmax, ymax, int(crowd)]
            for label, (ymin, xmin, ymax, xmax), crowd, _ in converters.in_pixels(row)
        ]
        return [[row["width"], row["height"], *one] for one in objects or [[""] * 6]]

    def prediction_cells(self, prediction: Row) -> list[dict[str, Any]]:
        """An image in which nothing was found has one line, with empty cells."""
        columns = ("class", "score", "x", "y", "xmin", "ymin", "xmax", "ymax")
        return prediction["objects"] or [dict.fromkeys(columns)]
