"""The Beam job that writes a version's shards, with one element for each."""

import functools
from typing import NamedTuple

import numpy as np

from shardline.beam_jobs.execution.executor import Executor
from shardline.beam_jobs.execution.work_units import Step
from shardline.beam_jobs.versions.history import History
from shardline.beam_jobs.versions.workspace import Workspace
from shardline.beam_jobs.writing import plan, write
from shardline.beam_jobs.writing.draft import Draft
from shardline.dataset import previews
from shardline.dataset.manifest import Shard
from shardline.errors import CheckError
from shardline.runtime import storage


class Written(NamedTuple):
    shard: Shard
    split: str
    rows_file: str
    lengths: np.ndarray
    """Of its records, with their frames."""


def write_shards(
    draft: Draft, history: History, space: Workspace, executor: Executor
) -> list[Written]:
    """Writes the shards, or shares them with the earlier version, and counts their records."""
    space.mark_unfinished(draft.name)
    plans = plan.plan_shards(draft, history.earlier, history.damaged)
    files = plan.store_plans(draft, plans, f"{space.scratch}/plans/{draft.name}")
    writer = write.Writer(
        draft.index.task.name,
        draft.index.classes,
        draft.index.listing.render,
        draft.index.scale.levels,
        previews.folder_of(space.root),
    )
    new = {file: planned for planned, file in zip(plans, files, strict=True) if not planned.reused}
    units = [
        functools.partial(writer.write_shard, sent, f"{draft.folder}/{planned.name}")
        for sent, planned in zip(space.sent(list(new)), new.values(), strict=True)
    ]
    step = Step("Writing shards", f"{space.work}/writing")
    receipts = map(storage.read_table, executor.run(step, units, write.is_delivered))
    written = []
    for planned, file in zip(plans, files, strict=True):
        path = f"{draft.folder}/{planned.name}"
        if history.earlier and planned.reused and planned.lengths is not None:
            storage.share(history.earlier.file(planned.reused), path)
            lengths, checksum = planned.lengths, planned.reused.checksum
        else:
            lengths, checksum = write.read_receipt(next(receipts))
        stored = storage.stat(path)
        if len(lengths) != len(planned.rows) or not stored or stored.size != lengths.sum():
            raise CheckError(f"{path} is not as planned. Run the same command again.")
        shard = Shard(
            name=planned.name, examples=len(lengths), bytes=stored.size, checksum=checksum
        )
        written.append(Written(shard, planned.split, file, lengths))
    # Whatever else is there, a killed writer or another plan left behind.
    for name in set(storage.names(draft.folder)) - {planned.name for planned in plans}:
        storage.remove(f"{draft.folder}/{name}")
    return written
