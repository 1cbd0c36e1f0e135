"""A Prefect flow that does nothing, on the embedded server."""

from shardline.flows.orchestration import prefect_setup  # noqa: F401  # isort: skip

from prefect import flow

if __name__ == "__main__":
    flow(lambda: None, name="empty")()
