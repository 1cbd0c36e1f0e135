"""Refusing a mix in which one dataset trains on what another holds out."""

import itertools
from collections.abc import Sequence

import numpy as np

from shardline import __version__
from shardline.dataset import Dataset, recognition, resemblance
from shardline.dataset.manifest import Manifest
from shardline.errors import InputError, plural
from shardline.loader.cache import cache_folder
from shardline.progress import log
from shardline.runtime import hashing, storage

_REMEDY = "so a mix would leak. Build both with the same split, or as one dataset."


def check(datasets: Sequence[Dataset], fold: int) -> None:
    content, identities, trained = [], [], []
    for dataset in datasets:
        rows = dataset.read_index()
        content.append(recognition.content_keys(dataset, rows, dataset.manifest.columns))
        identities.append(recognition.identity_keys(rows))
        trained.append(np.isin(rows["split"].to_numpy(), dataset.stored_splits("train", fold)))
    for a, b in itertools.permutations(range(len(datasets)), 2):
        shared = np.isin(content[a], content[b][~trained[b]]).any(axis=1)
        if _share_identities(datasets[a].manifest, datasets[b].manifest):
            shared |= np.isin(identities[a], identities[b][~trained[b]])
        if count := int((shared & trained[a]).sum()):
            raise InputError(
                f"{datasets[b].path} holds out {plural(count, 'training example')} of "
                f"{datasets[a].path}, {_REMEDY}"
            )
    if any(map(resemblance.is_searched, datasets)):
        _check_pictures(datasets, trained, fold)


def _check_pictures(datasets: Sequence[Dataset], trained: Sequence[np.ndarray], fold: int) -> None:
    """This reads every image, so a mix that has passed is remembered in the cache."""
    if sum(map(len, datasets)) > resemblance.MOST_IMAGES:
        log.warning(
            "A mix of over %s images is checked for exact copies only.",
            f"{resemblance.MOST_IMAGES:,}",
        )
        return
    key = hashing.of_text(__version__, fold, *sorted(d.manifest.fingerprint for d in datasets))
    if storage.stat(passed := f"{cache_folder.folder()}/{key:016x}.mix"):
        return
    pictures = [resemblance.stored(dataset, dataset.read_index()) for dataset in datasets]
    for a, b in itertools.permutations(range(len(datasets)), 2):
        if datasets[a].manifest.generated or not resemblance.is_searched(datasets[b]):
            continue
        held_out, known = np.flatnonzero(~trained[b]), np.flatnonzero(trained[a])
        kinds = resemblance.kinds(pictures[b], held_out, pictures[a], known)
        if len(leaked := held_out[kinds != resemblance.NO_MATCH]):
            raise InputError(
                f"{datasets[b].path} holds out {plural(len(leaked), 'image')}, such as "
                f"{datasets[b].read_index(['name'])['name'][leaked[0]]}, that {datasets[a].path} "
                f"trains on as an edited copy or an overlapping view, {_REMEDY}"
            )
    storage.write(passed, b"")


def _share_identities(one: Manifest, other: Manifest) -> bool:
    """Whether an identity means the same in both: they have one source, and it tells identities."""
    return one.spec["data"]["source"] == other.spec["data"]["source"] and all(
        (m.identified or not m.images) and not m.generated for m in (one, other)
    )
