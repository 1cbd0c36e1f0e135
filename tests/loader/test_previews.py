"""The previews of large JPEGs spare the decoding, and change no pixel."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from support import WHOLE, build, encoded, flip_a_byte, put

import shardline
from shardline.dataset import previews

SIDEWAYS = Image.Exif()
SIDEWAYS[ExifTags.Base.Orientation] = 6
WAYS_TO_SAVE = [
    {},
    {"subsampling": 0},
    {"subsampling": 1},
    {"progressive": True},
    {"exif": SIDEWAYS},
]


def large(seed, size=(1403, 1001)):
    noise = np.random.default_rng(seed).integers(0, 256, (size[1] // 4, size[0] // 4, 3), np.uint8)
    return Image.fromarray(noise).resize(size)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for seed, options in enumerate(WAYS_TO_SAVE):
        put(folder / f"a/{seed}.jpg", encoded(large(seed), **options))
    put(folder / "b/grey.jpg", encoded(large(10).convert("L")))
    put(folder / "b/small.jpg", encoded(large(11, (640, 480))))
    put(folder / "b/smooth.jpg", encoded(Image.new("RGB", (1600, 1200), "teal")))
    return folder


def kept(dataset):
    return sorted(Path(previews.folder_for(dataset)).iterdir())


def pixels(dataset, **options):
    return next(iter(shardline.batches(dataset, image_size=64, **options)))[0]


@pytest.mark.parametrize("settings", [{}, {"copies": "exact"}, {"resize": 1380}])
def test_batches_are_the_same_without_them(source, tmp_path, settings):
    dataset = build(source, tmp_path, split=WHOLE, **settings)
    assert len(kept(dataset)) == len(WAYS_TO_SAVE) + 1
    with_previews = [pixels(dataset, channels=channels) for channels in (1, 3)]
    flip_a_byte(kept(dataset)[0])
    kept(dataset)[1].write_bytes(b"")
    np.testing.assert_array_equal(pixels(dataset), with_previews[1])
    shutil.rmtree(tmp_path / ".shardline")
    for channels, expected in zip((1, 3), with_previews, strict=True):
        np.testing.assert_array_equal(pixels(dataset, channels=channels), expected)


def test_the_loader_uses_them_only_for_small_sizes(source, tmp_path):
    dataset = build(source, tmp_path, split=WHOLE)
    (row,) = [row for row in dataset.index.to_pylist() if row["name"] == "a/0.jpg"]
    folder = previews.folder_for(dataset)
    previews.write(folder, row, 0 * previews.read(folder, row))
    for side, black_images in ((175, 1), (176, 0)):
        images, _ = next(iter(shardline.batches(dataset, image_size=side)))
        assert sum(not image.any() for image in images) == black_images


def test_the_preview_of_a_removed_photo_goes_too(source, tmp_path):
    own = shutil.copytree(source, tmp_path / "source")
    before = kept(build(own, tmp_path / "out", split=WHOLE))
    (own / "a/0.jpg").unlink()
    after = kept(build(own, tmp_path / "out", split=WHOLE))
    assert len(after) == len(before) - 1 and set(after) < set(before)
