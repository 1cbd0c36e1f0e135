"""The Prefect server that `serve` starts where none is configured."""

from shardline.flows.orchestration import prefect_setup  # noqa: F401  # isort: skip

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator

import httpx
import prefect
from prefect.client.schemas.filters import FlowRunFilter
from prefect.settings import get_current_settings, temporary_settings

from shardline.errors import InputError
from shardline.flows.orchestration.steps import stopped

_START_SECONDS = 180


def is_configured() -> bool:
    """Whether a Prefect server is configured. One that does not answer is an error."""
    if not get_current_settings().api.url:
        return False
    with prefect.get_client(sync_client=True) as client:
        if client.api_healthcheck():
            raise InputError("PREFECT_API_URL does not answer. Start its server, or unset it.")
    return True


@contextlib.contextmanager
def running(port: int) -> Iterator[None]:
    """Prefect's own server on loopback, with its history in Prefect's home folder."""
    if is_configured():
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
            try:
                yield
            finally:
                _cancel_served_runs()
    finally:
        server.terminate()
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()


def _cancel_served_runs() -> None:
    """Prefect kills these when `serve` alone gets the signal, and leaves them as running."""
    started = FlowRunFilter.model_validate({"state": {"type": {"any_": ["PENDING", "RUNNING"]}}})
    with contextlib.suppress(httpx.HTTPError), prefect.get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=started):
            if run.deployment_id and not run.work_pool_name:
                client.set_flow_run_state(run.id, stopped(), force=True)


def _is_up(address: str) -> bool:
    try:
        return httpx.get(f"{address}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False
