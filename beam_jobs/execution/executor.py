"""Running a job's units on Beam.

Every job is one chain, `Create(tasks)` then a step that stores its own result. That is the one
shape that all runners get right: Dask drops tagged outputs and second branches, and the local
runner keeps whatever is shuffled in the driver's memory.
"""

import contextlib
import logging
import pickle
import posixpath
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import pyarrow as pa

from shardline import __version__
from shardline.beam_jobs.execution import work_units
from shardline.config import spec
from shardline.errors import CheckError, ShardlineError
from shardline.progress import Progress
from shardline.runtime import hashing, storage, workers


@contextlib.contextmanager
def _logging_left_alone() -> Iterator[None]:
    """If the root logger has no handler, Beam gives it one for good and prints its warnings."""
    logging.getLogger().addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)


class Runner:
    """Runs units in parallel and keeps their results under `work`."""

    def __init__(self, settings: spec.Runner, work: str) -> None:
        self._settings, self._work = settings, work
        self._pool: Any = None

    def __enter__(self) -> Self:
        if self._settings.name == "local":
            size = self._settings.workers or workers.cores()
            self._pool = workers.pool(size)
            for _ in range(size):
                self._pool.submit(work_units.warm_up)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)

    def run(
        self,
        title: str,
        units: Sequence[work_units.Unit],
        still_good: Callable[[pa.Table], bool] = lambda result: True,
        kept_in: str | None = None,
    ) -> list[str]:
        """The paths of the units' results, in order.

        A result is named by a hash of its unit, so one that an interrupted run left is used again
        if `still_good` accepts it. A unit must therefore hold all that its result depends on.
        Results `kept_in` a folder of their own serve later builds too, until one does not want
        them.
        """
        folder = kept_in or f"{self._work}/{title.split()[0].lower()}"
        pickled = list(map(pickle.dumps, units))
        results = [
            f"{folder}/{hashing.of_bytes(unit + __version__.encode()):016x}.arrow"
            for unit in pickled
        ]
        wanted = set(results)
        for stale in _stale(folder, wanted, still_good):
            storage.remove(stale)
        done = _present(folder)
        for unwanted in done - wanted if kept_in else ():
            storage.remove(unwanted)
        if pending := {r: unit for r, unit in zip(results, pickled, strict=True) if r not in done}:
            with _reporting(title, folder, wanted):
                self._submit(work_units.store(pending, f"{self._work}/units"), folder)
        # A runner has been seen to drop elements and still report success.
        if lost := len(wanted - _present(folder)):
            raise CheckError(
                f"{title}: the runner finished without {lost} of {len(wanted)} results. Run the "
                "same command again to do the rest."
            )
        return results

    @_logging_left_alone()
    def _submit(self, pending: list[work_units.Task], folder: str) -> None:
        from shardline.beam_jobs.execution import transforms

        if self._pool:
            transforms.run_locally(pending, self._pool)
            return
        try:
            transforms.run_remotely(pending, self._settings)
        except Exception as error:
            if failures := sorted(p for p in _present(folder) if p.endswith(work_units.ERROR)):
                raise pickle.loads(storage.read(failures[0])) from None
            if isinstance(error, ShardlineError):
                raise
            cause = str(error).strip().splitlines()[-1:] or [type(error).__name__]
            raise ConnectionError(f"The {self._settings.name} runner failed: {cause[0]}") from error


def _present(folder: str) -> set[str]:
    return {posixpath.join(folder, name) for name in storage.names(folder)}


def _stale(folder: str, wanted: set[str], still_good: Callable[[pa.Table], bool]) -> Iterator[str]:
    for path in _present(folder):
        try:
            if path.endswith(work_units.ERROR) or (
                path in wanted and not still_good(storage.read_table(path))
            ):
                yield path
        except pa.ArrowInvalid:  # A power cut can leave a result's name without its content.
            yield path


@contextlib.contextmanager
def _reporting(title: str, folder: str, wanted: set[str]) -> Iterator[None]:
    """Shows progress by watching results appear, which needs nothing from the runner."""
    progress, finished = Progress(title, len(wanted)), threading.Event()

    def watch() -> None:
        while not finished.wait(2 if storage.is_remote(folder) else 0.25):
            with contextlib.suppress(OSError):
                progress.update(min(len(wanted & _present(folder)), len(wanted) - 1))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
    progress.update(len(wanted))
