"""What a network's design takes from its dataset."""

import numpy as np
import pyarrow.compute as pc

from shardline.dataset import Dataset
from shardline.errors import InputError
from shardline.model.networks import inputs, pretrained
from shardline.tasks.keypoints.keys import points_of

# In pixels. The input's longer side is chosen to make a usual object this long, within limits.
_OBJECT_SIDE, _LEAST_SIDE, _MOST_SIDE_ON_CPU, _MOST_SIDE_ON_GPU = 96, 256, 448, 768


def most_objects(dataset: Dataset) -> int:
    return max(split.most_objects for split in dataset.manifest.splits.values())


def input_side(dataset: Dataset) -> int:
    """By all splits, so that folds have one input and share their features."""
    rows = dataset.read_index(["boxes", "height", "width"])
    sides = np.stack([rows["height"], rows["width"]], axis=1)
    sides = np.repeat(sides, pc.list_value_length(rows["boxes"]).to_numpy() // 4, axis=0)
    boxes = pc.list_flatten(rows["boxes"]).to_numpy().reshape(-1, 4)
    share = np.median(((boxes[:, 2:] - boxes[:, :2]) * sides).max(axis=1) / sides.max(axis=1))
    most = _MOST_SIDE_ON_GPU if pretrained.has_gpu() else _MOST_SIDE_ON_CPU
    side = max(_LEAST_SIDE, min(_OBJECT_SIDE / share, most, inputs.native_side(dataset)))
    return 32 * round(side / 32)


def points_of_classes(dataset: Dataset, fold: int) -> dict[str, list[int]]:
    """The points that are seen on each class in train."""
    columns = ["classes", "points", "visibility", "point_names"]
    rows = dataset.read_index(columns, dataset.stored_splits("train", fold))
    labels, visibility = pc.list_flatten(rows["classes"]).to_numpy(), points_of(rows)[1]
    if not visibility.any():
        raise InputError(f"{dataset.path} has no points in train. Check its rejects.csv.")
    return {
        name: np.flatnonzero(visibility[labels == label].any(axis=0)).tolist()
        for label, name in enumerate(dataset.classes)
    }
