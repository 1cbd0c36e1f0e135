"""What the flows need of Prefect: tasks, artifacts, deployments and a server."""
