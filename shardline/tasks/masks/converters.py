"""Masks as PNG files and as COCO's run lengths, for use elsewhere."""

import json
import posixpath
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardline.tasks.task import Row


def as_masks(split: str, rows: Sequence[Row], classes: Sequence[str]) -> dict[str, str | bytes]:
    """Grey PNGs of class numbers in `masks/`, named as the images are, and the list of classes."""

    def name(row: Row) -> str:
        return f"masks/{split}/{posixpath.splitext(posixpath.basename(row['file']))[0]}.png"

    listed = "".join(f"{label}\n" for label in classes)
    return {"classes.txt": listed, **{name(row): row["mask"] for row in rows}}


def as_runs(region: np.ndarray) -> dict[str, Any]:
    """COCO's run lengths: down each column in turn, and starting with pixels that are not set."""
    edges = np.flatnonzero(np.diff(region.ravel("F"), prepend=False))
    counts = np.diff(edges, prepend=0, append=region.size)
    return {"size": list(region.shape), "counts": counts.tolist()}


def from_runs(counts: Sequence[int], height: int, width: int) -> np.ndarray:
    """bool [H,W]"""
    flat = np.repeat(np.arange(len(counts)) % 2 == 1, np.asarray(counts, np.int64))
    return np.pad(flat, (0, height * width - len(flat))).reshape(width, height).T


def predictions_as_coco(predictions: Sequence[Row], classes: Sequence[str]) -> str:
    """An annotation for each class in each image. COCO marks such regions as crowds."""
    images = [
        {"id": number, "file_name": one["input"], "width": one["width"], "height": one["height"]}
        for number, one in enumerate(predictions, 1)
    ]
    regions = ((n, region) for n, one in enumerate(predictions, 1) for region in one["regions"])
    annotations = [
        {
            "id": number,
            "image_id": image,
            "category_id": classes.index(region["class"]) + 1,
            "segmentation": region["segmentation"],
            "area": region["pixels"],
            "iscrowd": 1,
        }
        for number, (image, region) in enumerate(regions, 1)
    ]
    categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})
