"""`python -m shardline.flows.orchestration.server PORT PARENT`: a server for its parent."""

import sys

from shardline.runtime import workers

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
        app = create_app()
    uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="warning")
