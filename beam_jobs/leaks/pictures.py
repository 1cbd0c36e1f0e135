"""The source images of an index, for comparing some of them with others."""

import functools
import pickle
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from PIL import Image

from shardline.beam_jobs.execution.executor import Executor
from shardline.beam_jobs.execution.work_units import Step
from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.indexing.index import Index
from shardline.dataset import resemblance
from shardline.dataset.resemblance import Described, Pictures, Read, Run
from shardline.imaging.depth import Levels
from shardline.runtime import storage

MOST_CALLS_IN_DRIVER = 4  # So few are quicker than starting a job.


def of(index: Index, run: Run) -> Pictures:
    def reader(numbers: np.ndarray) -> Read:
        return functools.partial(_read, index.take(numbers, references.COLUMNS), index.scale.levels)

    return Pictures(index.examples, reader, run)


def _read(table: pa.Table, levels: Levels | None, side: int) -> Iterator[Image.Image]:
    rows = table.to_pylist()
    for row, content in zip(rows, references.read_checked(rows), strict=True):
        yield references.source_image(row, content, levels, at_least=side)


def on_workers(executor: Executor, work: str) -> Run:
    """Has the images of `Pictures` decoded and described in a Beam job."""

    def run(calls: Sequence[Callable[[], Described]]) -> Iterator[Described]:
        if len(calls) <= MOST_CALLS_IN_DRIVER:
            yield from resemblance.in_this_process(calls)
            return
        step = Step("Describing images", f"{work}/describing")
        for path in executor.run(step, [functools.partial(_as_result, call) for call in calls]):
            yield pickle.loads(storage.read_table(path)["described"][0].as_py())
        storage.remove(step.folder)

    return run


def _as_result(call: Callable[[], Described]) -> pa.Table:
    return pa.table({"described": [pickle.dumps(call())]})


def in_order(index: Index, chosen: np.ndarray) -> np.ndarray:
    """The rows where `chosen` [N] is true, in an order that is not that of the files."""
    rows = np.flatnonzero(chosen)
    return rows[np.argsort(index.column("hash")[rows], kind="stable")]
