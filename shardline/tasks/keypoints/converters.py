"""Points as COCO and YOLO files, for training elsewhere."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import yaml

from shardline.tasks.objects import converters as boxes
from shardline.tasks.task import Row


def as_triples(row: Row, *, in_pixels: bool) -> list[list[float]]:
    """For each object, the x, y and visibility of one point after another."""
    count = len(row["point_names"])
    points = np.reshape(row["points"], (-1, count, 2))[..., ::-1]
    points = (points * (row["width"], row["height"])).round(3) if in_pixels else points.round(7)
    visibility = np.reshape(row["visibility"], (-1, count))
    return [
        [value for point, seen in zip(*one, strict=True) for value in (*point, seen)]
        for one in zip(points.tolist(), visibility.tolist(), strict=True)
    ]


def as_coco(split: str, rows: Sequence[Row], classes: Sequence[str]) -> dict[str, str]:
    ((name, text),) = boxes.as_coco(split, rows, classes).items()
    triples = [one for row in rows for one in as_triples(row, in_pixels=True)]
    return {name: _with_points(text, rows[0]["point_names"], triples)}


def as_yolo(split: str, rows: Sequence[Row], classes: Sequence[str]) -> dict[str, str]:
    """Its `data.yaml` has only the settings that points add."""
    files = {}
    for row, (name, text) in zip(rows, boxes.as_yolo(split, rows, classes).items(), strict=True):
        triples = zip(as_triples(row, in_pixels=False), row["crowd"], strict=True)
        ends = (" ".join(map(_plain, one)) for one, is_crowd in triples if not is_crowd)
        files[name] = "".join(f"{a} {b}\n" for a, b in zip(text.splitlines(), ends, strict=True))
    names, mirrored = rows[0]["point_names"], rows[0]["point_mirrors"]
    settings: dict[str, Any] = {"kpt_shape": [len(names), 3]}
    if mirrored:
        settings["flip_idx"] = mirrored
    settings["kpt_names"] = {number: list(names) for number in range(len(classes))}
    text = yaml.safe_dump(settings, allow_unicode=True, sort_keys=False, default_flow_style=None)
    return files | {"data.yaml": text}


def predictions_as_coco(predictions: Sequence[Row], classes: Sequence[str]) -> str:
    objects = [{p["name"]: p for p in o["points"]} for one in predictions for o in one["objects"]]
    names = list(dict.fromkeys(name for points in objects for name in points))

    def triple(point: Row | None) -> tuple[float, float, int]:
        return (point["x"], point["y"], 2) if point else (0, 0, 0)

    triples = [[value for name in names for value in triple(one.get(name))] for one in objects]
    return _with_points(boxes.predictions_as_coco(predictions, classes), names, triples)


def _with_points(coco: str, names: Sequence[str], triples: Sequence[Sequence[float]]) -> str:
    content = json.loads(coco)
    for annotation, values in zip(content["annotations"], triples, strict=True):
        annotation |= {"keypoints": values, "num_keypoints": sum(map(bool, values[2::3]))}
    for category in content["categories"]:
        category |= {"keypoints": names, "skeleton": []}
    return json.dumps(content) + "\n"


def _plain(value: float) -> str:
    return np.format_float_positional(value, trim="-")
