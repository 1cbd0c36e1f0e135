"""Running units of work as Beam jobs, and resuming them."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import pyarrow as pa

from shardline.beam_jobs.execution import results, work_units
from shardline.beam_jobs.execution.cluster_jobs import Cluster
from shardline.beam_jobs.execution.work_units import Job, Sequel, Step, Unit
from shardline.config.spec import Runner
from shardline.errors import CheckError
from shardline.runtime import storage, workers


@contextlib.contextmanager
def _logging_left_alone() -> Iterator[None]:
    """If the root logger has no handler, Beam gives it one for good and prints its warnings."""
    logging.getLogger().addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)


class Executor:
    """Runs units in parallel. `work` is a folder that the workers can reach.

    A result is named by a hash of its unit, so one that an earlier job left is used again. A unit
    must therefore hold all that its result depends on.
    """

    def __init__(self, settings: Runner, work: str) -> None:
        self._settings, self._work = settings, work
        self._pool: Any = None
        self._cluster = Cluster(settings, work)

    def __enter__(self) -> Self:
        self._cluster.stop_earlier_jobs()
        if self._settings.name == "local":
            size = self._settings.workers or workers.cores()
            self._pool = workers.pool(size)
            for _ in range(size):
                self._pool.submit(work_units.warm_up)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
        self._cluster.close()

    def run(
        self,
        step: Step,
        units: Sequence[Unit],
        still_good: Callable[[pa.Table], bool] = lambda result: True,
    ) -> list[str]:
        """The paths of the units' results, in order. `still_good` judges those already there."""
        wanted = work_units.by_result(step, units)
        results.discard_stale(step, still_good)
        done = results.present(step.folder)
        if pending := {path: unit for path, unit in wanted if path not in done}:
            self._submit(step, pending, None, [(step, lambda: list(dict(wanted)))])
        return _counted(step, [path for path, _ in wanted])

    def run_with_sequel(
        self, step: Step, units: Sequence[Unit], sequel: Sequel
    ) -> tuple[list[str], list[str]]:
        """The results of two steps that run as one job."""
        wanted = work_units.by_result(step, units)
        paths, distinct = [path for path, _ in wanted], dict(wanted)
        results.discard_stale(step)
        results.discard_stale(sequel.step)
        storage.remove(sequel.plans)

        @functools.cache
        def read_plans() -> list[str]:
            plans = (storage.read(path).decode() for path in sorted(results.present(sequel.plans)))
            return list(dict.fromkeys(path for plan in plans for path in plan.splitlines()))

        def planned() -> list[str] | None:
            stored = (path for path in results.present(sequel.plans) if path.endswith(".arrow"))
            return read_plans() if sum(1 for _ in stored) == len(distinct) else None

        if wanted:
            expected = [(step, lambda: list(distinct)), (sequel.step, planned)]
            self._submit(step, distinct, sequel, expected)
        plans = [path.replace(step.folder, sequel.plans, 1) for path in _counted(step, paths)]
        _counted(step._replace(folder=sequel.plans), plans)
        return paths, _counted(sequel.step, read_plans())

    @_logging_left_alone()
    def _submit(
        self,
        step: Step,
        units: dict[str, bytes],
        sequel: Sequel | None,
        expected: Sequence[results.Expected],
    ) -> None:
        if not self._pool:
            self._cluster.connect()
        with results.reporting(expected):
            from shardline.beam_jobs.execution import transforms

            job = Job(step, work_units.tickets_for(units, f"{self._work}/units"), sequel)
            if self._pool:
                transforms.run_locally(job, self._pool)
            else:
                self._cluster.run(job)


def _counted(step: Step, paths: list[str]) -> list[str]:
    # A runner has been seen to drop elements and still report success.
    if lost := len(set(paths) - results.present(step.folder)):
        raise CheckError(
            f"{step.title}: the runner finished without {lost} of {len(paths)} results. Run the "
            "same command again to do the rest."
        )
    return paths
