"""The features of images, kept in the workspace so that no image is decoded for them twice.

Each unit that checks images writes one file. The index holds only where each image's lie.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardline.beam_jobs.indexing import references
from shardline.errors import CheckError
from shardline.runtime import hashing, storage

Stored = tuple[bytes, bytes]
"""The bytes of an image's keypoints, and its small picture."""
PLACE = np.dtype([("file", "<u8"), ("start", "<u4"), ("keypoints", "<u4"), ("picture", "<u4")])
"""The keypoints and then the picture take that many bytes from `start`."""
COLUMN = pa.binary(PLACE.itemsize)


def write(folder: str, features: Sequence[Stored]) -> list[bytes]:
    """Stores features in a new file, and returns the `PLACE` of each."""
    if not features:
        return []
    content = b"".join(part for one in features for part in one)
    lengths = np.array([[len(part) for part in one] for one in features])
    places = np.empty(len(features), PLACE)
    places["file"] = file = hashing.of_bytes(content)
    places["keypoints"], places["picture"] = lengths.T
    places["start"] = np.cumsum(lengths.sum(axis=1)) - lengths.sum(axis=1)
    storage.write(f"{folder}/{file:016x}", content)
    return [place.tobytes() for place in places]


def places_in(column: pa.ChunkedArray) -> np.ndarray:
    """The `PLACE`s in a column, without its empty cells."""
    cells = column.drop_null().combine_chunks()
    if not len(cells):
        return np.zeros(0, PLACE)
    return np.frombuffer(
        cells.buffers()[1], PLACE, len(cells), cells.offset * PLACE.itemsize
    ).copy()


def read(folder: str, places: np.ndarray, *, with_pictures: bool = True) -> list[Stored]:
    """The features at these places, which are read in the order in which they lie."""
    order = np.lexsort((places["start"], places["file"]))
    found: list[Stored] = [(b"", b"")] * len(places)
    wanted = places[order].tolist()
    spans: Iterator[tuple[str, int, int]] = (
        (f"{folder}/{file:016x}", start, keypoints + picture * with_pictures)
        for file, start, keypoints, picture in wanted
    )
    for at, place, content in zip(order, wanted, references.fetch(spans), strict=True):
        if isinstance(content, OSError):
            raise CheckError(f"A file in {folder} was removed. Run the same command again.")
        found[at] = content[: place[2]], content[place[2] :]
    return found


def is_lost(folder: str, column: pa.ChunkedArray) -> np.ndarray:
    """For each cell of a column of places, whether its file is missing or cut short."""
    places, lost = places_in(column), np.zeros(len(column), bool)
    files, file = np.unique(places["file"], return_inverse=True)
    ends = np.zeros(len(files), np.int64)
    np.maximum.at(ends, file, places["start"] + places["keypoints"] + places["picture"])
    sizes = {one.path: one.size for one in storage.walk(folder)}
    there = np.array([sizes.get(f"{folder}/{name:016x}", 0) for name in files.tolist()], np.int64)
    lost[column.is_valid().to_numpy()] = (there < ends)[file]
    return lost


def keep_only(folder: str, column: pa.ChunkedArray) -> None:
    """Removes the files to which no place in the column refers."""
    wanted = {f"{file:016x}" for file in np.unique(places_in(column)["file"]).tolist()}
    for name in set(storage.names(folder)) - wanted:
        storage.remove(f"{folder}/{name}")
