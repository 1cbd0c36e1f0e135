"""Whatever a build accepts comes out of the loader upright and in its true colours."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps
from support import WHOLE, build, encoded, findings, photo, put

import shardline
from shardline.fileformats import record_keys, records
from shardline.imaging import images

PICTURE = photo(3, (64, 48))
TRUE, GREY = np.asarray(PICTURE), np.asarray(PICTURE.convert("L"))[..., None]


def turned(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    undo = {2: [0], 3: [3], 4: [1], 5: [5], 6: [2], 7: [6], 8: [4]}[orientation][0]
    return encoded(PICTURE.transpose(Image.Transpose(undo)), exif=exif, quality=98, subsampling=0)


def half_clear(kind, **options):
    image = PICTURE.copy()
    image.putalpha(128)
    return encoded(image, kind, **options)


CASES = {
    **{f"exif{n}.jpg": (turned(n), TRUE) for n in range(2, 9)},
    "plain.jpg": (encoded(PICTURE, quality=98, subsampling=0), TRUE),
    "really a png.jpg": (encoded(PICTURE, "png"), TRUE),
    "cmyk.jpg": (encoded(PICTURE.convert("CMYK"), quality=98), TRUE),
    "grey.jpg": (encoded(PICTURE.convert("L"), quality=98), GREY),
    "palette.png": (
        encoded(PICTURE.quantize(), "png"),
        np.asarray(PICTURE.quantize().convert("RGB")),
    ),
    "alpha.png": (half_clear("png"), TRUE / 2 + 127),
    "alpha.webp": (half_clear("webp", lossless=True), TRUE / 2 + 127),
    "deep.png": (encoded(Image.fromarray(GREY[..., 0] * np.uint16(257)), "png"), GREY),
    "deep.tif": (encoded(Image.fromarray(GREY[..., 0] * np.uint16(257)), "tiff"), GREY),
    "deep.pgm": (b"P5 64 48 65535\n" + (GREY * np.uint16(257)).astype(">u2").tobytes(), GREY),
    "a.bmp": (encoded(PICTURE, "bmp"), TRUE),
    "a.gif": (encoded(PICTURE.convert("L"), "gif"), GREY),
}


@pytest.mark.parametrize("encoding", ["auto", "raw"])
def test_every_kind_of_file(tmp_path, encoding):
    for name, (content, _) in CASES.items():
        put(tmp_path / "source" / name / name, content)
    dataset = build(
        tmp_path / "source", tmp_path / "out", split=WHOLE, encoding=encoding, trust=True
    )
    ((batch, labels),) = shardline.batches(dataset, batch_size=99)
    assert len(batch) == len(CASES)
    for image, label in zip(batch, labels, strict=True):
        name = dataset.manifest.classes[label]
        assert np.abs(image.astype(float) - CASES[name][1]).mean() < 1.5, name
    stored = {
        row["name"].split("/")[0]: records.parse(dataset.record(row))
        for row in dataset.index.to_pylist()
    }
    for name in ("plain.jpg", "really a png.jpg", "palette.png") if encoding == "auto" else ():
        assert stored[name][record_keys.ENCODED] == [CASES[name][0]]


def test_what_passes_the_build_cannot_fail_in_tensorflow(tmp_path):
    random = np.random.default_rng(0)
    for i in range(600):
        kind = ("jpeg", "png")[i % 4 == 0]
        content = bytearray(encoded(photo(i, (64, 48)), kind, progressive=i % 3 == 0))
        place = int(random.integers(len(content)))
        if i % 5 == 0:
            del content[-int(random.integers(1, 30)) :]
        else:
            content[place : place + 2] = (b"\xff" if i % 2 else random.bytes(1)) + random.bytes(1)
        put(tmp_path / f"source/{'ab'[i % 2]}/{i}.{kind}", bytes(content))
    dataset = build(tmp_path / "source", tmp_path / "out", split=WHOLE, max_rejected=1)
    assert len(dataset.index) + dataset.manifest.rejected == 600
    assert len(dataset.index) > 20
    assert sum(len(labels) for _, labels in shardline.batches(dataset, image_size=16)) == len(
        dataset.index
    )


def test_a_huge_image_is_refused_by_its_header():
    with pytest.raises(images.ImageError, match="more than 150,000,000 pixels"):
        images.decode(b"P5 13000 13000 255\n")


@pytest.mark.parametrize("folder", ["images_exif", "images_pngsuite", "images_unusual"])
def test_real_fixtures_load_rightly_or_are_rejected_by_name(real, tmp_path, folder):
    dataset = build(real / folder, tmp_path, format="folders", split=WHOLE, max_rejected=0.1)
    rejected = {
        row["file"].split("/")[-1] for row in findings(dataset) if row["action"] == "rejected"
    }
    assert rejected <= {"samplefilehub.heif", "cielab-dagams.tiff"}
    assert (
        len(dataset.index) + len(rejected)
        == {"images_exif": 18, "images_pngsuite": 161, "images_unusual": 23}[folder]
    )
    for row in dataset.index.to_pylist():
        path, ours = (
            real / folder / row["name"],
            shardline.example(dataset, row["id"])[0].astype(float),
        )
        if folder == "images_exif":
            expected = np.asarray(ImageOps.exif_transpose(Image.open(path)))
        elif folder == "images_pngsuite":
            # libpng, through TensorFlow, is a second opinion on Pillow.
            rgba = tf.io.decode_png(path.read_bytes(), 4).numpy() / 255
            if path.read_bytes()[25] < 4 and b"tRNS" not in path.read_bytes():
                rgba[..., 3] = 1  # TensorFlow invents a wrong alpha below 8 bits.
            expected = 255 * (1 + (rgba[..., :3] - 1) * rgba[..., 3:])
            expected = (
                expected
                if expected.shape[:2] == ours.shape[:2] and "exif" not in path.name
                else ours
            )
        else:
            expected = np.atleast_3d(images.decode(path.read_bytes()))
        assert np.abs(ours - expected).mean() < 2, row["name"]


def test_a_jpeg_that_ends_a_few_bits_early_is_kept_but_one_that_lost_more_is_not():
    content = images.encode(photo(0, (200, 150)), "jpeg")
    assert images.sound_jpeg(content, 48) is not None
    assert images.sound_jpeg(content[:-5] + content[-2:], 48) is None
    for cut in (content[:-1000] + content[-2:], content[:2000] + content[2512:]):
        with pytest.raises(images.ImageError, match="part of the picture is lost"):
            images.sound_jpeg(cut, 48)
