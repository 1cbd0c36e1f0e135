"""Dask and the portable job service, both real and on loopback."""

import os
import subprocess
import sys
import zipfile

import pytest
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
from shardline.beam_jobs.execution import clusters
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
    port, python = free_port(), (sys.executable, "-m")
    common = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    worker = (
        *python,
        "distributed.cli.dask_worker",
        f"127.0.0.1:{port}",
        "--nthreads",
        1,
        "--no-nanny",
        *common,
    )
    with (
        running(*python, "distributed.cli.dask_scheduler", "--port", port, *common, port=port),
        running(*worker) as victim,
        running(*worker),
    ):
        runner = ("--runner", "dask", "--beam-option", f"dask_client_address=127.0.0.1:{port}")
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


def test_the_portable_service_gives_the_same_bytes(job, tmp_path):
    source, options, expected = job
    port = free_port()
    service = "apache_beam.runners.portability.local_job_service_main"
    with running(sys.executable, "-m", service, "--port", port, port=port):
        beam = (
            "--beam-option",
            f"job_endpoint=localhost:{port}",
            "--beam-option",
            "environment_type=LOOPBACK",
        )
        cli("build", source, tmp_path, *options, "--runner", "portable", *beam)
    assert checksums(shardline.open(tmp_path)) == expected


DATAFLOW = {"project": "p", "region": "europe-west4", "temp_location": "gs://bucket/temp"}


@pytest.mark.parametrize(
    ("runner", "options", "message"),
    [
        ("dataflow", DATAFLOW, "workers cannot reach it"),
        ("dataflow", DATAFLOW | {"temp_location": "bucket"}, "needs gs://"),
        ("portable", {"job_endpoint": "localhost:1"}, "workers cannot reach it"),
        ("dask", {}, "needs --beam-option dask_client_address"),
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
        clusters.WORKER_REQUIREMENTS
    )
    environment_, uv = tmp_path / "venv", os.path.join(os.path.dirname(sys.executable), "uv")
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, environment_], check=True)
    wheel = clusters.worker_wheel(str(tmp_path))
    subprocess.run(
        [uv, "pip", "install", "-q", "-p", environment_, "-c", ROOT / "pins.txt", wheel], check=True
    )
    modules = [
        name[:-3].replace("/", ".")
        for name in zipfile.ZipFile(wheel).namelist()
        if name.startswith("shardline/beam_jobs/")
    ]
    on_workers = [name for name in modules if not name.endswith(("transforms", "__init__"))]
    subprocess.run(
        [environment_ / "bin/python", "-c", f"import {', '.join(on_workers)}"],
        check=True,
        cwd=tmp_path,
    )
