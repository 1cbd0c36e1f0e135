"""Real servers on loopback, each for the length of a `with` block."""

import contextlib
import json

import httpx
from support import free_port, running

S3_SECRET = "secret-of-the-test-store"


@contextlib.contextmanager
def seaweedfs(weed, folder):
    """Gives the environment that reaches s3://bucket, and a call that restarts the server."""
    import pyarrow.fs

    keys = {"accessKey": "test", "secretKey": S3_SECRET}
    identities = [{"name": "t", "credentials": [keys], "actions": ["Admin"]}]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    command = [
        *(weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-s3", "-s3.port.iceberg=0", f"-s3.config={folder}/s3.json"),
        *("-master.telemetry=false", "-volume.max=100", "-master.volumeSizeLimitMB=64"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    address = f"http://127.0.0.1:{ports['s3.port']}"
    with contextlib.ExitStack() as server:

        def restart():
            server.close()
            server.enter_context(running(*command, port=ports["s3.port"]))

        restart()
        pyarrow.fs.S3FileSystem(
            access_key="test",
            secret_key=S3_SECRET,
            region="us-east-1",
            endpoint_override=address,
            allow_bucket_creation=True,
        ).create_dir("bucket")
        variables = {
            "AWS_ENDPOINT_URL": address,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": S3_SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        yield variables, restart


@contextlib.contextmanager
def fake_gcs(program):
    """Gives the environment that reaches gs://bucket."""
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    options = ("-scheme", "http", "-host", "127.0.0.1", "-port", port, "-backend", "memory")
    names = ("-external-url", address, "-public-host", f"127.0.0.1:{port}")
    with running(program, *options, *names, port=port):
        bucket = httpx.post(f"{address}/storage/v1/b", json={"name": "bucket"}, trust_env=False)
        bucket.raise_for_status()
        yield {"STORAGE_EMULATOR_HOST": address}
