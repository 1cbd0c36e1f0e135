"""The annotations of a COCO file, kept on the disk until those of one image are wanted."""

import array
from collections.abc import Iterable, KeysView
from typing import Any

import numpy as np

from shardline.beam_jobs.sources.parsing import label_text
from shardline.runtime.spilling import Spilled


class Annotations(Spilled[dict[str, Any]]):
    """In the order of the file. Each takes 20 bytes of memory, whatever it holds."""

    def __init__(self, annotations: Iterable[dict[str, Any]]) -> None:
        super().__init__()
        self._images, self._categories = dict[str, int](), dict[str, int]()
        images, self._category = array.array("i"), array.array("i")
        self.have_keypoints = False
        for one in annotations:
            self.have_keypoints |= "keypoints" in one
            self.append(one)
            images.append(_number(self._images, one["image_id"]))
            self._category.append(_number(self._categories, one.get("category_id")))
        self._by_image = np.argsort(images, kind="stable")
        self._starts = np.append(0, np.cumsum(np.bincount(images)))
        self._category_ids = list(self._categories)

    @property
    def image_ids(self) -> KeysView[str]:
        return self._images.keys()

    def pickled_of(self, image_id: str) -> list[bytes]:
        return list(map(self.pickled, self._places_of(image_id)))

    def category_ids_of(self, image_id: str) -> set[str]:
        return {self._category_ids[self._category[place]] for place in self._places_of(image_id)}

    def _places_of(self, image_id: str) -> list[int]:
        if (image := self._images.get(image_id)) is None:
            return []
        return self._by_image[self._starts[image] : self._starts[image + 1]].tolist()


def _number(numbers: dict[str, int], written: object) -> int:
    text = str(written) if type(written) is int else label_text(written)
    return numbers.setdefault(text, len(numbers))
