"""Writing COCO's JSON, for labels and for predictions."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple


class Annotation(NamedTuple):
    label: int
    """From 0."""
    corners: Sequence[float]
    """ymin, xmin, ymax and xmax in pixels."""
    crowd: bool = False
    score: float | None = None


def as_json(
    images: Iterable[tuple[dict[str, Any], Iterable[Annotation]]], classes: Sequence[str]
) -> str:
    """Numbers the images, each given as its entry and its annotations, and the classes from 1."""
    entries, annotations = [], list[dict[str, Any]]()
    for number, (entry, objects) in enumerate(images, 1):
        entries.append({"id": number, **entry})
        for label, (ymin, xmin, ymax, xmax), crowd, score in objects:
            width, height = round(xmax - xmin, 3), round(ymax - ymin, 3)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": label + 1,
                    "bbox": [xmin, ymin, width, height],
                    "area": round(width * height, 6),
                    "iscrowd": int(crowd),
                    **({} if score is None else {"score": score}),
                }
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
    content = {"info": {}, "images": entries, "annotations": annotations, "categories": categories}
    return json.dumps(content) + "\n"
