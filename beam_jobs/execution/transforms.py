"""The Beam pipeline of a job, on this machine or on a cluster.

A job is one chain of steps that store their own results. That is the one shape that all runners
get right: Dask drops tagged outputs and second branches, and the local runner keeps whatever is
shuffled in the driver's memory.
"""

import concurrent.futures
import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms.window import GlobalWindows

from shardline.beam_jobs.execution import clusters, work_units
from shardline.beam_jobs.execution.work_units import Sequel, Step, Ticket
from shardline.config.spec import Runner
from shardline.errors import InputError

Element = tuple[str, int, int, str]


class Job(NamedTuple):
    step: Step
    tickets: list[Ticket]
    sequel: Sequel | None = None


class _Pool(NamedTuple):
    executor: concurrent.futures.Executor
    errors: list[BaseException]


# A DoFn is pickled even within one process, so it finds its pool here.
_POOLS: dict[int, _Pool] = {}


class _Perform(beam.DoFn):
    """Runs each unit on the worker that gets it."""

    def __init__(self, sequel: Sequel | None = None) -> None:
        self._sequel = sequel

    def process(self, element: Element) -> Iterator[Element]:
        yield from map(tuple, work_units.perform(Ticket(*element), self._sequel))


class _PerformInPool(beam.DoFn):
    """Hands each unit to a process pool.

    FnApiRunner's own `multi_processing` mode takes four seconds to start, and divides the elements
    beforehand, so that one slow unit idles the other cores.
    """

    def __init__(self, pool: int, sequel: Sequel | None = None) -> None:
        self._pool, self._sequel = pool, sequel
        self._futures: list[concurrent.futures.Future[list[Ticket]]] = []

    def process(self, element: Element) -> None:
        executor, errors = _POOLS[self._pool]
        with contextlib.suppress(concurrent.futures.BrokenExecutor):  # Its futures will say so.
            if not errors:
                work = executor.submit(work_units.perform, Ticket(*element), self._sequel)
                self._futures.append(work)

    def finish_bundle(self) -> Iterator[Any]:
        errors = _POOLS[self._pool].errors
        for future in concurrent.futures.as_completed(self._futures if not errors else ()):
            if error := future.exception():
                errors.append(error)  # Raised here, it would come wrapped in Beam's own.
                return
            yield from (GlobalWindows.windowed_value(tuple(one)) for one in future.result())


def run_locally(job: Job, executor: concurrent.futures.Executor) -> None:
    pool = _POOLS[id(job)] = _Pool(executor, [])
    try:
        # DirectRunner would try to download the Prism binary.
        with beam.Pipeline("FnApiRunner", PipelineOptions([])) as pipeline:
            units = pipeline | "Units" >> beam.Create(map(tuple, job.tickets), reshuffle=False)
            units |= job.step.title >> beam.ParDo(_PerformInPool(id(job), job.sequel))
            if job.sequel:
                units | job.sequel.step.title >> beam.ParDo(_PerformInPool(id(job)))
    finally:
        del _POOLS[id(job)]
    for error in pool.errors:
        if isinstance(error, concurrent.futures.BrokenExecutor):
            raise ChildProcessError(
                "A worker process was killed, perhaps for lack of memory. Run the same command "
                "again to resume, with fewer --workers if it recurs."
            )
        raise error


@contextlib.contextmanager
def for_cluster(job: Job, settings: Runner) -> Iterator[beam.Pipeline]:
    """The job's pipeline, with all that it refers to in place while the block lasts."""
    with clusters.prepared(settings, len(job.tickets)) as (runner, arguments):
        try:
            pipeline = beam.Pipeline(runner, PipelineOptions(arguments))
        except ValueError as error:
            raise InputError(f"Beam refuses its options: {' '.join(str(error).split())}") from None
        units = pipeline | "Units" >> beam.Create(map(tuple, job.tickets))
        units |= job.step.title >> beam.ParDo(_Perform(job.sequel))
        if job.sequel:
            units |= "Spreading units" >> beam.Reshuffle()
            units | job.sequel.step.title >> beam.ParDo(_Perform())
        yield pipeline


def run_on_cluster(job: Job, settings: Runner) -> None:
    with for_cluster(job, settings) as pipeline:
        result = pipeline.run()
        try:
            result.wait_until_finish()
        except BaseException:
            clusters.cancel(result)
            raise
