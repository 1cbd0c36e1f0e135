"""What a model says about itself. Reading it needs no TensorFlow.

The card and the fingerprints are extra entries of the `.keras` archive, which Keras passes over.
"""

import io
import os
import posixpath
import re
import zipfile
from typing import Any

import numpy as np
from pydantic import Field

from shardline.dataset.manifest import Frozen
from shardline.errors import InputError
from shardline.imaging.depth import SIXTEEN_BITS, Levels
from shardline.runtime import storage

FORMAT_VERSION = 1
MODEL_FILE = "model.keras"
_CARD, _FINGERPRINTS = "shardline/card.json", "shardline/fingerprints.npz"


class Design(Frozen, extra="allow"):
    """All that is needed to feed a network and read its outputs. A task may add fields."""

    task: str
    head: str
    classes: list[str]
    size: tuple[int, int] | None = None
    channels: int | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    is_frozen: bool = False
    """Whether the body keeps its pretrained weights."""
    most_objects: int = 1
    """How many predictions an image gets."""
    box: tuple[float, float] = (0, 0)
    """The usual height and width of an object, in pixels of the input."""
    headline: str = ""
    """The metric that its epoch is chosen by, where the task has a choice."""
    tile: int = 0
    """The side of the pieces of images that it trains on; 0 if it trains on whole ones."""
    class_weights: list[float] = Field(default_factory=list)
    """How much each class counts in the loss, where they differ."""
    points: list[str] = Field(default_factory=list)
    """The names of the keypoints."""
    points_of_classes: dict[str, list[int]] = Field(default_factory=dict)

    def points_by_class(self) -> np.ndarray:
        """[C,K] with a 1 where a class has a point."""
        every = range(len(self.points))
        return np.array(
            [np.isin(every, self.points_of_classes[c]) for c in self.classes], "float32"
        )


class SeenDataset(Frozen):
    """The dataset of one training that went into the weights."""

    dataset: str
    fingerprint: str
    fold: int
    source: str


class Card(Frozen):
    format_version: int = FORMAT_VERSION
    design: Design
    network: str
    parameters: int
    min_confidence: float | list[float]
    max_distance: float
    dataset: str
    """The folder of the version that it was trained on."""
    fold: int
    levels: Levels | None = SIXTEEN_BITS
    """The scale of that version's deep images, which prediction uses too."""
    sightings: list[SeenDataset]
    spec: dict[str, Any]
    key: str
    """A hash of all that decided the weights."""
    libraries: dict[str, str]
    history: list[dict[str, float | None]]
    best_epoch: int
    seconds: float
    val_metrics: dict[str, Any] = Field(default_factory=dict)
    """Of the best epoch, with those of guessing."""


def files_in(folder: str) -> list[str]:
    """The folder's model, and those of its folds."""
    folds = [name for name in storage.names(folder) if re.fullmatch(r"fold\d+", name)]
    folds.sort(key=lambda name: int(name[4:]))
    files = (f"{place}/{MODEL_FILE}" for place in (folder, *(f"{folder}/{fold}" for fold in folds)))
    return list(filter(storage.stat, files))


def model_files(path: str | os.PathLike[str]) -> list[str]:
    """The model at `path` (a file, its folder, or a run's folder), or one for each fold."""
    path = storage.absolute(path)
    if files := [path] if storage.stat(path) else files_in(path) or files_in(f"{path}/model"):
        return files
    raise InputError(
        f"{path}: no model here. Check the path, or make one with `shardline train DATASET OUT`."
    )


def model_file(path: str | os.PathLike[str]) -> str:
    first, *others = model_files(path)
    if others:
        raise InputError(
            f"{path} has a model for each fold. Name one, such as {posixpath.dirname(first)}."
        )
    return first


def _entry(file: str, name: str) -> bytes:
    try:
        with storage.reader(file) as stream, zipfile.ZipFile(stream) as archive:
            return archive.read(name)
    except (KeyError, zipfile.BadZipFile, ValueError):
        raise InputError(f"{file} is damaged, or was not made by `shardline train`.") from None


def read_card(file: str) -> Card:
    content = _entry(file, _CARD)
    version = re.search(rb'"format_version": *(\d+)', content)
    if version and int(version[1]) > FORMAT_VERSION:
        raise InputError(f"{file} was made by a later Shardline. Upgrade Shardline.")
    return Card.model_validate_json(content)


def read_fingerprints(file: str) -> dict[str, np.ndarray]:
    return dict(np.load(io.BytesIO(_entry(file, _FINGERPRINTS))))


def is_whole(file: str) -> bool:
    """Whether the archive exists and every entry has its checksum."""
    try:
        with storage.sequential(file) as stream, zipfile.ZipFile(stream) as archive:
            return archive.testzip() is None and _CARD in archive.namelist()
    except (FileNotFoundError, zipfile.BadZipFile):
        return False


def attach(local_file: str, card: Card, fingerprints: dict[str, np.ndarray]) -> None:
    with zipfile.ZipFile(local_file, "a") as archive:
        archive.writestr(_CARD, card.model_dump_json(indent=1))
        with archive.open(_FINGERPRINTS, "w", force_zip64=True) as stream:
            np.savez(stream, **fingerprints)  # type: ignore[arg-type]
