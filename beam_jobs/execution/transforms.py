"""The Beam pipeline of a job, on this machine or on a cluster.

A job is one chain of steps that store their own results. That is the one shape that all runners
get right: Dask drops tagged outputs and second branches, and the local runner keeps whatever is
shuffled in the driver's memory.
"""

import concurrent.futures
import contextlib
import functools
import inspect
import pickle
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import PipelineResult
from apache_beam.transforms import environments
from apache_beam.transforms.window import GlobalWindows

from shardline.beam_jobs.execution import probe, work_units
from shardline.beam_jobs.execution.work_units import Job, Order, Sequel, Ticket
from shardline.errors import InputError

Element = tuple[str, int, int, str]


class _Pool(NamedTuple):
    executor: concurrent.futures.Executor
    errors: list[BaseException]


# A DoFn is pickled even within one process, so it finds its pool here.
_POOLS: dict[int, _Pool] = {}


class _Perform(beam.DoFn):
    """Runs each unit on the worker that gets it."""

    def __init__(self, order: Order, sequel: Sequel | None = None) -> None:
        self._order, self._sequel = order, sequel

    def process(self, element: Element) -> Iterator[Element]:
        yield from map(tuple, self._order.perform(Ticket(*element), self._sequel))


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


def submit(job: Job, order: Order, runner: str, options: dict[str, str]) -> PipelineResult:
    pipeline = _pipeline(runner, options)
    units = pipeline | "Units" >> beam.Create(map(tuple, job.tickets))
    units |= job.step.title >> beam.ParDo(_Perform(order, job.sequel))
    if job.sequel:
        units |= "Spreading units" >> beam.Reshuffle()
        units | job.sequel.step.title >> beam.ParDo(_Perform(order))
    return pipeline.run()


def submit_probe(job: Job, order: Order, runner: str, options: dict[str, str]) -> PipelineResult:
    """Submits a job of one unit to a job server, whose workers may be unable to load our code."""
    call = pickle.dumps(functools.partial(order.perform, job.tickets[0]))
    check = probe.Probe(inspect.getsource(probe), probe.versions(), call)
    pipeline = _pipeline(runner, options)
    pipeline | beam.Impulse() | job.step.title >> beam.ParDo(check).with_output_types(bytes)
    graph = pipeline.runner.get_proto_pipeline(pipeline, pipeline.options)
    # A worker that differs from this capability would refuse to load the probe.
    for environment in graph.components.environments.values():
        environment.capabilities.remove(environments.sdk_base_version_capability())
    return pipeline.runner.run_portable_pipeline(graph, pipeline.options)


def _pipeline(runner: str, options: dict[str, str]) -> beam.Pipeline:
    try:
        return beam.Pipeline(runner, pipeline_options(options))
    except ValueError as error:
        raise InputError(f"Beam refuses its options: {' '.join(str(error).split())}") from None


def pipeline_options(options: dict[str, str]) -> PipelineOptions:
    return PipelineOptions(
        [f"--{k}={value}" if value else f"--{k}" for k, value in options.items()]
    )
