"""What the flows need of Prefect: steps, artifacts, deployments and a server."""
