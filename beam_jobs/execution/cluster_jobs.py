"""Running a build's jobs on a cluster: checking its workers first, trying again, and cancelling."""

import contextlib
import itertools
import tempfile
import traceback
import uuid
from typing import Any

from shardline.beam_jobs.execution import (
    clusters,
    job_server,
    results,
    work_units,
    worker_check,
    worker_code,
)
from shardline.beam_jobs.execution.work_units import Job, Order, Step
from shardline.config.spec import Runner
from shardline.errors import CheckError, ShardlineError
from shardline.progress import log
from shardline.runtime import storage
from shardline.runtime.storage import clients

# A job is given up when this many attempts in a row have stored nothing.
_FRUITLESS_ATTEMPTS = 3
_CHECKING = "Checking the workers"


class Cluster:
    """`work` is a folder that the workers can reach. Nothing starts before `connect`."""

    def __init__(self, settings: Runner, work: str) -> None:
        self._settings, self._work = settings, work
        self._options: dict[str, str] = {}
        self._started = contextlib.ExitStack()

    def stop_earlier_jobs(self) -> None:
        """A driver that was killed could not cancel its job."""
        storage.remove(f"{self._work}/permits")

    def connect(self) -> None:
        """Makes the runner and our code ready, and refuses workers that cannot do the work."""
        if self._options:
            return
        settings, options = self._settings, clusters.beam_options(self._settings)
        folder = self._started.enter_context(tempfile.TemporaryDirectory(prefix="shardline-"))
        wheel = worker_code.worker_wheel(folder)
        if settings.name == "dask":
            _prepare_dask(options["dask_client_address"], wheel)
        elif "sdk_container_image" not in options and not clusters.shares_this_disk(settings):
            options.setdefault("extra_package", wheel)
        if clusters.needs_job_server(settings):
            address = self._started.enter_context(job_server.started(settings, folder))
            options["job_endpoint"] = address
        if settings.name == "flink" and "parallelism" not in options:
            log.info("Flink will use its default parallelism, which may be 1. --workers sets it.")
        self._options = options
        # On Dataflow, each job waits minutes for new machines.
        if settings.name != "dataflow" and not clusters.works_in_this_process(settings):
            self._check_workers()

    def close(self) -> None:
        self._started.close()

    def run(self, job: Job) -> None:
        """Runs the job, again if it fails for a cause that is not its own, such as a lost worker.

        Dask and Dataflow do that themselves. Flink does not by default, nor a Spark on one machine.
        """
        fruitless, stored = 0, -1
        for attempt in itertools.count(1):
            if not (cause := self._attempt(job)):
                return
            before, stored = stored, sum(len(storage.names(step.folder)) for step in job.steps)
            fruitless = 0 if stored > max(before, 0) else fruitless + 1
            if "job_endpoint" not in self._options or fruitless == _FRUITLESS_ATTEMPTS:
                raise ConnectionError(f"The {self._settings.name} runner failed: {cause}")
            log.warning("Attempt %d failed (%s). Submitting the rest again.", attempt, cause)

    def submit(self, job: Job, permit: str) -> Any:
        """Starts the job, and returns Beam's handle on it."""
        from shardline.beam_jobs.execution import transforms

        options = self._options
        if self._settings.name == "dask":
            # Left alone, Dask gives up to 128 units to one worker.
            options = {"dask_npartitions": str(len(job.tickets))} | options
        runner = clusters.KINDS[self._settings.name].beam_runner
        is_probe = job.step.title == _CHECKING and "job_endpoint" in options
        submit = transforms.submit_probe if is_probe else transforms.submit
        return submit(job, Order(clients.servers(), permit), runner, options)

    def _check_workers(self) -> None:
        step = Step(_CHECKING, f"{self._work}/workers")
        storage.remove(step.folder)
        units = dict(work_units.by_result(step, [worker_check.describe]))
        with results.reporting([(step, lambda: list(units))]):
            self.run(Job(step, work_units.tickets_for(units, f"{self._work}/units")))
        worker_check.compare(storage.read_table(*units).to_pylist()[0])

    def _attempt(self, job: Job) -> str | None:
        """Submits the job and waits. Returns the cause of a failure that may not recur."""
        # Beam would wait five minutes in silence. "embed" is its service within this process.
        address = self._options.get("job_endpoint", "embed")
        if address != "embed" and not job_server.answers(address):
            raise ConnectionError(f"No job server answers at {address}. Start one.")
        storage.write(permit := f"{self._work}/permits/{uuid.uuid4().hex}", b"", durable=False)
        try:
            _wait_or_cancel(self.submit(job, permit))
        except Exception as error:
            return _cause(job, error)
        finally:
            storage.remove(permit)
        return None


def _wait_or_cancel(running: Any) -> None:
    try:
        running.wait_until_finish()
    except BaseException:
        # It may have ended already, and each runner objects to that in its own way.
        with contextlib.suppress(Exception):
            running.cancel()
        raise


def _cause(job: Job, error: Exception) -> str:
    """The failure in one line. One that another attempt would only repeat is raised instead."""
    for step in job.steps:
        if stored := results.stored_failure(step):
            raise stored from None
    if isinstance(error, ShardlineError | TimeoutError):
        raise error
    message = "".join(traceback.format_exception_only(error)).strip()
    if "in state CANCELLED" in message:
        raise CheckError("The job was cancelled on the cluster. The same command resumes.")
    worker_check.explain(message)
    return message.splitlines()[-1]


def _prepare_dask(address: str, wheel: str) -> None:
    import distributed

    try:
        with distributed.Client(address, timeout=10, set_as_default=False) as client:
            worker_check.compare_dask(client)
            worker_code.send_to_dask(client, wheel)
    except OSError as error:
        raise ConnectionError(f"No Dask scheduler answers at {address}. Start one.") from error
