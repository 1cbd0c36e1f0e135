"""What the loader asks of a task. The defaults suit one label that has no place in the image."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from shardline.config.spec import Augment
from shardline.dataset.manifest import Manifest
from shardline.fileformats.record_keys import Key
from shardline.imaging.letterboxing import Size
from shardline.loader.affine import Affine
from shardline.loader.tensors import Batch
from shardline.loader.transform import in_worker


class Frame(NamedTuple):
    """What parsed labels have to fit."""

    size: Size
    most_objects: int
    letterbox: Affine | None
    """From each image to its letterbox of `size`; None where the two are the same."""
    classes: int = 0
    """How many the dataset has."""


class LoaderTask(ABC):
    """Methods that give a `Batch` give only the entries that they make or change."""

    fillers: ClassVar[Mapping[str, int]] = {}
    """What pads an entry, where that is not zero."""
    transform_example: in_worker.Contract = staticmethod(in_worker.with_one_label)
    """It runs in a worker, so it comes from a module that does not import TensorFlow."""

    def for_dataset(self, manifest: Manifest) -> "LoaderTask":
        """The task with whatever it must know of a dataset to parse and move its labels."""
        return self

    def check(self, settings: Augment) -> None:  # noqa: B027
        """Raises if the labels could not follow this augmentation."""

    @abstractmethod
    def keys(self, for_tables: bool) -> Mapping[str, Key]:
        """The record keys to read, under the names that `parse` gets them by."""

    @abstractmethod
    def parse(self, values: Batch, frame: Frame) -> Batch:
        """The labels of a batch, with fixed shapes."""

    def moved(self, batch: Batch, affine: Affine) -> Batch:
        """The labels after the pixels have been moved by `affine`."""
        return {}

    def clipped(self, batch: Batch) -> Batch:
        """The labels after a move that may have taken some out of view."""
        return {}

    def renumbered(self, batch: Batch, numbers: np.ndarray) -> Batch:
        """The labels with class `i` as `numbers[i]`, which is -1 for a class without examples."""
        return {}

    def widened(self, batch: Batch, classes: int) -> Batch:
        """Renumbered labels that have a column for each class, with that many columns."""
        return {}

    def unflagged(self, batch: Batch) -> Batch:
        """The labels without the marks that only our own losses read."""
        return {}

    def for_users(self, batch: Batch) -> Any:
        """The second half of the pairs that `load` gives."""
        return batch["label"]

    def unpadded(self, labels: Any) -> Any:
        """One example of `for_users`, in NumPy, without its padding."""
        return labels
