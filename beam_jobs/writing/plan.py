"""Planning: which rows go to which shard, in what order, and which shards already exist."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.beam_jobs.indexing import validation
from shardline.beam_jobs.writing.draft import Draft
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
    split: str
    rows: np.ndarray
    """Rows of the index, in the order of their records."""
    name: str = ""
    reused: Shard | None = None
    """The earlier version's shard that holds exactly these records."""
    lengths: np.ndarray | None = None
    """The framed lengths of a reused shard's records."""


def plan_shards(draft: Draft, earlier: Dataset | None, damaged: set[str]) -> list[ShardPlan]:
    """The shards of the new version. Those of `earlier` are kept if untouched and not `damaged`."""
    draw = hashing.mix(draft.index.column("id"), hashing.of_text("order", draft.spec.split.seed))
    sizes, plans = draft.index.column("bytes"), []
    for number, split in enumerate(draft.placement.names):
        if not len(rows := np.flatnonzero(draft.placement.split == number).astype(np.int32)):
            continue
        kept = list(_reusable(earlier, damaged, split, rows, draft.signatures)) if earlier else []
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
        every = [*kept, *(ShardPlan(split, piece) for piece in pieces)]
        for i, plan in enumerate(every):
            plans.append(replace(plan, name=f"{split}-{i:05d}-of-{len(every):05d}.tfrecord"))
    return plans


def _reusable(
    earlier: Dataset, damaged: set[str], split: str, rows: np.ndarray, signatures: np.ndarray
) -> Iterator[ShardPlan]:
    """The earlier shards of a split whose every record is wanted again."""
    if split not in earlier.manifest.splits or INDEX in damaged:
        return
    old = earlier.read_index(["signature", "length"], [split])
    places = groups.look_up(signatures[rows], old["signature"].to_numpy())
    lengths, start = old["length"].to_numpy(), 0
    for shard in earlier.shards([split]):
        span = slice(start, start := start + shard.examples)
        if (places[span] != NOWHERE).all() and shard.name not in damaged:
            yield ShardPlan(split, rows[places[span]], reused=shard, lengths=lengths[span])


def store_plans(draft: Draft, plans: list[ShardPlan], folder: str) -> list[str]:
    """Writes each shard's rows to a file of its own, holding few rows in memory at a time.

    The rows are first dealt into buckets of neighbouring shards, and each bucket is then sorted.
    """
    ends = np.cumsum([len(plan.rows) for plan in plans])
    slot = np.full(draft.index.examples, NOWHERE, np.int32)
    slot[np.concatenate([plan.rows for plan in plans])] = np.arange(ends[-1], dtype=np.int32)
    bucket_of_plan = groups.number((ends - 1) // _ROWS_IN_MEMORY)[1]

    buckets: list[list[pa.Table | str]] = [[] for _ in range(bucket_of_plan[-1] + 1)]
    for span, rows in _final_rows(draft):
        rows = rows.append_column("slot", [slot[span]])
        bucket = bucket_of_plan[np.searchsorted(ends, slot[span], side="right")]
        for number, pieces in enumerate(buckets):
            piece = rows.filter((bucket == number) & (slot[span] != NOWHERE))
            if len(buckets) > 1:
                storage.write_table(path := f"{folder}/{number}-{span.start}", piece, durable=False)
                piece = path
            pieces.append(piece)

    paths = [f"{folder}/{plan.name}.arrow" for plan in plans]
    for number, pieces in enumerate(buckets):
        tables = (storage.read_table(p) if isinstance(p, str) else p for p in pieces)
        table, start = pa.concat_tables(tables).sort_by("slot").drop_columns("slot"), 0
        for i in np.flatnonzero(bucket_of_plan == number):
            storage.write_table(paths[i], table.slice(start, len(plans[i].rows)), durable=False)
            start += len(plans[i].rows)
    return paths


def _final_rows(draft: Draft) -> Iterator[tuple[slice, pa.Table]]:
    """The parts of the index, in which identities that copies have joined share one name."""
    index, placement = draft.index, draft.placement
    own, final = index.column("identity_key"), placement.keys[placement.group]
    leaders = np.flatnonzero(np.isin(own, final[own != final]))
    leaders = leaders[np.unique(own[leaders], return_index=True)[1]]
    joined = index.take(leaders, ["identity_key", "identity"])
    unneeded = validation.FOR_SPLITTING.names
    unneeded += [] if index.features else validation.FOR_SPLITTING_IMAGES.names
    for span, rows in index.tables():
        names = joined["identity"].take(pc.index_in(final[span], joined["identity_key"]))
        names = pc.coalesce(names, rows["identity"])
        rows = rows.drop_columns(unneeded).append_column("identity", names)
        yield span, rows.append_column("signature", [draft.signatures[span]])
