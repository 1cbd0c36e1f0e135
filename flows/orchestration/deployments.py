"""Serving the flows from this machine, and registering them on a work pool."""

from shardline.flows.orchestration import prefect_setup  # noqa: F401  # isort: skip

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import httpx
import prefect
import tzlocal
import yaml
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron
from prefect.settings import get_current_settings, temporary_settings
from prefect.types.entrypoint import EntrypointType

from shardline.beam_jobs.execution import clusters
from shardline.config.spec import Spec
from shardline.errors import InputError
from shardline.flows import pipeline
from shardline.progress import log
from shardline.runtime import storage

_START_SECONDS = 180
_POLL_SECONDS = 2


def schedule_of(cron: str | None, timezone: str | None) -> Any:
    """The schedule, checked. Without a time zone it is this machine's, as cron's would be."""
    if not cron:
        return None
    try:
        schedule = Cron(cron, timezone=timezone or tzlocal.get_localzone_name())
        CronSchedule(cron=cron, timezone=schedule.timezone)
    except ValueError:
        raise InputError(
            f'"{cron}"{f" in {timezone}" if timezone else ""} is not a schedule. Give five cron '
            'fields, such as "0 2 * * *", and a time zone such as Europe/Paris.'
        ) from None
    return schedule


def read_job_variables(path: str | None) -> dict[str, Any]:
    try:
        return {**yaml.safe_load(storage.read(storage.absolute(path)))} if path else {}
    except (yaml.YAMLError, TypeError):
        raise InputError(f"{path} is not a YAML mapping of job variables. Fix it.") from None


def _deployments(spec: Spec, out: str, name: str, schedule: Any, **options: Any) -> list[Any]:
    """The pipeline on its schedule, and each other flow ready to be run by hand on its results."""
    dataset, model = f"{out}/dataset", f"{out}/model"
    parameters: dict[Any, dict[str, Any]] = {
        pipeline.pipeline: {"out": out},
        pipeline.build_dataset: {"out": dataset},
        pipeline.train_model: {"out": f"{out}/trained", "dataset": dataset},
        pipeline.evaluate_model: {"out": f"{out}/evaluation", "model": model, "dataset": dataset},
        pipeline.predict_batch: {"out": f"{out}/predictions.jsonl", "model": model, "inputs": []},
        pipeline.sweep: {"out": f"{out}/sweep", "dataset": dataset, "vary": {"seed": [0, 1, 2]}},
    }
    return [
        flow.to_deployment(
            name,
            schedule=schedule if flow is pipeline.pipeline else None,
            parameters={"spec": spec.model_dump(mode="json"), **own},
            # Runs take turns by a lock on their output. Prefect's limit is a lease in its server's
            # memory: a restart would cancel the run that holds it, and never free its slot.
            concurrency_limit=None,
            entrypoint_type=EntrypointType.MODULE_PATH,
            **options,
        )
        for flow, own in parameters.items()
    ]


def serve(spec: Spec, out: str, name: str, schedule: Any, port: int) -> None:
    """Runs the deployments until interrupted, on a server of its own if none is configured."""
    if callable(signal.getsignal(signal.SIGINT)):
        # asyncio stops cleanly at Ctrl-C only if Python's default handler is in place.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), _server(port):
        log.info("Serving %s. The Prefect UI is at %s", name, get_current_settings().ui_url)
        deployments = _deployments(spec, out, name, schedule)
        prefect.serve(*deployments, print_starting_message=False, query_seconds=_POLL_SECONDS)


def deploy(
    spec: Spec, out: str, name: str, schedule: Any, pool: str, job_variables: dict[str, Any]
) -> list[str]:
    """Registers the deployments on a work pool, and returns their names."""
    clusters.check_no_secret(spec.runner)
    if not _has_server():
        raise InputError(
            "No Prefect server is configured. Set PREFECT_API_URL, or use `shardline serve`."
        )
    with prefect.get_client(sync_client=True) as client:
        try:
            kind = client.read_work_pool(pool).type
        except ObjectNotFound:
            remedy = "Make it with `prefect work-pool create`."
            raise InputError(f'The server has no work pool "{pool}". {remedy}') from None
    if kind != "process" and not storage.is_remote(out) and "volumes" not in job_variables:
        raise InputError(
            f"Results in {out} would vanish with the {kind} container. Give --out at s3:// or "
            "gs://, or mount volumes."
        )
    deployments = _deployments(
        spec, out, name, schedule, work_pool_name=pool, job_variables=job_variables
    )
    for deployment in deployments:
        try:
            deployment.apply()
        except Exception as error:  # Prefect wraps the server's answer in several kinds.
            raise InputError(f"The server refused {deployment.flow_name}/{name}: {error}") from None
    return [f"{deployment.flow_name}/{name}" for deployment in deployments]


def _has_server() -> bool:
    """Whether a Prefect server is configured. One that does not answer is an error."""
    if not get_current_settings().api.url:
        return False
    with prefect.get_client(sync_client=True) as client:
        if client.api_healthcheck():
            raise InputError("PREFECT_API_URL does not answer. Start its server, or unset it.")
    return True


@contextlib.contextmanager
def _server(port: int) -> Iterator[None]:
    """Prefect's own server on loopback, with its history in Prefect's home folder."""
    if _has_server():
        yield
        return
    with socket.socket() as probe:
        if not probe.connect_ex(("127.0.0.1", port)):
            raise InputError(f"Port {port} is in use. Give another --port, or set PREFECT_API_URL.")
    address = f"http://127.0.0.1:{port}/api"
    home = get_current_settings().home
    home.mkdir(parents=True, exist_ok=True)
    module = "shardline.flows.orchestration.server"
    with open(output := home / "shardline-server.log", "w") as stream:
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(port), str(os.getpid())],
            env=os.environ | {"PREFECT_API_URL": address},
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
            # Out of the reach of Ctrl-C, because the interrupted runs still report to it.
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not _is_up(address):
            if server.poll() is not None or time.monotonic() > deadline:
                raise ChildProcessError(f"The Prefect server did not start. See {output}.")
            time.sleep(0.2)
        with temporary_settings({"api.url": address, "ui_url": address.removesuffix("/api")}):
            yield
    finally:
        server.terminate()
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()


def _is_up(address: str) -> bool:
    try:
        return httpx.get(f"{address}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False
