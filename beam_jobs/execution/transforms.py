"""The Beam pipeline of a job, on this machine or on a cluster."""

import concurrent.futures
import contextlib
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from shardline.beam_jobs.execution import clusters, work_units
from shardline.config import spec
from shardline.errors import InputError

# A DoFn is pickled even within one process, so it finds its pool here.
_POOLS: dict[int, Any] = {}
_FUTURES: dict[int, list[concurrent.futures.Future[None]]] = {}


class _PerformInPool(beam.DoFn):
    """Hands each task to a process pool.

    FnApiRunner's own `multi_processing` mode takes four seconds to start, and divides the elements
    beforehand, so that one slow unit idles the other cores.
    """

    def __init__(self, pool: int) -> None:
        self._pool = pool

    def process(self, task: tuple[str, int, int, str]) -> None:
        future = _POOLS[self._pool].submit(work_units.perform, work_units.Task(*task))
        _FUTURES[self._pool].append(future)

    def finish_bundle(self) -> None:
        concurrent.futures.wait(_FUTURES[self._pool], return_when="FIRST_EXCEPTION")


def _perform(task: tuple[str, int, int, str]) -> None:
    work_units.perform(work_units.Task(*task))


def run_locally(job: list[work_units.Task], pool: Any) -> None:
    key = id(pool)
    _POOLS[key], _FUTURES[key] = pool, []
    try:
        # DirectRunner would try to download the Prism binary.
        with beam.Pipeline("FnApiRunner", PipelineOptions([])) as pipeline:
            elements = pipeline | beam.Create(map(tuple, job), reshuffle=False)
            elements | "Perform" >> beam.ParDo(_PerformInPool(key))
        for future in _FUTURES[key]:
            if future.done() and (error := future.exception()):
                if isinstance(error, concurrent.futures.BrokenExecutor):
                    raise ChildProcessError(
                        "A worker process was killed, perhaps for lack of memory. Run the same "
                        "command again to resume, with fewer --workers if it recurs."
                    )
                raise error
    finally:
        del _POOLS[key], _FUTURES[key]


@contextlib.contextmanager
def remote(job: list[work_units.Task], settings: spec.Runner) -> Iterator[beam.Pipeline]:
    """The job's pipeline, with all that it refers to in place while the block lasts."""
    with clusters.prepared(settings, len(job)) as (runner, arguments):
        try:
            pipeline = beam.Pipeline(runner, PipelineOptions(arguments))
        except ValueError as error:
            raise InputError(f"Beam refuses its options: {' '.join(str(error).split())}") from None
        pipeline | beam.Create(map(tuple, job)) | "Perform" >> beam.Map(_perform)
        yield pipeline


def run_remotely(job: list[work_units.Task], settings: spec.Runner) -> None:
    with remote(job, settings) as pipeline:
        result = pipeline.run()
        try:
            result.wait_until_finish()
        except BaseException:
            clusters.cancel(result)
            raise
