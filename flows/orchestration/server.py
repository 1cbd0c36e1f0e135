"""`python -m shardline.flows.orchestration.server PORT PARENT`: a server for its parent."""

import sys

from shardline.runtime import workers

if __name__ == "__main__":
    port, parent = sys.argv[1:]
    workers.follow_parent(int(parent))

    import uvicorn
    from prefect.server.api.server import create_app

    uvicorn.run(create_app(), host="127.0.0.1", port=int(port), log_level="warning")
