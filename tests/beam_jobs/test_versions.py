"""Growing a dataset, checking it and mending it."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import (
    build,
    checksums,
    class_folders,
    contents,
    faults,
    flip_a_byte,
    labels,
    photo,
    put,
    splits,
)

import shardline
from shardline import dataset as datasets
from shardline.beam_jobs.versions.prune import prune
from shardline.dataset import summary
from shardline.errors import CheckError, InputError


@pytest.fixture
def source(tmp_path):
    return class_folders(tmp_path / "source", range(200))


def jobs(caplog):
    return {
        record.progress[0]: record.progress[2]
        for record in caplog.records
        if hasattr(record, "progress")
    }


def test_growing_moves_nothing_and_redoes_little(source, tmp_path, caplog):
    first = build(source, tmp_path / "out")
    caplog.set_level("INFO", "shardline")
    assert build(source, tmp_path / "out").path == first.path
    assert not jobs(caplog)

    class_folders(source, range(200, 206), ("ant",))
    (source / "cat/0.jpg").unlink()
    (source / "cat/2.jpg").rename(source / "dog/2.jpg")
    second = build(source, tmp_path / "out")
    assert jobs(caplog)["Checking images"] <= 2  # Of 16 in the first build.
    assert second.manifest.classes == ["cat", "dog", "ant"]
    before, after = splits(first), splits(second)
    assert all(after[name] == split for name, split in before.items() if name in after)
    assert after["dog/2.jpg"] == before["cat/2.jpg"]
    inodes = [{os.stat(d.file(shard)).st_ino for shard in d.shards()} for d in (first, second)]
    assert len(inodes[0] - inodes[1]) <= 2
    changes = summary.difference(first, second)
    assert [changes["changes"][kind]["examples"] for kind in ("added", "removed", "moved")] == [
        6,
        1,
        0,
    ]
    assert changes["drift"]["classes"] == pytest.approx(6 / 205)

    assert prune(str(tmp_path / "out"), keep=1) == [first.manifest.version]
    assert shardline.verify(second, workers=1) == []
    put(source / "cat/back again.jpg", photo(0))
    assert splits(build(source, tmp_path / "out"))["cat/back again.jpg"] == before["cat/0.jpg"]


def test_touched_files_make_no_version_and_an_edited_label_does(tmp_path):
    class_folders(tmp_path / "source", range(30), ("images",))
    table = "file,label\n" + "".join(f"{i}.jpg,{'ab'[i % 2]}\n" for i in range(30))
    put(tmp_path / "source/labels.csv", table)
    first = build(tmp_path / "source", tmp_path / "out")
    for path in (tmp_path / "source").rglob("*.*"):
        path.touch()
    assert build(tmp_path / "source", tmp_path / "out").path == first.path
    put(tmp_path / "source/labels.csv", table.replace("\n0.jpg,a", "\n0.jpg,b"))
    second = build(tmp_path / "source", tmp_path / "out")
    assert labels(second) == labels(first) | {"images/0.jpg": "b"}
    assert summary.difference(first, second)["changes"]["relabelled"]["some"] == ["images/0.jpg"]


def test_batches_stay_mixed_after_many_additions_of_one_class(source, tmp_path):
    build(source, tmp_path / "out")
    for night in range(8):
        class_folders(source, range(1000 + 8 * night, 1008 + 8 * night), ("ant",))
        dataset = build(source, tmp_path / "out")
    shares = [np.mean(batch == 2) for _, batch in shardline.batches(dataset, drop_remainder=True)]
    assert 0 < min(shares) <= max(shares) < 0.55
    assert len(dataset.manifest.splits["train"].shards) <= 16


def test_an_example_that_would_join_two_splits_is_left_out(tmp_path):
    for i in range(60):
        put(tmp_path / f"source/{'ab'[i % 2]}/p{i // 3}/{i}.jpg", photo(i))
    first = splits(build(tmp_path / "source", tmp_path / "out", identity="folder"))
    trained, tested = (
        next(Path(n) for n, s in first.items() if s == split) for split in ("train", "test")
    )
    shutil.copy(tmp_path / "source" / tested, tmp_path / "source" / trained.with_name("0 copy.jpg"))
    second = build(tmp_path / "source", tmp_path / "out", identity="folder")
    assert splits(second) == first
    assert faults(second) == {(str(trained.with_name("0 copy.jpg")), "ignored", "joins two splits")}


def test_other_rules_or_other_data_need_resplit(source, tmp_path):
    first = build(source, tmp_path / "out")
    for other_source, settings in (
        (source, {"seed": 1}),
        (source, {"identity": "file"}),
        ("dots", {}),
    ):
        with pytest.raises(InputError, match="--resplit"):
            build(other_source, tmp_path / "out", **settings)
    assert splits(build(source, tmp_path / "out", seed=1, resplit=True)) != splits(first)


def test_others_folders_are_left_alone(source, tmp_path):
    put(tmp_path / "mine/thesis.txt", "years of work")
    with pytest.raises(InputError, match="holds other files, such as thesis.txt"):
        build(source, tmp_path / "mine")
    with pytest.raises(InputError, match="inside the source"):
        build(source, source / "out")
    assert os.listdir(tmp_path / "mine") == ["thesis.txt"]
    assert sorted(os.listdir(source)) == ["cat", "dog"]


@pytest.mark.parametrize("kind", ["files", "dots", "table"])
def test_verify_names_each_damaged_shard_and_repair_restores_the_bytes(source, tmp_path, kind):
    table = put(
        tmp_path / "t.csv",
        "x,y,label\n" + "".join(f"{i},{'uv'[i % 2]},{i % 3}\n" for i in range(400)),
    )
    given, settings = {
        "files": (source, {"resize": 64}),
        "dots": ("dots", {"examples": 200, "image_size": 16}),
        "table": (table, {}),
    }[kind]
    dataset = build(given, tmp_path / "out", **settings)
    whole, files = contents(dataset), [dataset.file(shard) for shard in dataset.shards()]
    flip_a_byte(files[0])
    os.truncate(files[1], 100)
    os.unlink(files[2])
    with pytest.raises(
        CheckError,
        match="00000-of.* is damaged.*\n.*00001-of.* has 100 bytes.*\n.*00002-of.* is missing",
    ):
        shardline.verify(dataset, workers=1)
    assert len(shardline.verify(dataset, repair=True, workers=1)) == 3
    assert contents(dataset) == whole


def test_repair_refuses_a_changed_source_and_a_build_does_not_reuse_damage(source, tmp_path):
    first = build(source, tmp_path / "out")
    flip_a_byte(first.file(first.shards()[0]))
    name = first.index["name"][0].as_py()
    original = (source / name).read_bytes()
    put(source / name, photo(999))
    with pytest.raises(CheckError, match=f"{name} has changed"):
        shardline.verify(first, repair=True, workers=1)
    put(source / name, original)
    second = build(source, tmp_path / "out")
    assert shardline.verify(second, workers=1) == []
    assert set(checksums(second).values()) == set(checksums(first).values())


def test_a_later_format_or_a_damaged_manifest_is_named(dots, tmp_path):
    shutil.copytree(dots.path, copy := tmp_path / "copy")
    text = (copy / "manifest.json").read_text()
    put(copy / "manifest.json", text.replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(InputError, match="Upgrade"):
        datasets.open_dataset(copy)
    put(copy / "manifest.json", text[:99])
    with pytest.raises(CheckError, match="manifest.json is damaged"):
        datasets.open_dataset(copy)


def test_what_another_release_remembered_is_dropped(tmp_path):
    source, out = class_folders(tmp_path / "source"), tmp_path / "out"
    first = build(source, out)
    for memory in list((out / ".shardline").glob("*.arrow")):
        memory.rename(memory.with_name(memory.name.replace(shardline.__version__, "0.0.1")))
    assert build(source, out).path == first.path
    assert {path.stem.rpartition("-")[2] for path in (out / ".shardline").glob("*.arrow")} == {
        shardline.__version__
    }
