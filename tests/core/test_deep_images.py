"""Images with more bits or more bands than a photo has."""

import io
import struct

import cv2
import numpy as np
import pytest
from PIL import Image
from support import WHOLE, build, encoded, findings, photo, put

import shardline
from shardline.errors import InputError
from shardline.imaging import images
from shardline.imaging.depth import Levels


def grey(seed):
    return np.asarray(photo(seed, (32, 24)).convert("L")).astype(np.uint16)


def saved(root, arrays, kind="png"):
    for name, array in arrays.items():
        put(root / "ab"[name % 2] / f"{name}.{kind}", Image.fromarray(array))
    return root


def stored(dataset):
    rows = dataset.index.to_pylist()
    return {int(r["name"][2]): np.asarray(dataset.pixels(r)).astype(int) for r in rows}


def test_a_dataset_has_one_scale_and_keeps_it(tmp_path):
    source = saved(tmp_path / "in", {0: grey(0) * 16, 1: grey(1) * 16, 2: grey(2) * 4})
    first = build(source, tmp_path / "out", split=WHOLE)
    assert first.manifest.levels == (0, 4095)
    assert np.abs(stored(first)[0] - grey(0)).max() <= 1
    assert np.abs(stored(first)[2] - grey(2) / 4).max() <= 1

    saved(source, {3: grey(3) * 64})
    with pytest.raises(InputError, match=r"leave the dataset's scale(?s:.*)--levels=0,16383"):
        build(source, tmp_path / "out", split=WHOLE)
    wider = build(source, tmp_path / "out", split=WHOLE, levels=[0, 16383])
    assert np.abs(stored(wider)[0] - grey(0) / 4).max() <= 1


@pytest.mark.parametrize("kind", [np.int32, np.float32])
def test_eight_bits_in_thirty_two(tmp_path, kind):
    source = saved(tmp_path / "in", {i: grey(i).astype(kind) for i in range(2)}, "tif")
    assert np.array_equal(stored(build(source, tmp_path / "out", split=WHOLE))[1], grey(1))


def test_images_that_would_come_out_flat_stop_the_build(tmp_path):
    source = saved(tmp_path / "in", {i: grey(i) + 30_000 for i in range(2)})
    with pytest.raises(InputError, match=r"nearly all black, white or grey.*--levels=300\d\d,30"):
        build(source, tmp_path / "out", split=WHOLE)
    dataset = build(source, tmp_path / "out", split=WHOLE, levels=[30_000, 30_255])
    assert np.array_equal(stored(dataset)[1], grey(1))


@pytest.mark.parametrize("ending", [".png", ".tif"])
def test_twelve_bit_colour(ending):
    true = np.asarray(photo(0))
    content = cv2.imencode(ending, true[..., ::-1] * np.uint16(16))[1].tobytes()
    assert np.abs(np.asarray(images.decode(content, levels=None)) - true.astype(int)).max() <= 1


def test_a_model_predicts_on_the_scale_of_its_dataset(tmp_path):
    arrays = {i: grey(i) * (4, 16)[i % 2] for i in range(24)}
    source = saved(tmp_path / "in", arrays)
    dataset = build(source, tmp_path / "data")
    model = shardline.train(dataset, tmp_path / "model", epochs=1)
    put(tmp_path / "same.png", Image.fromarray(np.rint(arrays[0] / 4095 * 255).astype(np.uint8)))
    deep, plain = shardline.predict(model, [source / "a/0.png", tmp_path / "same.png"])
    assert deep | {"input": ""} == plain | {"input": ""}
    with pytest.raises(InputError, match="--levels=0,4095"):
        shardline.evaluate(model, build(source, tmp_path / "other", levels=[0, 9000]))
    with pytest.raises(images.ImageError, match="brighter than the model's scale"):
        images.for_model(encoded(Image.fromarray(grey(0) * 257), "png"), Levels(0, 4095))


@pytest.mark.parametrize("kind", ["tiff", "premultiplied tiff", "png"])
def test_a_fourth_band_is_not_transparency(kind):
    (image := photo(0)).putalpha(photo(1).convert("L").point(lambda value: value // 2))
    content = encoded(image, kind.split()[-1])
    if "premultiplied" in kind:
        tag = struct.pack("<HHI", 338, 3, 1)
        assert tag + b"\2" in content
        content = content.replace(tag + b"\2", tag + b"\1")
    assert np.array_equal(images.decode(content), photo(0))


def test_a_cut_out_tiff_is_laid_over_white():
    (image := Image.new("RGBA", (8, 8))).paste((9, 9, 9, 255), (0, 0, 2, 2))
    assert images.decode(encoded(image, "tiff")).getextrema() == ((9, 255),) * 3


def test_bands_as_pages_are_refused(tmp_path):
    first, *others = photo(0).split()
    first.save(stream := io.BytesIO(), "tiff", save_all=True, append_images=others)
    put(saved(tmp_path / "in", {0: grey(0), 1: grey(1)}) / "a/bands.tif", stream.getvalue())
    found = findings(build(tmp_path / "in", tmp_path / "out", split=WHOLE, max_rejected=0.5))
    assert ["pages are bands" in f["reason"] for f in found if f["action"] == "rejected"] == [True]
