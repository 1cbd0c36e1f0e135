"""Dask and the portable job service, both real and on loopback."""

import os
import subprocess
import sys
import zipfile

import distributed
import pytest
import servers
from support import (
    ROOT,
    build,
    checksums,
    cli,
    free_port,
    running,
    start,
    wait_for,
)

import shardline
from shardline.beam_jobs.execution import worker_check, worker_code
from shardline.errors import InputError


@pytest.fixture(scope="module", params=["dots", "real"])
def job(request, tmp_path_factory):
    """A source, its options, and the local runner's shards."""
    source, options = "dots", ("--examples", 4000, "--encoding", "png")
    if request.param == "real":
        source, options = request.getfixturevalue("real") / "voc_bccd", ("--resize", 400)
    cli("build", source, out := tmp_path_factory.mktemp("local"), *options)
    return source, options, checksums(shardline.open(out))


def test_dask_gives_the_same_bytes_though_a_worker_is_killed(job, tmp_path):
    source, options, expected = job
    with servers.dask() as ((victim, _), beam):
        runner = servers.as_arguments("dask", beam)
        process = start(
            "build", source, tmp_path, *options, *runner, stderr=subprocess.PIPE, text=True
        )
        wait_for(
            lambda: list(tmp_path.glob("v*/*.tfrecord")) or process.poll() is not None, pause=0.01
        )
        victim.kill()
        assert len(list(tmp_path.glob("v*/*.tfrecord"))) < len(expected)
        assert "Writing shards: 100%" in (log := process.communicate()[1]), log
    assert checksums(shardline.open(tmp_path)) == expected


@pytest.mark.parametrize("job", ["dots"], indirect=True)
def test_the_portable_service_gives_the_same_bytes(job, tmp_path):
    source, options, expected = job
    port = free_port()
    service = "apache_beam.runners.portability.local_job_service_main"
    with running(sys.executable, "-m", service, "--port", port, port=port):
        beam = {"job_endpoint": f"localhost:{port}", "environment_type": "LOOPBACK"}
        cli("build", source, tmp_path, *options, *servers.as_arguments("portable", beam))
    assert checksums(shardline.open(tmp_path)) == expected


def test_dask_workers_with_another_beam_are_refused_before_any_job(tmp_path):
    with (
        servers.dask(env=servers.with_old_beam(tmp_path / "site")) as (workers, beam),
        distributed.Client(beam["dask_client_address"], set_as_default=False) as client,
    ):
        client.wait_for_workers(len(workers))
        with pytest.raises(InputError, match="workers have Beam 2.50.0 instead of"):
            build("dots", tmp_path / "out", runner="dask", beam_options=beam)
        assert not client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


def test_another_image_library_on_the_workers_is_a_warning(caplog):
    worker_check.compare({"pillow": "1.0"})
    assert "pillow 1.0 instead of" in caplog.text


def test_an_absent_job_server_is_named_at_once(tmp_path):
    beam = {"job_endpoint": f"127.0.0.1:{free_port()}", "environment_type": "LOOPBACK"}
    with pytest.raises(ConnectionError, match="No job server answers"):
        build("dots", tmp_path, examples=100, runner="flink", beam_options=beam)


DATAFLOW = {"project": "p", "region": "europe-west4", "temp_location": "gs://bucket/temp"}


@pytest.mark.parametrize(
    ("runner", "options", "message"),
    [
        ("dataflow", DATAFLOW, "workers cannot reach it"),
        ("dataflow", DATAFLOW | {"temp_location": "bucket"}, "needs gs://"),
        ("portable", {"job_endpoint": "localhost:1"}, "workers cannot reach it"),
        ("dask", {}, "needs --beam-option dask_client_address"),
        ("flink", {}, "job_endpoint=HOST:PORT, or its jar"),
        ("spark", {"spark_job_server_jar": "absent.jar"}, "absent.jar: no such file"),
        ("flink", {"s3_secret_access_key": "hunter2"}, "holds a secret"),
        ("spark", {"environment_config": '{"env": {"AWS_SESSION_TOKEN": "x"}}'}, "holds a secret"),
    ],
)
def test_what_a_cluster_cannot_do_is_refused_before_anything_starts(
    tmp_path, runner, options, message
):
    with pytest.raises(InputError, match=message):
        build("dots", tmp_path / "out", runner=runner, beam_options=options)
    assert not (tmp_path / "out").exists()


def test_workers_get_our_code_and_need_neither_tensorflow_nor_prefect(tmp_path):
    assert (ROOT / "deploy/worker-requirements.txt").read_text().split() == list(
        worker_code.WORKER_REQUIREMENTS
    )
    environment_, uv = tmp_path / "venv", os.path.join(os.path.dirname(sys.executable), "uv")
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, environment_], check=True)
    wheel = worker_code.worker_wheel(str(tmp_path))
    subprocess.run(
        [uv, "pip", "install", "-q", "-p", environment_, "-c", ROOT / "pins.txt", wheel], check=True
    )
    modules = [
        name[:-3].replace("/", ".")
        for name in zipfile.ZipFile(wheel).namelist()
        if name.startswith("shardline/beam_jobs/")
    ]
    on_workers = [
        name for name in modules if not name.endswith(("transforms", "execution.probe", "__init__"))
    ]
    subprocess.run(
        [environment_ / "bin/python", "-c", f"import {', '.join(on_workers)}"],
        check=True,
        cwd=tmp_path,
    )
