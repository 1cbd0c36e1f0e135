"""Boxes as COCO and YOLO files, for training elsewhere."""

import posixpath
from collections.abc import Iterator, Sequence

import numpy as np

from shardline.fileformats import coco
from shardline.tasks.task import Row


def in_pixels(row: Row) -> Iterator[coco.Annotation]:
    corners = np.reshape(row["boxes"], (-1, 4)) * ([row["height"], row["width"]] * 2)
    return map(coco.Annotation, row["classes"], corners.round(3).tolist(), row["crowd"])


def as_coco(split: str, rows: Sequence[Row], classes: Sequence[str]) -> dict[str, str]:
    facts = ("width", "height", "identity")
    images = (({"file_name": r["file"]} | {k: r[k] for k in facts}, in_pixels(r)) for r in rows)
    return {f"{split}.json": coco.as_json(images, classes)}


def as_yolo(split: str, rows: Sequence[Row], classes: Sequence[str]) -> dict[str, str]:
    """YOLO has no crowd regions, so they are left out."""

    def lines(row: Row) -> Iterator[str]:
        objects = zip(row["classes"], row["crowd"], np.reshape(row["boxes"], (-1, 4)), strict=True)
        for label, crowd, (ymin, xmin, ymax, xmax) in objects:
            values = ((xmin + xmax) / 2, (ymin + ymax) / 2, xmax - xmin, ymax - ymin)
            yield "" if crowd else f"{label} {' '.join(f'{value:.7f}' for value in values)}\n"

    def name(row: Row) -> str:
        return f"labels/{split}/{posixpath.splitext(posixpath.basename(row['file']))[0]}.txt"

    return {name(row): "".join(lines(row)) for row in rows}


def predictions_as_coco(predictions: Sequence[Row], classes: Sequence[str]) -> str:
    def annotation(found: Row) -> coco.Annotation:
        corners = [found["ymin"], found["xmin"], found["ymax"], found["xmax"]]
        return coco.Annotation(classes.index(found["class"]), corners, score=found["score"])

    def image(one: Row) -> dict[str, object]:
        return {"file_name": one["input"], "width": one["width"], "height": one["height"]}

    return coco.as_json(((image(p), map(annotation, p["objects"])) for p in predictions), classes)
