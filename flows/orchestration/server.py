"""`python -m shardline.flows.orchestration.server PORT PARENT`: a server for its parent."""

import contextvars
import re
import sys
from typing import Any

from shardline.runtime import workers

_FORMS = re.compile(r"POST .*/create_flow_run|(PATCH|DELETE) .*/deployments/.*")


def with_queued_forms(app: Any) -> Any:
    """The ASGI app, in which starting a run or editing a deployment waits its turn at SQLite.

    Such a request reads and then writes. SQLite refuses it at once if anyone wrote in between, as
    the server and every run keep doing, and the UI then says "database is locked". A transaction
    that takes the lock at its start waits instead.
    """
    from prefect.server.database import provide_database_interface

    config: Any = provide_database_interface().database_config
    begin, must_wait = config.begin_transaction, contextvars.ContextVar("must_wait", default=False)
    config.begin_transaction = lambda session, with_for_update=False: begin(
        session, with_for_update=with_for_update or must_wait.get()
    )

    async def answer(scope: dict[str, Any], receive: Any, send: Any) -> None:
        must_wait.set(bool(_FORMS.fullmatch(f"{scope.get('method')} {scope.get('path')}")))
        await app(scope, receive, send)

    return answer


if __name__ == "__main__":
    port, parent = sys.argv[1:]
    workers.follow_parent(int(parent))

    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings, temporary_settings

    # By default the server copies its UI into site-packages, and has none if it may not.
    settings = get_current_settings()
    folder = settings.server.ui.static_directory or str(settings.home / "ui")
    with temporary_settings({"server.ui.static_directory": folder}):
        app = with_queued_forms(create_app())
    uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="warning")
