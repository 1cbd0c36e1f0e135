"""Dask, the portable job service and S3, all real and on loopback."""

import contextlib
import json
import os
import subprocess
import sys
import zipfile

import pytest
from support import (
    ROOT,
    build,
    checksums,
    class_folders,
    cli,
    environment,
    family,
    free_port,
    listens,
    start,
    wait_for,
)

import shardline
from shardline.beam_jobs.execution import clusters
from shardline.errors import InputError
from shardline.runtime import storage


@contextlib.contextmanager
def running(*command, port=None, **options):
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    )
    try:
        wait_for(lambda: port is None or listens(port))
        yield process
    finally:
        for child in family(process) if process.poll() is None else ():
            child.kill()
        process.kill()
        process.wait()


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


@pytest.fixture(scope="module")
def s3(program, tmp_path_factory):
    """Restarts the server when called."""
    folder, keys = tmp_path_factory.mktemp("s3"), {"accessKey": "test", "secretKey": "test-secret"}
    (folder / "s3.json").write_text(
        json.dumps({"identities": [{"name": "t", "credentials": [keys], "actions": ["Admin"]}]})
    )
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    command = [
        *(
            program("weed"),
            "server",
            f"-dir={folder}",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
        ),
        *(
            "-s3",
            "-s3.port.iceberg=0",
            f"-s3.config={folder}/s3.json",
            "-volume.max=100",
            "-master.volumeSizeLimitMB=64",
        ),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as servers:
        patch.setenv("AWS_ENDPOINT_URL", address := f"http://127.0.0.1:{ports['s3.port']}")
        patch.setenv("AWS_ACCESS_KEY_ID", keys["accessKey"])
        patch.setenv("AWS_SECRET_ACCESS_KEY", keys["secretKey"])
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")

        def restart():
            servers.close()
            servers.enter_context(running(*command, port=ports["s3.port"]))

        restart()
        import pyarrow.fs

        pyarrow.fs.S3FileSystem(endpoint_override=address, allow_bucket_creation=True).create_dir(
            "bucket"
        )
        yield restart


def test_from_source_to_score_on_s3_through_a_restart(s3, tmp_path):
    local = class_folders(tmp_path / "source", range(1100), size=(48, 48))
    for path in local.rglob("*.jpg"):
        storage.write(f"s3://bucket/source/{path.relative_to(local)}", path.read_bytes())
    process = start(
        "build", "s3://bucket/source", "s3://bucket/out", stderr=subprocess.PIPE, text=True
    )
    wait_for(
        lambda: (
            storage.names("s3://bucket/out/.shardline/work/checking") or process.poll() is not None
        )
    )
    assert process.poll() is None
    s3()
    log = process.communicate()[1]
    assert process.returncode == 0, log
    assert checksums(shardline.open("s3://bucket/out")) == checksums(build(local, tmp_path / "out"))

    cli("verify", "s3://bucket/out")
    small_cache = environment(SHARDLINE_CACHE=tmp_path / "cache", SHARDLINE_CACHE_GB=0.0005)
    cli("train", "s3://bucket/out", "s3://bucket/model", "--epochs", 1, env=small_cache)
    assert (
        0 < sum(path.stat().st_size for path in (tmp_path / "cache").rglob("*.tfrecord")) <= 500_000
    )
    metrics = json.loads(cli("evaluate", "s3://bucket/model", "--json").stdout)
    assert metrics["examples"] == shardline.open("s3://bucket/out").manifest.splits["test"].examples
    assert storage.stat("s3://bucket/model/evaluation/report.html")


def test_growing_damage_and_repair_on_s3(s3, tmp_path, monkeypatch):
    import tensorflow as tf

    monkeypatch.setenv("SHARDLINE_CACHE", str(tmp_path))
    first = build("dots", "s3://bucket/dots", examples=200, image_size=16)
    second = build("dots", "s3://bucket/dots", examples=300, image_size=16)
    assert set(checksums(first).values()) < set(checksums(second).values())
    cli("prune", "s3://bucket/dots", "--keep", 1)
    assert not storage.walk(first.path)

    path = second.file(second.shards()[1])
    storage.write(path, storage.read(path)[::-1])
    with pytest.raises(tf.errors.OpError, match=f"{path} is damaged"):
        list(shardline.load("s3://bucket/dots"))
    assert len(shardline.verify("s3://bucket/dots", repair=True, workers=1)) == 1
    assert (
        sum(len(images) for images, _ in shardline.load("s3://bucket/dots"))
        == second.manifest.splits["train"].examples
    )


def test_wrong_credentials_fail_at_once_and_show_no_secret(s3):
    failed = cli(
        "build",
        "s3://bucket/source",
        "s3://bucket/other",
        status=2,
        env=environment(AWS_SECRET_ACCESS_KEY="hunter2"),
        timeout=50,
    )
    assert "credentials" in failed.stderr
    assert "hunter2" not in failed.stderr


def test_the_whole_pipeline_in_a_bucket(s3):
    cli("run", "--examples", 200, "--image-size", 16, "--epochs", 1, "--out", "s3://bucket/run")
    (run,) = json.loads(cli("runs", "s3://bucket/run", "--json").stdout)
    assert run["is_current"]
    assert json.loads(storage.read("s3://bucket/run/metrics.json"))["examples"] == 20
    assert storage.stat("s3://bucket/run/model/model.keras")
