"""One unit of a job, as a worker runs it. Imports no Beam, so local workers start quickly."""

import contextlib
import pickle
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from shardline.errors import ShardlineError
from shardline.runtime import hashing, storage

Unit = Callable[[], pa.Table]
ERROR = ".error"


class Task(NamedTuple):
    units: str
    """The file in which a pickled `Unit` takes `length` bytes from `start`.

    Beam takes seconds to encode megabytes of elements, and Dataflow limits a job's size.
    """
    start: int
    length: int
    result: str
    """Where its table goes."""


def store(units: dict[str, bytes], folder: str) -> list[Task]:
    """Puts pickled units, given by where their results go, into one file in `folder`."""
    path, job, start = f"{folder}/{hashing.of_text(*units):016x}", [], 0
    with storage.create(path, durable=False) as stream:
        for result, unit in units.items():
            job.append(Task(path, start, len(unit), result))
            start += stream.write(unit)
    return job


def perform(task: Task) -> None:
    """Runs a unit and stores its result atomically, so that running it twice does no harm.

    A failure is stored too, because runners bury the message in their own exceptions.
    """
    try:
        unit = pickle.loads(storage.read(task.units, task.start, task.length))
        storage.write_table(task.result, unit(), durable=False)
    except (ShardlineError, OSError) as error:
        with contextlib.suppress(OSError):
            storage.write(task.result + ERROR, pickle.dumps(error), durable=False)
        raise


def warm_up() -> None:
    """Does a worker's imports while the driver is still busy with its own."""
    import shardline.beam_jobs.indexing.listing
    import shardline.beam_jobs.writing.write  # noqa: F401
