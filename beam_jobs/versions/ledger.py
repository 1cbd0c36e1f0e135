"""The ledger: the split of every identity and example that a dataset has ever placed, by hash."""

import contextlib
import csv
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.beam_jobs.indexing.index import Index
from shardline.dataset import Dataset, manifest
from shardline.fileformats import rejects
from shardline.runtime import hashing
from shardline.splitting import groups
from shardline.splitting.groups import NOWHERE, by_nearness
from shardline.text import fold

SCHEMA = pa.schema({"key": pa.uint64(), "split": pa.int8()})
IDENTITY, CONTENT, OVERLAP = range(3)


class Past(NamedTuple):
    """What earlier versions say of the rows of an index."""

    pins: np.ndarray
    """[N,3] the split of each row's IDENTITY, of its CONTENT, and of a departed image that it
    OVERLAPs; or NOWHERE."""
    left_out: np.ndarray
    """[N] whether the last version left the row out for joining two splits."""

    @property
    def is_old(self) -> np.ndarray:
        return self.pins[:, CONTENT] != NOWHERE

    @classmethod
    def none(cls, index: Index) -> "Past":
        return cls(np.full((index.examples, 3), NOWHERE, np.int8), np.zeros(index.examples, bool))


def read(version: Dataset | None) -> pa.Table:
    if not version:
        return SCHEMA.empty_table()
    ledger = version.read_parquet(manifest.LEDGER)
    if version.manifest.generated or not version.manifest.identified:
        return ledger
    # Version 0.2.0 kept the case of some identities. Where P07 and p07 differ, train comes first.
    names = version.read_index(["identity"])["identity"].unique().to_pylist()
    keys = np.append(hashing.of_texts(map(fold, names)), ledger["key"].to_numpy())
    splits = np.append(look_up(ledger, hashing.of_texts(names)), ledger["split"].to_numpy())
    order = np.argsort(by_nearness(splits), kind="stable")
    return _first_of_each(keys[order], splits[order])


def by_content(ledger: pa.Table, index: Index) -> np.ndarray:
    """[N] where earlier versions put each row's very image or values, or NOWHERE."""
    found = np.full(index.examples, NOWHERE, np.int8)
    for name in _content_keys(index) if len(ledger) else ():
        unknown = found == NOWHERE
        found[unknown] = look_up(ledger, index.column(name)[unknown])
    return found


def past(
    earlier: Dataset | None, ledger: pa.Table, index: Index, returned: np.ndarray | None
) -> Past:
    """`ledger` is that of `earlier`, and `returned` is what `returning.pins` gives."""
    pins, left_out = Past.none(index)
    if not earlier:
        return Past(pins, left_out)
    pins[:, IDENTITY] = look_up(ledger, index.column("identity_key"))
    pins[:, CONTENT] = content = by_content(ledger, index)
    if returned is not None:
        pins[:, CONTENT] = np.where(content == NOWHERE, returned[:, 0], content)
        is_earlier = by_nearness(returned[:, 1]) < by_nearness(pins[:, CONTENT])
        pins[is_earlier, OVERLAP] = returned[is_earlier, 1]
    # Where the identity is only a file's name, the content counts: files get renumbered.
    pins[~index.column("identified") & (pins[:, CONTENT] != NOWHERE), IDENTITY] = NOWHERE
    names = []
    # Without a readable list they are left out afresh.
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError, csv.Error):
        names = [one.file for one in earlier.findings() if one.fault == rejects.JOINS_SPLITS]
    if names:
        for span, rows in index.tables():
            left_out[span] = pc.is_in(rows["name"], pa.array(names)).to_numpy()
    return Past(pins, left_out)


def extended(ledger: pa.Table, index: Index, split: np.ndarray) -> pa.Table:
    """The ledger with the identities and examples of a new version, which `split` [N] places."""
    placed, columns = split != NOWHERE, ["identity_key", *_content_keys(index)]
    keys = [*(index.column(name)[placed] for name in columns), ledger["key"].to_numpy()]
    splits = [*[split[placed]] * len(columns), ledger["split"].to_numpy()]
    return _first_of_each(np.concatenate(keys), np.concatenate(splits))


def _content_keys(index: Index) -> list[str]:
    """The columns by which an example is known, the surest first."""
    if not index.features:
        return [] if index.listing.render else ["hash"]
    has_ids = not any(rows["row_id"].null_count for _, rows in index.tables())
    return ["hash", "checksum", *(["row_id"] if has_ids and not index.is_identified() else [])]


def look_up(ledger: pa.Table, keys: np.ndarray) -> np.ndarray:
    splits = np.append(ledger["split"].to_numpy(), np.int8(NOWHERE))
    return splits[groups.look_up(ledger["key"].to_numpy(), keys)]


def _first_of_each(keys: np.ndarray, splits: np.ndarray) -> pa.Table:
    distinct, first = np.unique(keys, return_index=True)
    return pa.table([distinct, splits[first]], SCHEMA)
