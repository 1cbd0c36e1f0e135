"""Units of work, as a worker runs them. Imports no Beam, so local workers start quickly."""

import contextlib
import pickle
import posixpath
from collections.abc import Callable, Iterable
from typing import NamedTuple

import pyarrow as pa

from shardline import __version__
from shardline.errors import CheckError, ShardlineError
from shardline.runtime import hashing, storage
from shardline.runtime.storage import clients

Unit = Callable[[], pa.Table]
ERROR = ".error"


class Step(NamedTuple):
    """One transform of a Beam job."""

    title: str
    """Its name in progress reports and in the runner's UI."""
    folder: str
    """Where its results go."""


class Sequel(NamedTuple):
    """A further step of the same job, whose units follow from each result of the first."""

    step: Step
    plan: Callable[[pa.Table], Iterable[Unit]]

    @property
    def plans(self) -> str:
        """The folder that has, for each result of the first step, the results that follow it."""
        return f"{self.step.folder}-plans"


class Ticket(NamedTuple):
    """A Beam element: where a pickled unit lies, and where its result goes.

    Beam takes seconds to encode megabytes of elements, and Dataflow limits a job's size.
    """

    file: str
    start: int
    length: int
    result: str


class Job(NamedTuple):
    step: Step
    tickets: list[Ticket]
    sequel: Sequel | None = None

    @property
    def steps(self) -> list[Step]:
        return [self.step, self.sequel.step] if self.sequel else [self.step]


class Order(NamedTuple):
    """What a cluster's worker must know before it can take a ticket."""

    servers: clients.Servers
    permit: str
    """A file that exists for as long as the driver wants the job. Removing it stops the job on any
    runner. Flink's job server answers a request to cancel, but leaves the job running."""

    def perform(self, ticket: Ticket, sequel: Sequel | None = None) -> list[Ticket]:
        clients.inherit(self.servers)
        if not storage.stat(self.permit):
            raise CheckError(
                f"{self.permit} is not there. Either the job was cancelled, or the workers see "
                "another disk or store than the process that started it."
            )
        return perform(ticket, sequel)


def by_result(step: Step, units: Iterable[Unit]) -> list[tuple[str, bytes]]:
    """Each unit pickled, with the path of its result, which is a hash of the unit."""
    release = __version__.encode()
    pickled = map(pickle.dumps, units)
    return [(f"{step.folder}/{hashing.of_bytes(p + release):016x}.arrow", p) for p in pickled]


def tickets_for(units: dict[str, bytes], folder: str) -> list[Ticket]:
    """Puts pickled units, given by the paths of their results, into one file in `folder`."""
    path, tickets, start = f"{folder}/{hashing.of_text(*units):016x}", [], 0
    with storage.create(path, durable=False) as stream:
        for result, unit in units.items():
            tickets.append(Ticket(path, start, len(unit), result))
            start += stream.write(unit)
    return tickets


def perform(ticket: Ticket, sequel: Sequel | None = None) -> list[Ticket]:
    """Runs a unit and stores its result atomically, so that running it twice does no harm.

    Returns the tickets that follow from it. A failure is stored too, because runners bury the
    message in their own exceptions.
    """
    try:
        if not storage.stat(ticket.result):
            unit = pickle.loads(storage.read(ticket.file, ticket.start, ticket.length))
            storage.write_table(ticket.result, unit(), durable=False)
        return _follow(ticket.result, sequel) if sequel else []
    except (ShardlineError, OSError) as error:
        with contextlib.suppress(OSError):
            storage.write(ticket.result + ERROR, pickle.dumps(error), durable=False)
        raise


def _follow(result: str, sequel: Sequel) -> list[Ticket]:
    units = dict(by_result(sequel.step, sequel.plan(storage.read_table(result))))
    pending = {path: unit for path, unit in units.items() if not storage.stat(path)}
    tickets = tickets_for(pending, f"{sequel.step.folder}-units") if pending else []
    storage.write(f"{sequel.plans}/{posixpath.basename(result)}", "\n".join(units), durable=False)
    return tickets


def warm_up() -> None:
    """Does a worker's imports while the driver is still busy with its own."""
    import shardline.beam_jobs.indexing.listing
    import shardline.beam_jobs.writing.write  # noqa: F401
