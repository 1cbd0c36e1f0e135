"""Recognising images that left the source and have come back re-encoded or edited."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardline import dataset
from shardline.beam_jobs.indexing.index import Index
from shardline.beam_jobs.leaks import pictures
from shardline.beam_jobs.versions import ledger
from shardline.dataset import Dataset, resemblance
from shardline.matching.kinds import WHOLE
from shardline.progress import log
from shardline.splitting.assign import TRAIN
from shardline.splitting.groups import NOWHERE


def pins(index: Index, earlier: Dataset, placed: pa.Table, known: np.ndarray) -> np.ndarray:
    """[N,2] the first split with a departed image that each row is a copy of, and that it overlaps.

    `placed` is the ledger, and `known` [N] the split that it gives to each row's exact content.
    Only rows that the last version lacked are compared, and only with versions that still exist.
    """
    found, hashes = np.full((index.examples, 2), NOWHERE, np.int8), index.column("hash")
    is_new = ~np.isin(hashes, earlier.read_index(["hash"])["hash"].to_numpy()) & (known != TRAIN)
    if not len(rows := pictures.in_order(index, is_new)):
        return found
    arrived = pictures.of(index)
    for version, gone in _departed(earlier, hashes, placed):
        log.info(
            "Comparing new images with %s that left after %s.", len(gone), version.manifest.version
        )
        stored, splits = (
            resemblance.stored(version, gone),
            ledger.look_up(placed, gone["hash"].to_numpy()),
        )
        for split in np.unique(splits):
            kinds = resemblance.kinds(
                arrived, rows, stored, np.flatnonzero(splits == split), loosely=True
            )
            for column, matches in enumerate(
                (np.isin(kinds, WHOLE), kinds != resemblance.NO_MATCH)
            ):
                # Unsigned, NOWHERE is the largest, so the split nearest to train wins.
                np.minimum.at(found.view(np.uint8)[:, column], rows[matches], np.uint8(split))
    return found


def _departed(
    newest: Dataset, present: np.ndarray, placed: pa.Table
) -> Iterator[tuple[Dataset, pa.Table]]:
    """The index rows of the images that are gone, from the last version that had each."""
    root = newest.path.rpartition("/")[0]
    for name in reversed(dataset.versions(root)):
        version = dataset.open_dataset(f"{root}/{name}")
        if version.manifest.generated or not version.manifest.images:
            return
        hashes = version.read_index(["hash"])["hash"].to_numpy()
        # What only the versions before a --resplit had is not in the ledger.
        is_gone = ~np.isin(hashes, present)
        is_gone[is_gone] = ledger.look_up(placed, hashes[is_gone]) != NOWHERE
        if is_gone.any():
            present = np.append(present, hashes[is_gone])
            yield version, version.read_index().filter(is_gone)
