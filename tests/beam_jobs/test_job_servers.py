"""Flink and Spark on Beam's job servers, with worker processes of their own and the data in S3.

Each runs if its jar is in the folder that SHARDLINE_TEST_JARS names: see .ci/job-servers.xml.
"""

import contextlib
import ipaddress
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import servers
from support import all_gone, build, checksums, cli, environment, family, start, wait_for

import shardline
from shardline.beam_jobs.execution import job_server
from shardline.config.spec import Runner
from shardline.runtime import storage

DOTS = ("--examples", 4000, "--encoding", "png", "--workers", 2)


@pytest.fixture(scope="module", params=["flink", "spark"])
def jar(request):
    name = request.param
    path = Path(os.environ.get("SHARDLINE_TEST_JARS", ""), name, "job-server.jar")
    if not path.exists():
        is_required = name == "flink" and os.environ.get("SHARDLINE_TEST_EVERYTHING")
        (pytest.fail if is_required else pytest.skip)(f"needs the {name} job server")
    with pytest.MonkeyPatch.context() as patch:
        # Such short jobs are over before the optimising compiler has paid for itself.
        patch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
        yield Runner(name=name, workers=2, beam_options={f"{name}_job_server_jar": str(path)})


@pytest.fixture(scope="module")
def cluster(jar, tmp_path_factory):
    folder = tmp_path_factory.mktemp(jar.name)
    with job_server.started(jar, str(folder)) as address:

        @contextlib.contextmanager
        def workers(env):
            with (
                open(folder / "workers.log", "a") as log,
                servers.beam_workers(sys.executable, env=env, stderr=log) as (pool, beam),
            ):
                yield pool, servers.as_arguments(jar.name, beam | {"job_endpoint": address})

        yield SimpleNamespace(name=jar.name, folder=folder, workers=workers)


def shards_in(out):
    return [file for file in storage.walk(out) if file.path.endswith(".tfrecord")]


def is_at_the_store(worker):
    port = int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])
    return any(one.raddr and one.raddr.port == port for one in worker.net_connections())


def writing(out, *arguments, **options):
    """A build that has written its first shard."""
    process = start("build", "dots", out, *arguments, stderr=subprocess.PIPE, text=True, **options)
    wait_for(lambda: process.poll() is not None or shards_in(out))
    assert process.poll() is None, process.stderr.read()
    return process


def test_the_same_bytes_though_a_worker_is_killed_and_no_secret_in_a_log(s3, cluster, tmp_path):
    expected = checksums(build("dots", tmp_path, examples=4000, encoding="png"))
    out = f"s3://bucket/{cluster.name}-killed"
    with cluster.workers(servers.without_addresses()) as (pool, runner):
        process = writing(out, *DOTS, *runner)
        busy = [worker for worker in family(pool) if worker.status() != psutil.STATUS_ZOMBIE]
        assert len(busy) == 2
        # The runner may have given one of them nothing to do.
        wait_for(lambda: any(map(is_at_the_store, busy)))
        next(filter(is_at_the_store, busy)).kill()
        log = process.communicate(timeout=180)[1]
    assert process.returncode == 0, log
    assert "Submitting the rest again" in log
    assert checksums(shardline.open(out)) == expected
    logs = [log, *(path.read_text() for path in cluster.folder.glob("*.log"))]
    assert "Writing shards" in logs[0] and "job-server.log" in os.listdir(cluster.folder)
    assert not any(servers.S3_SECRET in text for text in logs)


def test_cancelling_stops_the_workers(s3, cluster):
    out = f"s3://bucket/{cluster.name}-cancelled"
    with cluster.workers(servers.without_addresses()) as (pool, runner):
        process = writing(out, *DOTS, *runner)
        busy = family(pool)
        process.send_signal(signal.SIGTERM)
        assert "Interrupted" in process.communicate(timeout=180)[1]
        all_gone(busy)
    assert len(shards_in(out)) < len(
        storage.names(f"{out}/.shardline/work/plans/{storage.names(out)[-1]}")
    )
    assert not storage.walk(f"{out}/.shardline/lock")


@pytest.mark.parametrize(
    ("lacking", "message"),
    [("our Beam", "The workers have Beam 2.50.0 instead of"), ("the key", "On the workers: s3://")],
)
def test_unfit_workers_are_refused_before_any_work(s3, cluster, tmp_path, lacking, message):
    wrong_key = servers.without_addresses() | {"AWS_SECRET_ACCESS_KEY": "hunter2"}
    env = servers.with_old_beam(tmp_path) if lacking == "our Beam" else wrong_key
    with cluster.workers(env) as (_, runner):
        log = cli("build", "dots", f"s3://bucket/{tmp_path.name}", *runner, status=2).stderr
    assert message in log
    assert "Listing" not in log and "hunter2" not in log


def test_a_server_of_our_own_listens_on_loopback_and_ends_with_a_killed_driver(jar, tmp_path):
    runner = servers.as_arguments(jar.name, jar.beam_options)
    process = writing(str(tmp_path / "out"), *DOTS, *runner, env=environment(TMPDIR=tmp_path))
    children = family(process)
    sockets = [
        one for child in children if child.name() == "java" for one in child.net_connections()
    ]
    process.kill()
    hosts = {one.laddr.ip.removeprefix("::ffff:") for one in sockets if one.status == "LISTEN"}
    assert hosts and all(ipaddress.ip_address(host).is_loopback for host in hosts), hosts
    all_gone(children)
