"""Builds that are killed, starved of disk, raced or undermined."""

import os
import random
import resource
import signal
import time

import pytest
from support import (
    all_gone,
    build,
    class_folders,
    cli,
    contents,
    family,
    photo,
    put,
    start,
    wait_for,
)

import shardline
from shardline import dataset as datasets
from shardline.beam_jobs import build as job
from shardline.config.settings import make_spec
from shardline.errors import SourceChangedError

KILLS = int(os.environ.get("SHARDLINE_TEST_KILLS", 4))
DOTS = ("--examples", 8000)
# What appears in the output, in this order, as a build goes on.
SIGNS = (".shardline/work/listing*/*", ".shardline/work/index/*", "v*/.*.tmp", "v*/*.tfrecord")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Arguments and the unbroken build's manifest, for dots and for photos."""
    folder, results = tmp_path_factory.mktemp("crashes"), []
    photos = class_folders(folder / "photos", range(600), size=(200, 150))
    for i, (source, *options) in enumerate([("dots", *DOTS), (photos, "--resize", 128)]):
        cli("build", source, folder / f"out{i}", *options)
        results.append((source, options, shardline.open(folder / f"out{i}").manifest))
    return results


@pytest.mark.parametrize("seed", range(KILLS))
def test_a_build_killed_at_any_moment_resumes_to_the_same_bytes(sources, tmp_path, seed):
    source, options, unbroken = sources[seed % 2]
    process = start("build", source, tmp_path, *options, "--workers", 1)
    signs = SIGNS[(seed + seed // len(SIGNS)) % len(SIGNS) :]
    wait_for(lambda: any(list(tmp_path.glob(sign)) for sign in signs), pause=0.002)
    time.sleep(random.Random(seed).uniform(0, 0.02))
    process.send_signal(signal.SIGSTOP)
    children = family(process)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    all_gone(children)
    assert not datasets.versions(str(tmp_path))
    cli("build", source, tmp_path, *options)
    assert shardline.open(tmp_path).manifest == unbroken
    assert shardline.verify(tmp_path, workers=1) == []
    assert not list(tmp_path.rglob("*.tmp"))


def test_a_resumed_build_keeps_finished_shards(sources, tmp_path):
    process = start("build", "dots", tmp_path, *DOTS, "--workers", 1)
    wait_for(lambda: list(tmp_path.glob(".shardline/work/writing/*.arrow")), pause=0.005)
    process.kill()
    process.wait()
    finished = min(tmp_path.glob("v*/*.tfrecord"), key=os.path.getmtime)
    stamp = finished.stat().st_mtime_ns
    assert build("dots", tmp_path, examples=DOTS[1]).manifest == sources[0][2]
    assert finished.stat().st_mtime_ns == stamp


def test_running_out_of_room_keeps_the_previous_version(tmp_path):
    previous = build("dots", tmp_path, examples=100)
    before = contents(previous)

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    failed = cli("build", "dots", tmp_path, "--examples", 1000, status=1, preexec_fn=small_disk)
    assert "Free some space" in failed.stderr
    assert contents(shardline.open(tmp_path)) == before
    assert len(build("dots", tmp_path, examples=1000).index) == 1000


def test_a_file_that_changes_in_the_middle_publishes_nothing(tmp_path):
    source = class_folders(tmp_path / "source")

    def undermine(name, work):
        if name == "write":
            put(source / "cat/0.jpg", photo(123))
        return work()

    with pytest.raises(SourceChangedError, match="cat/0.jpg changed"):
        job.build(make_spec(source, ["runner"], {"workers": 1}), str(tmp_path / "out"), undermine)
    assert not datasets.versions(str(tmp_path / "out"))
    assert build(source, tmp_path / "out").manifest == build(source, tmp_path / "fresh").manifest


def test_two_builds_into_one_place_take_turns(tmp_path):
    processes = [
        start("build", "dots", tmp_path, "--examples", count, "--workers", 1)
        for count in (500, 700)
    ]
    assert [process.wait() for process in processes] == [0, 0]
    versions = [shardline.open(tmp_path / name) for name in datasets.versions(str(tmp_path))]
    assert sorted(len(version.index) for version in versions) == [500, 700]
    assert all(shardline.verify(version, workers=1) == [] for version in versions)
