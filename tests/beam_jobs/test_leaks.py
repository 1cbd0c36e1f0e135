"""Identities, copies, and the audit."""

import shutil

import pytest
from PIL import Image
from support import build, class_folders, encoded, photo, put, splits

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


def frames(pattern, count=6, each=5):
    return [
        pattern.format(who=who, i=i, c="ab"[i % 2], C="ab"[who % 2])
        for who in range(count)
        for i in range(each)
    ]


def of_names(folder, names):
    for seed, name in enumerate(names):
        put(folder / "source" / name, photo(seed, (24, 24)))
    return build(folder / "source", folder / "out")


@pytest.mark.parametrize(
    "pattern",
    [
        "{c}/Subject {who}/{i}.png",
        "Subject {who}/{c}/walk{who}{c}_frame_{i}.png",
        "patient_{who}/{c}/{i}.png",
        "{C}/walk{who}/frame_{i:06}.png",
        "{C}/MOT-{who}/img1/{i:06}.png",
    ],
)
def test_folders_give_identities(tmp_path, pattern):
    dataset = of_names(tmp_path, names := frames(pattern))
    found = identities(dataset)
    assert len(set(found.values())) == len({(i // 5, found[n]) for i, n in enumerate(names)}) == 6
    assert dataset.manifest.classes == ["a", "b"]
    assert dataset.manifest.notes[0].startswith("Took each of 6 folders")


@pytest.mark.parametrize(
    "pattern",
    [
        "kind{who}/{i:06}.png",
        "kind{who}/frame_{i}.png",
        "person{who}/{i}.png",
        "{C}/set{who}/{i}.png",
    ],
)
def test_classes_and_numbered_photos_are_no_identities(tmp_path, pattern):
    assert len(set(identities(of_names(tmp_path, frames(pattern))).values())) == 30


def test_a_guess_that_leaves_too_few_identities_is_dropped_at_every_build(tmp_path):
    for each in (10, 12):
        names = sorted(frames("{c}/patient{who}/{i}.png", 2, each), key=lambda name: len(name))
        dataset = of_names(tmp_path, names)
        assert len(dataset) == 2 * each
        assert "too few" in dataset.manifest.notes[0]


def test_videos_that_are_numbered_afresh_in_each_split_stay_there(tmp_path):
    names = [n for s in ("train", "val", "test") for n in frames(s + "/{C}/{who}/frame{i}.png", 4)]
    assert splits(of_names(tmp_path, names)) == {name: name.split("/")[0] for name in names}
