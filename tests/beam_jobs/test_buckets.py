"""S3 and Google Cloud Storage, against real servers on loopback."""

import contextlib
import json
import os
import signal
import subprocess
import threading

import httpx
import pytest
from support import (
    build,
    checksums,
    class_folders,
    cli,
    environment,
    free_port,
    running,
    splits,
    start,
    wait_for,
)

import shardline
from shardline import dataset
from shardline.runtime import leases, ownership, storage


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


@pytest.fixture(scope="module")
def gcs(program):
    port = free_port()
    options = ("-scheme", "http", "-host", "127.0.0.1", "-port", port, "-backend", "memory")
    address = f"http://127.0.0.1:{port}"
    with (
        pytest.MonkeyPatch.context() as patch,
        running(
            program("fake-gcs-server"),
            *options,
            "-external-url",
            address,
            "-public-host",
            f"127.0.0.1:{port}",
            port=port,
        ),
    ):
        patch.setenv("STORAGE_EMULATOR_HOST", address)
        httpx.post(
            f"{address}/storage/v1/b", json={"name": "bucket"}, trust_env=False
        ).raise_for_status()
        yield


@pytest.fixture(params=["disk", "s3", "gs"])
def place(request, tmp_path):
    """An empty folder on each kind of storage."""
    if request.param == "disk":
        return str(tmp_path / "place")
    request.getfixturevalue({"s3": "s3", "gs": "gcs"}[request.param])
    return f"{request.param}://bucket/{tmp_path.name}"


def test_every_kind_of_storage_keeps_one_contract(place):
    assert (storage.names(place), storage.walk(place), storage.stat(place)) == ([], [], None)
    storage.remove(f"{place}/missing")
    with pytest.raises(FileNotFoundError):
        storage.read(f"{place}/missing")
    for name in ("a/b/é 1.txt", "a/empty", "ab"):
        storage.write(f"{place}/{name}", b"" if name == "a/empty" else b"0123456789")
    assert (storage.names(place), storage.names(f"{place}/a")) == (["a", "ab"], ["b", "empty"])
    assert [(file.path[len(place) :], file.size) for file in storage.walk(f"{place}/a")] == [
        ("/a/b/é 1.txt", 10),
        ("/a/empty", 0),
    ]
    assert (storage.stat(f"{place}/a"), storage.read(f"{place}/a/empty")) == (None, b"")
    assert storage.read(f"{place}/ab", 3, 4) == b"3456"

    with pytest.raises(KeyboardInterrupt), storage.create(f"{place}/ab") as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    storage.share(f"{place}/ab", f"{place}/c/shared")
    storage.remove(f"{place}/a")
    assert storage.names(place) == ["ab", "c"]
    assert storage.read(f"{place}/c/shared") == b"0123456789"


@pytest.mark.parametrize("place", ["s3", "gs"], indirect=True)
def test_an_interrupted_upload_leaves_no_truncated_object(place, monkeypatch):
    def interrupted_halfway(source, target, size):
        target.write(source.read(3))
        os.kill(os.getpid(), signal.SIGUSR1)
        threading.Event().wait(0.2)
        target.write(source.read())

    monkeypatch.setattr(storage.shutil, "copyfileobj", interrupted_halfway)
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        storage.write(f"{place}/checkpoint", b"0123456789")
    signal.signal(signal.SIGUSR1, before)
    assert storage.read(f"{place}/checkpoint") == b"0123456789"


@pytest.mark.parametrize("place", ["s3", "gs"], indirect=True)
def test_a_dead_holders_lock_is_taken_over(place, monkeypatch, caplog):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 2)
    caplog.set_level("INFO", "shardline")
    storage.write(f"{place}/lock/0-killed", b"")
    with ownership.locked(f"{place}/lock", "Busy"):
        assert "0-killed" not in storage.names(f"{place}/lock")
    assert (caplog.messages, storage.walk(place)) == (["Busy; waiting for it."], [])


@pytest.mark.parametrize("place", ["s3", "gs"], indirect=True)
def test_two_builds_at_once_take_turns_and_keep_the_ledger(place):
    options = ("--image-size", 16, "--workers", 1)
    processes = [
        start("build", "dots", place, "--examples", n, *options, stderr=subprocess.PIPE)
        for n in (100, 200)
    ]
    assert [(p.communicate()[1], p.returncode)[1] for p in processes] == [0, 0]
    small, large = sorted(
        (shardline.open(f"{place}/{name}") for name in dataset.versions(place)), key=len
    )
    assert splits(large).items() > splits(small).items()
    assert shardline.verify(large, workers=1) == []
    assert (
        sum(len(images) for images, _ in shardline.load(large))
        == large.manifest.splits["train"].examples
    )
