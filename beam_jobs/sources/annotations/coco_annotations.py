"""The annotations of a COCO file, kept on the disk until those of one image are wanted."""

import array
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, KeysView, Sequence
from typing import Any

import numpy as np

from shardline.beam_jobs.sources.parsing import label_text


class Annotations(Sequence[Any]):
    """In the order of the file. Each takes 20 bytes of memory, whatever it holds."""

    def __init__(self, annotations: Iterable[dict[str, Any]]) -> None:
        self._file = tempfile.TemporaryFile(buffering=1 << 20)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._images, self._categories = dict[str, int](), dict[str, int]()
        self._ends, images, self._category = array.array("q", [0]), *map(array.array, "ii")
        for one in annotations:
            self._ends.append(self._ends[-1] + self._file.write(pickle.dumps(one)))
            images.append(_number(self._images, one["image_id"]))
            self._category.append(_number(self._categories, one.get("category_id")))
        self._file.flush()
        self._by_image = np.argsort(images, kind="stable")
        self._starts = np.append(0, np.cumsum(np.bincount(images)))
        self._category_ids = list(self._categories)

    def __len__(self) -> int:
        return len(self._category)

    def __getitem__(self, place: Any) -> Any:
        chosen = range(len(self))[place]
        if isinstance(chosen, range):
            return [self[one] for one in chosen]
        return pickle.loads(self._pickled(chosen))

    @property
    def image_ids(self) -> KeysView[str]:
        return self._images.keys()

    def pickled_of(self, image_id: str) -> list[bytes]:
        return list(map(self._pickled, self._places_of(image_id)))

    def category_ids_of(self, image_id: str) -> set[str]:
        return {self._category_ids[self._category[place]] for place in self._places_of(image_id)}

    def _places_of(self, image_id: str) -> list[int]:
        if (image := self._images.get(image_id)) is None:
            return []
        return self._by_image[self._starts[image] : self._starts[image + 1]].tolist()

    def _pickled(self, place: int) -> bytes:
        start = self._ends[place]
        return os.pread(self._file.fileno(), self._ends[place + 1] - start, start)


def _number(numbers: dict[str, int], written: object) -> int:
    text = str(written) if type(written) is int else label_text(written)
    return numbers.setdefault(text, len(numbers))
