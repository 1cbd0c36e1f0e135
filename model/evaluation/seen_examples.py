"""Remembering what a model was trained and tuned on, so that it is never scored on that."""

import contextlib
import posixpath
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from shardline.dataset import Dataset, find_dataset, recognition
from shardline.errors import ShardlineError
from shardline.model.serving import card as cards
from shardline.model.serving.card import SeenDataset
from shardline.splitting import groups

ROLES = ("train", "val")


def _described(dataset: Dataset, fold: int) -> SeenDataset:
    fingerprint, source = dataset.manifest.fingerprint, str(dataset.manifest.spec["data"]["source"])
    return SeenDataset(dataset=dataset.path, fingerprint=fingerprint, fold=fold, source=source)


def of_training(
    dataset: Dataset, fold: int, columns: Collection[str], parent: str | None
) -> tuple[list[SeenDataset], dict[str, np.ndarray]]:
    """All that a model will have seen, with what the model that it starts from saw."""
    datasets, fingerprints = [], {}
    if parent:
        file = cards.model_file(parent)
        datasets, fingerprints = cards.read_card(file).sightings, cards.read_fingerprints(file)
    fingerprints |= fingerprints_of(dataset, fold, len(datasets), columns)
    return [*datasets, _described(dataset, fold)], fingerprints


def fingerprints_of(
    dataset: Dataset, fold: int, number: int, columns: Collection[str]
) -> dict[str, np.ndarray]:
    """The fingerprints of a model's `number`th training. `columns` are those that it takes."""
    taken = {}
    for role in ROLES:
        rows = dataset.read_index(splits=dataset.stored_splits(role, fold))
        for kind, keys in _keys(dataset, rows, columns).items():
            taken[f"{number}/{role}/{kind}"] = groups.distinct(keys.ravel())
    if columns:
        taken[f"{number}/table"] = np.array(recognition.table_key(dataset, columns), np.uint64)
    return taken


def seen(
    datasets: Sequence[SeenDataset],
    fingerprints: dict[str, np.ndarray],
    dataset: Dataset,
    fold: int,
    rows: pa.Table,
    roles: Sequence[str],
    columns: Collection[str],
) -> np.ndarray:
    """Which of a dataset's index rows the model has met in one of `roles`.

    On the model's own version and fold, trainings on that are passed over: there, the split
    alone decides what is held out.
    """
    here, met = _described(dataset, fold), np.zeros(len(rows), bool)
    latest = datasets[-1]
    others = [
        (number, there)
        for number, there in enumerate(datasets)
        if not (_is_same_fold(here, latest) and _is_same_fold(here, there))
    ]
    if not others:
        return met
    keys = _keys(dataset, rows, columns)
    if columns:
        content = recognition.content_keys(dataset, dataset.index, columns)
    else:
        content = np.append(dataset.read_index(["hash"])["hash"].to_numpy(), keys["content"])
    table = recognition.table_key(dataset, columns) if columns else None
    for number, there in others:
        is_same_line = posixpath.dirname(there.dataset) == posixpath.dirname(here.dataset)
        known = _completed(fingerprints, number, there, columns)
        # Identities, and the hashes of table rows, mean something only in their own source, which
        # may have been moved or copied.
        same_source = (
            there.source == here.source
            or is_same_line
            or (table is not None and known.get(f"{number}/table") == np.uint64(table))
            or any(np.isin(content, known[f"{number}/{role}/content"]).any() for role in ROLES)
        )
        for kind in keys if same_source else ["content"]:
            for role in roles:
                met |= np.isin(keys[kind], known[f"{number}/{role}/{kind}"]).any(axis=1)
        if is_same_line and not columns:
            met |= _joined_to(dataset, rows, [known[f"{number}/{role}/hash"] for role in roles])
    return met


def _is_same_fold(one: SeenDataset, other: SeenDataset) -> bool:
    return (one.fingerprint, one.fold) == (other.fingerprint, other.fold)


def _joined_to(dataset: Dataset, rows: pa.Table, hashes: Sequence[np.ndarray]) -> np.ndarray:
    """The rows that share an identity with one of these images, as its edited copies do.

    After --resplit, such an identity may be held out under another name than the model knows.
    """
    every = dataset.read_index(["identity", "hash"])
    seen_ones = every.filter(np.isin(every["hash"].to_numpy(), np.concatenate(hashes)))
    return np.isin(recognition.identity_keys(rows), recognition.identity_keys(seen_ones))


def _keys(dataset: Dataset, rows: pa.Table, columns: Collection[str]) -> dict[str, np.ndarray]:
    """Each kind of fingerprint, as [N,K]."""
    return {
        "content": recognition.content_keys(dataset, rows, columns),
        "hash": rows["hash"].to_numpy()[:, None],
        "identity": recognition.identity_keys(rows)[:, None],
    }


def _completed(
    fingerprints: dict[str, np.ndarray], number: int, there: SeenDataset, columns: Collection[str]
) -> dict[str, np.ndarray]:
    """A model of 0.2.0 has no `content`. Its dataset gives that, or else `hash` stands in."""
    if f"{number}/train/content" in fingerprints:
        return fingerprints
    with contextlib.suppress(ShardlineError):
        original = find_dataset(there.dataset)
        if original and original.manifest.fingerprint == there.fingerprint:
            return fingerprints_of(original, there.fold, number, columns)
    return fingerprints | {
        f"{number}/{r}/content": fingerprints[f"{number}/{r}/hash"] for r in ROLES
    }
