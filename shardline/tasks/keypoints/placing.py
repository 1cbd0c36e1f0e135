"""Checking points, and bringing them into the frame of the upright pixels with their boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.fileformats.rejects import Finding
from shardline.tasks.objects import repair
from shardline.text import class_key

OUTSIDE = "point outside the image"
# In pixels. A point that is past an edge by no more than this was meant to be on it.
_SLIP = 1.5
_LEAST_SIDE = 4


class Placed(NamedTuple):
    """For all M objects of some rows."""

    boxes: repair.Repaired
    points: np.ndarray
    """[M,K,2] y and x from 0 to 1, or zeros for a hidden point."""
    visibility: np.ndarray
    """[M,K]"""


def placed(rows: pa.Table, names: Sequence[str]) -> Placed:
    """An object without a box of its own gets the one around its points."""
    points, visibility = _by_name(rows, names)
    given = pc.list_flatten(rows["corners"]).to_numpy().reshape(-1, 2, 2)
    is_drawn = (given[:, 0] != given[:, 1]).all(axis=1)
    is_drawn &= (given != _around(points, visibility > 0)).any(axis=(1, 2))
    boxes = repair.repair(rows, unreported=~is_drawn & visibility.any(axis=1))
    sides = boxes.frames.upright[boxes.owner, None]

    shares = boxes.frames.shares(points, boxes.owner)
    outside = (np.abs(shares - shares.clip(0, 1)) * sides > _SLIP).any(axis=2) & (visibility > 0)
    found = [
        _outside(rows, boxes.owner[one], names[point], points[one, point])
        for one, point in np.argwhere(outside)
    ]
    visibility[outside] = 0
    shares = np.where(visibility[..., None] > 0, shares.clip(0, 1), 0)

    lacks_box = (~is_drawn | ~boxes.keep) & visibility.any(axis=1)
    around = _around(shares, visibility > 0)[lacks_box]
    margin = (_LEAST_SIDE / sides[lacks_box] - np.diff(around, axis=1)).clip(0) / 2
    boxes.boxes[lacks_box] = (around + margin * [[-1], [1]]).clip(0, 1).reshape(-1, 4)
    boxes = boxes._replace(keep=boxes.keep | lacks_box, found=[*boxes.found, *found])
    return Placed(boxes, shares.astype(np.float32), visibility)


def _by_name(rows: pa.Table, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """[M,K,2] y and x as the source gives them, and [M,K] their visibility."""
    objects = pc.list_value_length(rows["crowd"]).to_numpy()
    counts = np.zeros(objects.sum(), np.int64)
    has_points = np.repeat(rows["point_names"].is_valid().to_numpy(), objects)
    counts[has_points] = pc.list_flatten(rows["point_counts"]).to_numpy()
    coded = pc.list_flatten(rows["point_names"]).combine_chunks().dictionary_encode()
    numbers = {class_key(name): number for number, name in enumerate(names)}
    known = np.array([numbers[class_key(name)] for name in coded.dictionary.to_pylist()], int)
    places = np.repeat(np.arange(len(counts)), counts), known[coded.indices.to_numpy()]
    values = np.zeros((len(counts), len(names), 3))
    values[places] = pc.list_flatten(rows["point_values"]).to_numpy().reshape(-1, 3)
    return values[..., [1, 0]], values[..., 2].astype(np.int8)


def _around(points: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """[M,2,2] the least and the greatest y and x."""
    least = points.min(axis=1, where=counted[..., None], initial=np.inf)
    return np.stack([least, points.max(axis=1, where=counted[..., None], initial=-np.inf)], axis=1)


def _outside(rows: pa.Table, row: np.integer, name: str, point: np.ndarray) -> Finding:
    reason = f'"{name}" is at ({point[1]:g}, {point[0]:g}): took it as hidden.'
    return repair.repaired(rows, row, OUTSIDE, reason)
