"""Shardline's settings for Prefect. Import this before Prefect, which reads them once."""

import atexit
import contextlib
import os
import signal

from shardline.runtime import workers

_DEFAULTS = {
    # Prefect reports usage unless told not to.
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    # With no server configured, use the embedded one. Its first start migrates a database.
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "true",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
}
for _name, _value in _DEFAULTS.items():
    os.environ.setdefault(_name, _value)


def silence_console() -> None:
    """Prefect's own log lines then go to its server alone, and the terminal stays ours."""
    if not os.environ.get("SHARDLINE_VERBOSE"):
        for name in ("HANDLERS_CONSOLE", "HANDLERS_DEBUG", "INTERNAL"):
            os.environ.setdefault(f"PREFECT_LOGGING_{name}_LEVEL", "CRITICAL")


def start_embedded_server() -> None:
    """Starts the server that Prefect would, but out of the reach of Ctrl-C.

    An interrupted run has to tell the server so, and would try a stopped one for over a minute.
    """
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    if settings.api.url or not settings.server.ephemeral.enabled:
        return
    from prefect.server.api.server import SubprocessASGIServer

    server = SubprocessASGIServer()
    if server.running:
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # The server inherits it.
    try:
        server.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    if server.server_process:  # Prefect stops it at exit, but not if we are killed.
        until_exit = contextlib.ExitStack()
        until_exit.enter_context(workers.tied(server.server_process))
        atexit.register(until_exit.close)
