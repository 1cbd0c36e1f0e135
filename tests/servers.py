"""Real servers on loopback, each for the length of a `with` block."""

import contextlib
import itertools
import json
import os
import select
import socket
import socketserver
import sys
import threading
from urllib.parse import urlsplit

import httpx
from support import free_port, put, running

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
    with running(program, *options, "-public-host", "127.0.0.1", port=port):
        bucket = httpx.post(f"{address}/storage/v1/b", json={"name": "bucket"}, trust_env=False)
        bucket.raise_for_status()
        yield {"STORAGE_EMULATOR_HOST": address}


@contextlib.contextmanager
def stalling(name, skip=0):
    """Gives an environment whose way to the stores stalls in mid-upload, and an event for that.

    The upload is that of the file whose path holds `name`, after `skip` such uploads.
    """
    stalled, uploads, variables = threading.Event(), itertools.count(), {}

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            client, allowed = self.request, sys.maxsize
            with (
                contextlib.suppress(OSError),
                socket.create_connection(("127.0.0.1", self.server.store_port)) as store,
            ):
                while data := (ready := select.select([client, store], [], [])[0][0]).recv(1 << 16):
                    if ready is store:
                        client.sendall(data)
                        continue
                    line = data.partition(b"\r\n")[0]
                    if line.startswith(b"PUT ") and name.encode() in line and next(uploads) >= skip:
                        allowed = 2000
                    store.sendall(data[:allowed])
                    if not (allowed := max(allowed - len(data), 0)):
                        stalled.set()

    with contextlib.ExitStack() as relays:
        for variable in {"AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST"} & os.environ.keys():
            relay = relays.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay))
            relay.daemon_threads, relay.store_port = True, urlsplit(os.environ[variable]).port
            threading.Thread(target=relay.serve_forever, daemon=True).start()
            relays.callback(relay.shutdown)
            variables[variable] = f"http://127.0.0.1:{relay.server_address[1]}"
        yield os.environ | variables, stalled


@contextlib.contextmanager
def beam_workers(python, **options):
    """Gives a pool that starts a process for each worker, and the Beam options that reach it.

    It is what `--worker_pool` starts in Beam's images, but on loopback.
    """
    port = free_port()
    script = f"""
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer as Pool
Pool.start(use_process=True, host="127.0.0.1", port={port})[1].wait_for_termination()"""
    env = options.pop("env", os.environ)
    env = env | {"PATH": f"{os.path.dirname(python)}{os.pathsep}{env['PATH']}"}
    with running(python, "-c", script, port=port, env=env, **options) as pool:
        yield pool, {"environment_type": "EXTERNAL", "environment_config": f"127.0.0.1:{port}"}


@contextlib.contextmanager
def dask(**options):
    """Gives two worker processes, and the Beam options that reach their scheduler."""
    port, module = free_port(), (sys.executable, "-m")
    common = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    address = f"127.0.0.1:{port}"
    worker = (
        *module,
        "distributed.cli.dask_worker",
        address,
        "--nthreads",
        1,
        "--no-nanny",
        *common,
    )
    with (
        running(*module, "distributed.cli.dask_scheduler", "--port", port, *common, port=port),
        running(*worker, **options) as first,
        running(*worker, **options) as second,
    ):
        yield [first, second], {"dask_client_address": address}


def without_addresses():
    """This environment as a cluster's worker has it: with keys, but not told where the store is."""
    unknown = ("AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION", "STORAGE_EMULATOR_HOST")
    return {name: value for name, value in os.environ.items() if name not in unknown}


def with_old_beam(folder):
    """An environment in which Beam says that it is version 2.50.0."""
    claim = "import apache_beam as beam\nbeam.__version__ = beam.version.__version__ = '2.50.0'"
    put(folder / "sitecustomize.py", claim)
    put(folder / "apache_beam-2.50.0.dist-info/METADATA", "Name: apache-beam\nVersion: 2.50.0\n")
    return without_addresses() | {"PYTHONPATH": str(folder)}


def as_arguments(runner, options):
    return ["--runner", runner, *(f"--beam-option={key}={value}" for key, value in options.items())]
