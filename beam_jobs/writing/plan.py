"""Planning: which rows go to which shard, in what order, and which shards already exist."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.beam_jobs.indexing.index import Index
from shardline.beam_jobs.writing.assign_splits import Placement
from shardline.dataset import Dataset
from shardline.dataset.manifest import INDEX, Shard
from shardline.runtime import hashing, storage
from shardline.splitting import groups
from shardline.splitting.groups import NOWHERE

SHARD_BYTES = 64 << 20
SHARD_EXAMPLES = 100_000
# Small splits still get this many shards for parallel readers, if each can have a few examples.
MIN_SHARDS, MIN_EXAMPLES = 8, 16
# Additions leave small shards. Past this many in a split, they are merged.
MAX_SMALL_SHARDS = 4
_ROWS_IN_MEMORY = 400_000


@dataclass(frozen=True)
class ShardPlan:
    name: str
    split: str
    rows: np.ndarray
    """Rows of the index, in the order of their records."""
    reused: Shard | None = None
    """The earlier version's shard that holds exactly these records."""
    lengths: np.ndarray | None = None
    """The framed lengths of a reused shard's records."""


def signatures(index: Index, placement: Placement) -> np.ndarray:
    """[N] a hash of all that decides each row's record."""
    return hashing.mix(index.column("signature"), placement.keys[placement.group])


def plan_shards(
    index: Index,
    placement: Placement,
    signed: np.ndarray,
    earlier: Dataset | None,
    damaged: set[str],
    seed: int,
) -> list[ShardPlan]:
    """The shards of the new version. Those of `earlier` are kept if untouched and not `damaged`."""
    draw = hashing.mix(index.column("id"), hashing.of_text("order", seed))
    sizes, plans = index.column("bytes"), []
    for number, split in enumerate(placement.names):
        if not len(rows := np.flatnonzero(placement.split == number).astype(np.int32)):
            continue
        kept = list(_reusable(earlier, damaged, split, rows, signed)) if earlier else []
        full = min(SHARD_BYTES / sizes[rows].mean(), SHARD_EXAMPLES, len(rows) / MIN_SHARDS)
        large = [plan for plan in kept if len(plan.rows) >= full / 4]
        if len(kept) - len(large) > MAX_SMALL_SHARDS and sum(len(p.rows) for p in kept) < len(rows):
            kept = large
        if kept:
            rows = np.setdiff1d(rows, np.concatenate([p.rows for p in kept]), assume_unique=True)
        rows = rows[np.argsort(draw[rows], kind="stable")]
        count = max(
            math.ceil(sizes[rows].sum(dtype=np.int64) / SHARD_BYTES),
            math.ceil(len(rows) / SHARD_EXAMPLES),
            min(MIN_SHARDS - len(kept), len(rows) // MIN_EXAMPLES),
        )
        pieces = np.array_split(rows, min(count, len(rows))) if len(rows) else []
        every = [*kept, *(ShardPlan("", split, piece) for piece in pieces)]
        for i, plan in enumerate(every):
            name = f"{split}-{i:05d}-of-{len(every):05d}.tfrecord"
            plans.append(ShardPlan(name, split, plan.rows, plan.reused, plan.lengths))
    return plans


def _reusable(
    earlier: Dataset, damaged: set[str], split: str, rows: np.ndarray, signed: np.ndarray
) -> Iterator[ShardPlan]:
    """The earlier shards of a split whose every record is wanted again."""
    if split not in earlier.manifest.splits or INDEX in damaged:
        return
    old = earlier.read_index(["signature", "length"], [split])
    places = groups.look_up(signed[rows], old["signature"].to_numpy())
    lengths, start = old["length"].to_numpy(), 0
    for shard in earlier.shards([split]):
        span = slice(start, start := start + shard.examples)
        if (places[span] != NOWHERE).all() and shard.name not in damaged:
            yield ShardPlan("", split, rows[places[span]], shard, lengths[span])


def store_plans(
    index: Index, placement: Placement, signed: np.ndarray, plans: list[ShardPlan], folder: str
) -> list[str]:
    """Writes each shard's rows to a file of its own, holding few rows in memory at a time."""
    ends = np.cumsum([len(plan.rows) for plan in plans])
    slot = np.full(index.examples, NOWHERE, np.int32)
    slot[np.concatenate([plan.rows for plan in plans])] = np.arange(ends[-1], dtype=np.int32)
    bucket_of_plan = groups.number((ends - 1) // _ROWS_IN_MEMORY)[1]
    joined = _joined_names(index, placement)

    pieces: list[list[pa.Table | str]] = [[] for _ in range(bucket_of_plan[-1] + 1)]
    for span, table in index.tables():
        names = pc.coalesce(
            joined["identity"].take(
                pc.index_in(placement.keys[placement.group[span]], joined["identity_key"])
            ),
            table["identity"],
        )
        unneeded = [
            "identity",
            "signature",
            "identity_key",
            "identified",
            "source_split",
            *["time"] * (index.task != "table"),
            "thumb",
        ]
        table = table.drop_columns([name for name in unneeded if name in table.column_names])
        for name, column in {
            "identity": names,
            "signature": signed[span],
            "slot": slot[span],
        }.items():
            table = table.append_column(
                name, pa.chunked_array(column if name == "identity" else [column])
            )
        bucket = bucket_of_plan[np.searchsorted(ends, slot[span], side="right")]
        for number, collected in enumerate(pieces):
            piece = table.filter((bucket == number) & (slot[span] != NOWHERE))
            if len(pieces) > 1:
                storage.write_table(path := f"{folder}/{number}-{span.start}", piece, durable=False)
                piece = path
            collected.append(piece)

    paths = [f"{folder}/{plan.name}.arrow" for plan in plans]
    for number, collected in enumerate(pieces):
        tables = (storage.read_table(p) if isinstance(p, str) else p for p in collected)
        table, start = pa.concat_tables(tables).sort_by("slot").drop_columns("slot"), 0
        for i in np.flatnonzero(bucket_of_plan == number):
            storage.write_table(paths[i], table.slice(start, len(plans[i].rows)), durable=False)
            start += len(plans[i].rows)
    return paths


def _joined_names(index: Index, placement: Placement) -> pa.Table:
    """For identities that copies joined, the name that stands for them all, by its key."""
    own = index.column("identity_key")
    final = placement.keys[placement.group]
    rows = np.flatnonzero(np.isin(own, final[own != final]))
    rows = rows[np.unique(own[rows], return_index=True)[1]]
    return index.take(rows, ["identity_key", "identity"])
