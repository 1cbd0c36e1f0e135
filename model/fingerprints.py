"""Remembering what a model was trained and tuned on, so that it is never scored on that."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardline import hashing
from shardline.dataset import Dataset
from shardline.model.card import Sighting
from shardline.splitting import groups

ROLES = ("train", "val")
COLUMNS = ("hash", "identity")


def sighting(dataset: Dataset, fold: int) -> Sighting:
    manifest = dataset.manifest
    source = str(manifest.spec["data"]["source"])
    return Sighting(
        dataset=dataset.path, fingerprint=manifest.fingerprint, fold=fold, source=source
    )


def take(dataset: Dataset, fold: int, number: int) -> dict[str, np.ndarray]:
    """The fingerprints of a model's `number`th training."""
    taken = {}
    for role in ROLES:
        rows = dataset.read_index(COLUMNS, dataset.stored_splits(role, fold))
        for column, keys in _keys(rows).items():
            taken[f"{number}/{role}/{column}"] = groups.distinct(keys)
    return taken


def seen(
    sightings: Sequence[Sighting],
    fingerprints: dict[str, np.ndarray],
    dataset: Dataset,
    fold: int,
    rows: pa.Table,
    roles: Sequence[str] = ROLES,
) -> np.ndarray:
    """Which of a dataset's index rows the model has met in one of `roles`.

    On the model's own version and fold, trainings on that do not count: the split is the guard.
    """
    here, keys, met = sighting(dataset, fold), _keys(rows), np.zeros(len(rows), bool)
    for number, there in enumerate(sightings):
        if len({(one.fingerprint, one.fold) for one in (here, there, sightings[-1])}) == 1:
            continue
        content = np.concatenate([fingerprints[f"{number}/{role}/hash"] for role in ROLES])
        # An identity's name means something only in its own source, which may have been moved.
        same_source = there.source == here.source or (
            np.isin(dataset.read_index(["hash"])["hash"].to_numpy(), content).any()
        )
        for column in COLUMNS if same_source else ("hash",):
            for role in roles:
                met |= np.isin(keys[column], fingerprints[f"{number}/{role}/{column}"])
    return met


def _keys(rows: pa.Table) -> dict[str, np.ndarray]:
    return {"hash": rows["hash"].to_numpy(), "identity": hashing.of_rows(rows.select(["identity"]))}
