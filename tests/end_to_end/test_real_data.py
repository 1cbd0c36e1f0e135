"""Public datasets as their authors laid them out, with no options."""

import functools
from pathlib import Path

import pytest
from support import boxes, build, splits

import shardline

# Examples, objects and classes.
COUNTS = {
    "voc_bccd": (364, 4886, 3),
    "csv_raccoon": (200, 217, 1),
    "coco_rbc": (240, 5638, 2),
    "coco_nuts": (18, 165, 3),
    "yolo_cones": (1462, 3422, 2),
    "yolo_empire": (73, 73, 1),
    "folders_signdigits": (2062, 0, 10),
    "idx_mnist": (10_000, 0, 10),
    "tfrecord_tfds_mnist": (10_000, 0, 10),
    "pima": (768, 0, 2),
}


@pytest.fixture(scope="module")
def built(real, tmp_path_factory):
    return functools.cache(lambda name: build(real / name, tmp_path_factory.mktemp("real")))


@pytest.mark.parametrize("name", COUNTS)
def test_counts_and_verify(built, name):
    manifest = built(name).manifest
    totals = (
        sum(getattr(info, what) for info in manifest.splits.values())
        for what in ("examples", "objects")
    )
    assert (*totals, len(manifest.classes)) == COUNTS[name]
    assert list(manifest.splits) == ["train", "val", "test"]
    assert shardline.verify(built(name), workers=1) == []


def test_a_published_split_is_mended_with_few_moves(built, real):
    lists = real / "voc_bccd/BCCD/ImageSets/Main"
    placed = built("voc_bccd").index.select(["name", "split"]).to_pylist()
    stems = {
        split: (lists / f"{split}.txt").read_text().split() for split in ("train", "val", "test")
    }
    moved = [row for row in placed if Path(row["name"]).stem not in stems[row["split"]]]
    assert 0 < len(moved) <= shardline.audit(real / "voc_bccd", workers=1)["leaked_examples"]


def test_raccoons_agree_in_three_formats_and_their_copies_are_joined(built):
    from_xml, from_records = (
        boxes(built("csv_raccoon")),
        boxes(built("csv_raccoon/data/test.record")),
    )
    assert from_xml == boxes(built("csv_raccoon/data/raccoon_labels.csv"))
    assert len(from_records) == 40
    assert from_records.items() <= from_xml.items()
    identity = {row["name"]: row["identity"] for row in built("csv_raccoon").index.to_pylist()}
    for copies in ((21, 45), (50, 52, 74)):
        assert len({identity[f"images/raccoon-{n}.jpg"] for n in copies}) == 1


def test_look_alikes_are_not_joined(built):
    for name in ("folders_signdigits", "idx_mnist"):
        assert all(
            info.identities == info.examples for info in built(name).manifest.splits.values()
        )


def test_both_mnists_have_the_same_pixels_and_labels(built):
    def content(name):
        batches = (
            b
            for split in ("train", "val", "test")
            for b in shardline.batches(built(name), split, batch_size=500)
        )
        return sorted(
            (image.tobytes(), label)
            for batch in batches
            for image, label in zip(*batch, strict=True)
        )

    assert content("idx_mnist") == content("tfrecord_tfds_mnist")


def test_every_held_out_frame_of_the_cones_leaks_and_none_of_ours(real, built):
    assert shardline.audit(real / "yolo_cones", workers=1)["leaked_examples"] == 187
    videos = {
        (name.split("/")[-1].split("_mp4")[0], split)
        for name, split in splits(built("yolo_cones")).items()
    }
    assert len(videos) == 6
