"""S3 and Google Cloud Storage, against real servers on loopback."""

import json
import re
import subprocess
from collections import Counter

import pytest
from support import (
    build,
    checksums,
    class_folders,
    cli,
    environment,
    splits,
    start,
    wait_for,
)

import shardline
from shardline import dataset
from shardline.runtime import storage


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


def test_the_driver_downloads_no_rows_twice(s3, tmp_path, monkeypatch):
    read, downloads = storage.read, Counter()

    def counting(path, *span):
        downloads[path] += storage.is_remote(path) and path.endswith(".arrow")
        return read(path, *span)

    monkeypatch.setattr(storage, "read", counting)
    build(class_folders(tmp_path, range(40)), "s3://bucket/once")
    assert {count for path, count in downloads.items() if "/work/listing/" in path} == {1}
    assert not any(downloads[path] for path in downloads if re.search("/(index|plans)/", path))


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


def test_the_whole_pipeline_in_a_bucket(gcs):
    cli("run", "--examples", 200, "--image-size", 16, "--epochs", 1, "--out", "gs://bucket/run")
    (run,) = json.loads(cli("runs", "gs://bucket/run", "--json").stdout)
    assert run["is_current"]
    assert json.loads(storage.read("gs://bucket/run/metrics.json"))["examples"] == 20
    assert storage.stat("gs://bucket/run/model/model.keras")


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
