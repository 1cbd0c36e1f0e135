"""Where a model's dataset lies now, and where its reports and exports go. No TensorFlow here."""

import posixpath

from shardline.config.spec import Evaluate
from shardline.dataset import Dataset, find_dataset
from shardline.errors import InputError
from shardline.model.serving import card as cards
from shardline.model.serving.card import SeenDataset

UNFINISHED_EXPORT = ".unfinished-export"
# From RUN/runs/NAME/model/fold0/model.keras up to RUN.
_LEVELS = 5


def own_dataset(file: str) -> Dataset:
    """The version that a model was last trained on. A copy near the model comes first."""
    card = cards.read_card(file)
    if dataset := _nearby(file, card.sightings[-1]) or find_dataset(card.dataset):
        return dataset
    raise InputError(f"The model's own dataset, {card.dataset}, is gone. Name a dataset.")


def seen_datasets(file: str) -> list[SeenDataset]:
    """A model's trainings, each with the place where its dataset is now."""
    return [
        one.model_copy(update={"dataset": found.path}) if (found := _nearby(file, one)) else one
        for one in cards.read_card(file).sightings
    ]


def _nearby(file: str, seen: SeenDataset) -> Dataset | None:
    """That version, if it lies near the model: the two may have been moved together."""
    tail, folder = "/".join(seen.dataset.split("/")[-2:]), file
    for _ in range(_LEVELS):
        folder = posixpath.dirname(folder)
        if folder.endswith(":"):  # Above a bucket.
            break
        dataset = find_dataset(f"{folder}/{tail}")
        if dataset and dataset.manifest.fingerprint == seen.fingerprint:
            return dataset
    return None


def report_folder(model: str, dataset: Dataset | None, settings: Evaluate) -> str:
    """`evaluation` beside the model for its test score, and a longer name for any other score."""
    first, *folds = cards.model_files(model)
    card, parts = cards.read_card(first), ["evaluation"]
    if dataset and dataset.manifest.fingerprint != card.sightings[-1].fingerprint:
        parts.append(dataset.manifest.version)
    if settings.split != "test":
        parts.append(settings.split)
    if settings.max_distance not in (None, card.max_distance):
        parts.append(f"{settings.max_distance:g}")
    return f"{posixpath.dirname(posixpath.dirname(first) if folds else first)}/{'-'.join(parts)}"
