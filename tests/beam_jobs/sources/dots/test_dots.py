import numpy as np
import pytest
from support import WHOLE, build, checksums, photo, put

import shardline
from shardline.errors import InputError

PALETTE = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}


def pixels_by_name(dataset):
    return {row["name"]: np.asarray(dataset.pixels(row)) for row in dataset.index.to_pylist()}


def test_golden_split_order_and_bytes(dots):
    """If this fails, a seed no longer gives what it gave: that needs a changelog entry."""
    rows = dots.index.to_pylist()
    scenes = {
        s: sorted({int(r["name"][5:]) // 10 for r in rows if r["split"] == s})
        for s in ("val", "test")
    }
    assert scenes == {"val": [6, 9, 12, 35], "test": [3, 5, 10, 11]}
    assert [row["name"] for row in rows[:4]] == ["dots/235", "dots/315", "dots/274", "dots/236"]
    assert dots.shards()[0].checksum == "e19407794553539644343bd7639316b3"


def test_boxes_are_exactly_the_coloured_pixels(tmp_path):
    dataset = build(
        "dots",
        tmp_path,
        examples=60,
        dots_per_image=5,
        dot_size=3,
        image_size=40,
        background="black",
    )
    counts = set()
    for row in dataset.index.to_pylist():
        expected = np.zeros((40, 40, 3), np.uint8)
        corners = np.rint(np.reshape(row["boxes"], (-1, 4)) * 40).astype(int)
        for (top, left, bottom, right), label in zip(corners, row["classes"], strict=True):
            expected[top:bottom, left:right] = PALETTE[dataset.manifest.classes[label]]
        assert (np.asarray(dataset.pixels(row)) == expected).all()
        assert expected.any(axis=2).sum() == 9 * len(corners)
        counts.add(len(corners))
    assert counts == {1, 2, 3, 4, 5}


def test_an_example_depends_on_the_seed_and_its_number_alone(dots, tmp_path):
    every = pixels_by_name(dots)
    few = pixels_by_name(
        build("dots", tmp_path / "few", examples=30, image_size=32, encoding="png")
    )
    assert all((image == every[name]).all() for name, image in few.items())
    other = pixels_by_name(build("dots", tmp_path / "other", examples=30, image_size=32, seed=1))
    assert not any((image == every[name]).all() for name, image in other.items())


def test_a_scene_shares_its_background(tmp_path):
    put(tmp_path / "photos/a.png", photo(1, (200, 150)))
    put(tmp_path / "photos/b.jpg", photo(2, (20, 15)))
    settings = {"examples": 6, "frames_per_scene": 2, "image_size": 32, "split": WHOLE}
    images = pixels_by_name(
        build("dots", tmp_path / "out", background=tmp_path / "photos", **settings)
    )

    def differing(a, b):
        return (images[f"dots/{a}"] != images[f"dots/{b}"]).any(axis=2).sum()

    assert 0 < differing(0, 1) <= 2 * 25 < differing(1, 2)


def test_any_worker_count_gives_the_same_bytes(dots, tmp_path):
    again = shardline.build("dots", tmp_path, examples=400, image_size=32, workers=3)
    assert checksums(again) == checksums(dots)
    assert len(again.manifest.splits["train"].shards) == 8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"examples": 20}, "Too few identities.*2 identities"),
        ({"colors": ["red", "blurple"]}, "blurple"),
        ({"colors": ["red", "#f00"]}, "twice"),
        ({"dots_per_image": 90}, "do not fit"),
        ({"background": "nowhere.jpg"}, "no photo"),
    ],
)
def test_bad_settings_publish_nothing(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        build("dots", tmp_path, **settings)
    assert not list(tmp_path.glob("v*"))
