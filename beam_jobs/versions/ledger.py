"""The ledger: the split of every identity and example that a dataset has ever placed, by hash."""

import numpy as np
import pyarrow as pa

from shardline.beam_jobs.indexing.index import Index
from shardline.dataset import Dataset, manifest
from shardline.runtime import hashing
from shardline.splitting import groups
from shardline.splitting.groups import NOWHERE
from shardline.text import fold

SCHEMA = pa.schema({"key": pa.uint64(), "split": pa.int8()})


def read(version: Dataset | None) -> pa.Table:
    if not version:
        return SCHEMA.empty_table()
    ledger = version.read_parquet(manifest.LEDGER)
    if version.manifest.generated or not version.manifest.identified:
        return ledger
    # Version 0.2.0 kept the case of some identities. Where P07 and p07 differ, train comes first.
    names = version.read_index(["identity"])["identity"].unique().to_pylist()
    keys = np.append(hashing.of_texts(map(fold, names)), ledger["key"].to_numpy())
    splits = np.append(_look_up(ledger, hashing.of_texts(names)), ledger["split"].to_numpy())
    order = np.argsort(splits.view(np.uint8), kind="stable")
    return _first_of_each(keys[order], splits[order])


def pins(ledger: pa.Table, index: Index) -> np.ndarray:
    """[N,2] where earlier versions put each row's identity, and its content, or NOWHERE."""
    found = np.full((index.examples, 2), NOWHERE, np.int8)
    if len(ledger):
        found[:, 0] = _look_up(ledger, index.column("identity_key"))
        for name in _content_keys(index):
            unknown = found[:, 1] == NOWHERE
            found[unknown, 1] = _look_up(ledger, index.column(name)[unknown])
        # Where the identity is only a file's name, the content counts: files get renumbered.
        found[~index.column("identified") & (found[:, 1] != NOWHERE), 0] = NOWHERE
    return found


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


def _look_up(ledger: pa.Table, keys: np.ndarray) -> np.ndarray:
    splits = np.append(ledger["split"].to_numpy(), np.int8(NOWHERE))
    return splits[groups.look_up(ledger["key"].to_numpy(), keys)]


def _first_of_each(keys: np.ndarray, splits: np.ndarray) -> pa.Table:
    distinct, first = np.unique(keys, return_index=True)
    return pa.table([distinct, splits[first]], SCHEMA)
