"""Finding, in another dataset, edited copies of the images that a model has seen.

A model holds hashes and no pictures, so the images come from the dataset that it was trained on.
"""

import contextlib
import posixpath
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardline.dataset import Dataset, find_dataset, resemblance
from shardline.errors import ShardlineError
from shardline.model.serving.card import SeenDataset

ONLY_EXACT = "Only exact copies of the images that the model saw could be looked for"


def seen(
    datasets: Sequence[SeenDataset],
    fingerprints: dict[str, np.ndarray],
    dataset: Dataset,
    rows: pa.Table,
    roles: Sequence[str],
) -> tuple[np.ndarray, list[str]]:
    """Which index rows show a picture that the model met in `roles`, and what was not checked.

    No image is read for the versions of the model's own dataset, whose builds have kept such
    copies apart.
    """
    met, notes = np.zeros(len(rows), bool), []
    if _is_same_line(datasets[-1], dataset) or not resemblance.is_searched(dataset):
        return met, []
    these, compared = resemblance.stored(dataset, rows), np.zeros(0, np.uint64)
    for number, there in reversed(list(enumerate(datasets))):
        hashes = np.concatenate([fingerprints[f"{number}/{role}/hash"] for role in roles])
        if there.source == "dots" or not len(hashes := np.setdiff1d(hashes, compared)):
            continue
        compared, cause = np.append(compared, hashes), "is gone or no longer has them all"
        if len(hashes) > resemblance.MOST_IMAGES:
            cause = f"has over {resemblance.MOST_IMAGES:,} of them"
        elif original := _original(there):
            kept = original.index.filter(np.isin(original.index["hash"].to_numpy(), hashes))
            with contextlib.suppress(ShardlineError):  # Its shards are lost or damaged.
                those = resemblance.stored(original, kept)
                kinds = resemblance.kinds(these, np.flatnonzero(~met), those, np.arange(len(kept)))
                met[~met] = kinds != resemblance.NO_MATCH
                if np.isin(hashes, kept["hash"].to_numpy()).all():
                    continue
        notes.append(
            f"{ONLY_EXACT}, as {there.dataset} {cause}. Edited copies may flatter these figures."
        )
    return met, notes


def _is_same_line(there: SeenDataset, dataset: Dataset) -> bool:
    return there.fingerprint == dataset.manifest.fingerprint or (
        posixpath.dirname(there.dataset) == posixpath.dirname(dataset.path)
    )


def _original(there: SeenDataset) -> Dataset | None:
    """The version that was trained on or, if that has been pruned, the newest beside it."""
    with contextlib.suppress(ShardlineError):
        found = find_dataset(there.dataset) or find_dataset(posixpath.dirname(there.dataset))
        return found if found and found.manifest.images else None
    return None
