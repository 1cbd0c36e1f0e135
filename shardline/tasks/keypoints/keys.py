"""The points of indexed rows, and their record keys, which are the Object Detection API's."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.fileformats.record_keys import Key
from shardline.tasks import objects


def points_of(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """[M,K,2] the points of all the objects of indexed rows, and [M,K] their visibility."""
    count = len(rows["point_names"][0]) if len(rows) else 1
    points, visibility = (pc.list_flatten(rows[n]).to_numpy() for n in ("points", "visibility"))
    return points.reshape(-1, count, 2), visibility.reshape(-1, count)


def _key(name: str, kind: Any, of_all_points: Callable[[pa.Table], Any]) -> Key:
    """A key with a value for each point of each object."""

    def values(rows: pa.Table, _: pa.Array) -> pa.Array:
        ends = np.cumsum([0, *pc.list_value_length(rows["visibility"]).to_numpy()])
        return pa.ListArray.from_arrays(ends.astype(np.int32), of_all_points(rows))

    return Key(f"image/object/keypoint/{name}", kind, values, is_list=True)


def _texts(rows: pa.Table) -> pa.Array:
    return rows["point_names"][0].values.take(np.indices(points_of(rows)[1].shape)[1].ravel())


Y_KEY = _key("y", "float", lambda rows: points_of(rows)[0][..., 0].ravel())
X_KEY = _key("x", "float", lambda rows: points_of(rows)[0][..., 1].ravel())
VISIBILITY_KEY = _key("visibility", "int", lambda rows: points_of(rows)[1].ravel())
TEXT_KEY = _key("text", "text", _texts)
COUNT_KEY = objects.key_of_boxes(
    "keypoint/num", "int", lambda rows, _: np.count_nonzero(points_of(rows)[1], axis=1)
)
ALL = Y_KEY, X_KEY, VISIBILITY_KEY, TEXT_KEY, COUNT_KEY
