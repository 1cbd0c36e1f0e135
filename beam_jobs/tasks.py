"""One unit of a job, as a worker runs it. Imports no Beam, so local workers start quickly."""

import contextlib
import pickle
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from shardline import storage
from shardline.errors import ShardlineError

Unit = Callable[[], pa.Table]
ERROR = ".error"


class Task(NamedTuple):
    unit: bytes
    """A pickled `Unit`."""
    result: str
    """Where its table goes."""


def perform(task: Task) -> None:
    """Runs a unit and stores its result atomically, so that running it twice does no harm.

    A failure is stored too, because runners bury the message in their own exceptions.
    """
    try:
        storage.write_table(task.result, pickle.loads(task.unit)(), durable=False)
    except (ShardlineError, OSError) as error:
        with contextlib.suppress(OSError):
            storage.write(task.result + ERROR, pickle.dumps(error), durable=False)
        raise


def warm_up() -> None:
    """Does a worker's imports while the driver is still busy with its own."""
    import shardline.beam_jobs.listing
    import shardline.beam_jobs.write  # noqa: F401
