"""The search for copies as Beam work: divided in any way, and going on from the last build."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import build, encoded, put, scene, splits

from shardline.beam_jobs.copies import pairing
from shardline.beam_jobs.execution.executor import Executor
from shardline.beam_jobs.leaks import pictures
from shardline.errors import InputError
from shardline.runtime import storage


def joined(dataset):
    """The sets of files, by their stems, that share an identity."""
    found = {}
    for row in dataset.index.select(["name", "identity"]).to_pylist():
        found.setdefault(row["identity"], set()).add(Path(row["name"]).stem)
    return sorted(sorted(names) for names in found.values() if len(names) > 1)


EXPECTED = [["a", "cropped"], ["b", "on its side"], ["small", "small mirrored"]]


@pytest.fixture
def source(tmp_path):
    root = tmp_path / "source"
    for seed, name in enumerate("abcdefghijklmnopqrst"):
        put(root / ("cat", "dog")[seed % 2] / f"{name}.jpg", scene(seed))
    put(root / "cat/cropped.png", scene(0).crop((40, 30, 300, 220)))
    (exif := Image.Exif())[274] = 6
    put(root / "dog/on its side.jpg", encoded(scene(1).resize((651, 487)), exif=exif))
    put(root / "cat/small.png", small := scene(30).resize((32, 32)))
    put(root / "cat/small mirrored.png", ImageOps.mirror(small))
    return root


@pytest.fixture
def jobs(monkeypatch):
    """The units of each step that `Executor.run` is given."""
    seen, run = {}, Executor.run

    def noting(self, step, units, *rest):
        seen[step.title] = units
        return run(self, step, units, *rest)

    monkeypatch.setattr(Executor, "run", noting)
    return seen


def memory(out):
    return next((out / ".shardline").glob("copies-*")).read_bytes()


def test_the_search_gives_one_result_however_it_is_divided(source, tmp_path, monkeypatch, jobs):
    whole = build(source, tmp_path / "whole")
    assert joined(whole) == EXPECTED
    monkeypatch.setattr(pairing, "IMAGES_PER_UNIT", 7)
    monkeypatch.setattr(pairing, "RECORDS_PER_UNIT", 150)
    monkeypatch.setattr(pairing, "BYTES_PER_ROUND", 120_000)
    divided = build(source, tmp_path / "divided")
    steps = "Sorting keypoints (3 of 3)", "Matching keypoints (3 of 3)", "Choosing pairs"
    assert min(len(jobs[step]) for step in steps) > 1
    assert memory(tmp_path / "divided") == memory(tmp_path / "whole")
    assert splits(divided) == splits(whole)


def test_a_later_build_looks_only_at_new_images(source, tmp_path, jobs):
    build(source, out := tmp_path / "out", split={"train": 1})
    stored = set((out / ".shardline/features").iterdir())
    put(source / "cat/turned.jpg", scene(2).rotate(40))
    expected = sorted([*EXPECTED, ["c", "turned"]])
    assert joined(build(source, out, split={"train": 1})) == expected
    (added,) = set((out / ".shardline/features").iterdir()) - stored
    assert added.stat().st_size < 20_000
    (unit,) = jobs["Comparing look-alikes"]
    compared = unit.args[1]["images"]
    assert any((compared == image).any(axis=1).all() for image in np.unique(compared))

    # What the workspace has lost costs time and nothing else.
    shutil.rmtree(out / ".shardline/features")
    put(source / "dog/flipped.jpg", ImageOps.flip(scene(3)))
    assert joined(build(source, out, split={"train": 1})) == sorted([*expected, ["d", "flipped"]])


def test_workers_describe_the_images_that_are_compared_with_departed_ones(
    source, tmp_path, monkeypatch, jobs
):
    monkeypatch.setattr(pictures, "MOST_CALLS_IN_DRIVER", 0)
    before = splits(build(source, out := tmp_path / "out"))
    held_out = {n: split for n, split in before.items() if split != "train" and len(n) == 9}
    for name in held_out:
        put(source / f"{name}.png", Image.open(source / name).rotate(20))
        (source / name).unlink()
    after = splits(build(source, out))
    assert {name: after[f"{name}.png"] for name in held_out} == held_out != {}
    assert jobs["Describing images"]


def test_sources_past_the_limits_are_refused(source, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_FILES", 23)
    with pytest.raises(InputError, match="over 23 files"):
        build(source, tmp_path / "out")
    monkeypatch.setattr(storage, "MAX_FILES", 24)
    monkeypatch.setattr("shardline.beam_jobs.copies.pictures.MOST_SEARCHED", 21)
    with pytest.raises(InputError, match="up to 21 images, and there are 22"):
        build(source, tmp_path / "out")


def test_exact_takes_no_features_and_the_search_can_be_turned_on_later(source, tmp_path):
    assert joined(build(source, out := tmp_path / "out", copies="exact")) == []
    assert not (out / ".shardline/features").exists()
    assert joined(build(source, out, resplit=True)) == EXPECTED
