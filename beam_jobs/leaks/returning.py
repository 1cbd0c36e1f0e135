"""Recognising images that left the source and have come back re-encoded or edited."""

import contextlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardline import dataset
from shardline.beam_jobs.indexing.index import Index
from shardline.beam_jobs.leaks import pictures
from shardline.beam_jobs.versions import ledger
from shardline.dataset import Dataset, resemblance
from shardline.dataset.resemblance import STORED_COLUMNS, Pictures, Run
from shardline.errors import CheckError, SourceChangedError
from shardline.matching.kinds import WHOLE
from shardline.progress import log
from shardline.splitting.assign import TRAIN
from shardline.splitting.groups import NOWHERE, by_nearness


def pins(
    index: Index, earlier: Dataset, placed: pa.Table, known: np.ndarray, run: Run
) -> np.ndarray:
    """[N,2] the first split with a departed image that each row is a copy of, and that it overlaps.

    `placed` is the ledger, and `known` [N] the split that it gives to each row's exact content.
    Only rows that the last version lacked are compared, and only with versions that still exist.
    """
    found, hashes = np.full((index.examples, 2), NOWHERE, np.int8), index.column("hash")
    is_new = known != TRAIN
    with _unless_damaged():
        is_new &= ~np.isin(hashes, _hashes(earlier))
    rows, arrived = pictures.in_order(index, is_new), pictures.of(index, run)
    root, accounted = earlier.path.rpartition("/")[0], hashes
    for name in reversed(dataset.versions(root) if len(rows) else []):
        with _unless_damaged():
            version = dataset.open_dataset(f"{root}/{name}")
            if not resemblance.is_searched(version):
                break
            its_hashes = _hashes(version)
            gone = np.flatnonzero(~np.isin(its_hashes, accounted))
            # What only the versions before a --resplit had is not in the ledger.
            splits = ledger.look_up(placed, its_hashes[gone])
            if (splits != NOWHERE).any():
                log.info("Comparing new images with those that left after %s.", name)
                stored = resemblance.stored(version, version.read_index(STORED_COLUMNS), run)
                _note_matches(found, arrived, rows, stored, gone, splits)
                accounted = np.append(accounted, its_hashes[gone])
    return found


def _note_matches(
    found: np.ndarray,
    arrived: Pictures,
    rows: np.ndarray,
    stored: Pictures,
    gone: np.ndarray,
    splits: np.ndarray,
) -> None:
    for split in np.unique(splits[splits != NOWHERE]):
        kinds = resemblance.kinds(arrived, rows, stored, gone[splits == split], loosely=True)
        for column, matches in enumerate((np.isin(kinds, WHOLE), kinds != resemblance.NO_MATCH)):
            np.minimum.at(by_nearness(found)[:, column], rows[matches], np.uint8(split))


def _hashes(version: Dataset) -> np.ndarray:
    return version.read_index(["hash"])["hash"].to_numpy()


@contextlib.contextmanager
def _unless_damaged() -> Iterator[None]:
    """A version cannot be repaired once its images are gone, so damage must not stop a build."""
    try:
        yield
    except SourceChangedError:
        raise
    except CheckError as error:
        log.warning("New images are not compared with a damaged version: %s", error)
