"""Identities, copies, and the audit."""

import json
import shutil

import pytest
from PIL import Image
from support import build, class_folders, cli, encoded, photo, put, splits

import shardline
from shardline.beam_jobs.indexing import identity
from shardline.errors import InputError


def identities(dataset):
    return dict(zip(*dataset.index.select(["name", "identity"]).to_pydict().values(), strict=True))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("train/images/clip_mp4-12_jpg.rf.5ecf28d286133a442ea743d4b78cd3ab.jpg", "clip_mp4"),
        ("15_jpg.rf.c0303296ab7a975d5d800c2a0c5a631f.jpg", "15"),
        ("a/Walk_frame_0007.png", "walk"),
        ("a/IMG_0012.jpg", None),
        ("frame_0007.png", None),
    ],
)
def test_what_a_name_says(name, expected):
    assert identity.from_name(name) == expected


@pytest.mark.parametrize("rule", ["folder", r"/(p\d+)/"])
def test_a_person_stays_whole_across_classes_and_the_sources_splits(tmp_path, rule):
    for i in range(60):
        put(
            tmp_path
            / f"source/{('train', 'train', 'test')[i % 3]}/{'ab'[i % 2]}/p{i // 6}/{i}.jpg",
            photo(i),
        )
    dataset = build(tmp_path / "source", tmp_path / "out", identity=rule)
    assert len({(name.split("/")[2], split) for name, split in splits(dataset).items()}) == 10
    assert set(dataset.manifest.splits) == {"train", "val", "test"}
    assert "spreads 10 identities" in dataset.manifest.notes[0]


def test_an_identity_that_fits_nothing_is_named(tmp_path):
    with pytest.raises(InputError, match='no column "patient"'):
        build(class_folders(tmp_path / "source"), tmp_path / "out", identity="patient")


def test_copies_join_and_look_alikes_do_not(tmp_path):
    root = class_folders(tmp_path / "source", range(20), size=(320, 240))
    shutil.copy(root / "cat/0.jpg", root / "cat/same.jpg")
    put(root / "cat/worse.jpg", encoded(photo(2, (320, 240)), quality=60))
    put(root / "cat/half.png", photo(4, (320, 240)).resize((160, 120), Image.Resampling.LANCZOS))
    for i in range(6):
        frame = photo(77, (320, 240))
        frame.paste("black", (20 + 30 * i, 100, 26 + 30 * i, 106))
        frame.paste("white", (20 + 30 * i, 106, 26 + 30 * i, 112))
        put(root / f"dog/camera{i}.jpg", frame)
        put(root / f"dog/blank{i}.png", Image.new("RGB", (320, 240)))
    found = identities(build(root, tmp_path / "out"))
    assert [found[f"cat/{n}"] for n in ("same.jpg", "worse.jpg", "half.png")] == [
        found[f"cat/{i}.jpg"] for i in (0, 2, 4)
    ]
    assert len(set(found.values())) == 20 + 6 + 6


def test_folds_share_no_identity_and_each_is_test_once(tmp_path):
    dataset = build("dots", tmp_path, examples=200, image_size=16, folds=5)
    assert [info.identities for info in dataset.manifest.splits.values()] == [4] * 5
    for fold in range(5):
        parts = [dataset.stored_splits(split, fold) for split in ("train", "val", "test")]
        assert sorted(name for part in parts for name in part) == list(dataset.manifest.splits)
        assert parts[2] == [f"fold{fold}"]


def test_audit_finds_each_kind_and_our_build_has_none(tmp_path):
    root = tmp_path / "source"
    class_folders(root / "train", range(20), size=(320, 240))
    class_folders(root / "test", range(20, 30, 2), size=(320, 240))
    shutil.copy(root / "train/dog/1.jpg", root / "test/cat/<script>.jpg")
    put(root / "test/cat/small.jpg", photo(2, (160, 120)))
    put(root / "train/cat/clip_mp4-1.jpg", photo(40))
    put(root / "test/cat/clip_mp4-2.jpg", photo(41))
    result = json.loads(
        cli("audit", root, "--json", "--page", tmp_path / "page.html", status=1).stdout
    )

    def names(kind):
        return [sorted(end["name"] for end in pair) for pair in result[kind]]

    assert result["leaked_examples"] == 3
    assert result["shared_identities"] == [
        {"identity": "clip_mp4", "examples": {"train": 1, "test": 1}}
    ]
    assert (
        names("exact_duplicates")
        == names("conflicting_labels")
        == [["test/cat/<script>.jpg", "train/dog/1.jpg"]]
    )
    assert names("near_duplicates") == [["test/cat/small.jpg", "train/cat/2.jpg"]]
    assert result["splits"]["test"]["missing_classes"] == ["dog"]
    page = (tmp_path / "page.html").read_text()
    assert "<script>" not in page
    assert page.count("<img") == 8

    assert shardline.audit(build(root, tmp_path / "clean"), workers=1)["leaked_examples"] == 0
    kept = build(root, tmp_path / "kept", split="source")
    assert kept.manifest.leaked_examples == shardline.audit(kept, workers=1)["leaked_examples"] == 3
