"""Which reading of a source wins, and when a build stops to ask."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import box_of, boxes, build, class_folders, cli, labels, photo, put, voc, voc_xml

from shardline.errors import InputError
from shardline.fileformats import tfrecord

SEEDS = range(12)


def images(root, seeds):
    for i in seeds:
        put(root / f"JPEGImages/{i}.jpg", photo(i))


def coco(root, seeds=SEEDS, shift=0):
    images(root, seeds)
    drawn = [(i, *box_of(i)) for i in seeds]
    content = {
        "images": [{"id": i, "file_name": f"{i}.jpg"} for i in seeds],
        "categories": [{"id": name, "name": name} for name in ("cat", "dog")],
        "annotations": [
            {"image_id": i, "category_id": name, "bbox": [a + shift, b, c - a, d - b]}
            for i, name, a, b, c, d in drawn
        ],
    }
    return put(root / "boxes.json", json.dumps(content)).parent


def yolo(root, seeds=SEEDS):
    images(root, seeds)
    for i in seeds:
        _, a, b, c, d = box_of(i)
        row = i % 2, (a + c) / 192, (b + d) / 144, (c - a) / 96, (d - b) / 72
        put(root / f"JPEGImages/{i}.txt", " ".join(map(str, row)))
    return root


def labelme(root, seeds=SEEDS):
    for i in seeds:
        name, a, b, c, d = box_of(i)
        shape = {"label": name, "shape_type": "rectangle", "points": [[a, b], [c, d]]}
        put(root / f"{i}.jpg", photo(i))
        put(root / f"{i}.json", json.dumps({"shapes": [shape]}))
    return root


def table(root, seeds=SEEDS):
    images(root, seeds)
    rows = "".join(f"{i}.jpg,{','.join(map(str, box_of(i)))}\n" for i in seeds)
    return put(root / "boxes.csv", f"file,class,xmin,ymin,xmax,ymax\n{rows}").parent


def features(root, seeds=SEEDS):
    rows = "".join(f"{i * i},{i % 7},{i % 2}\n" for i in range(5 * len(seeds)))
    return put(root / "rows.csv", f"a,b,label\n{rows}").parent


def records(root, seeds=SEEDS):
    built = build(class_folders(root.with_name("photos"), seeds), root.with_name("built"))
    shards = b"".join(Path(built.file(shard)).read_bytes() for shard in built.shards())
    return put(root / "all.tfrecord", shards).parent


def clutter(rng):
    """Groups of files that lie around real data."""
    guesses = "".join(f"{i}.jpg,{rng.choice(['cat', 'dog'])},{rng.random():.2f}\n" for i in SEEDS)
    epochs = "".join(f"{i},{rng.random():.3f},{i % 2}\n" for i in range(300))
    event = tfrecord.frame([b"x"], [b""])
    banner, figures = rng.choice(["banner.png", "img/banner.png"]), rng.choice(["docs", "figures"])
    return [
        {f"{rng.choice(['logs', 'tb/run1'])}/events.out.tfevents.17.host": event},
        {"train.log": "epoch 1", "requirements.txt": "numpy==2.1\n", "config.json": '{"lr": 1}'},
        {"explore.ipynb": '{"cells": []}', ".ipynb_checkpoints/0-checkpoint.jpg": photo(90)},
        {"README.md": f"# Pets\n![Our pets]({banner})", banner: photo(91)},
        {f"{figures}/{i}x.png": photo(92 + i) for i in range(2)},
        {"labels.cache": b"\x93NUMPY", "__pycache__/a.pyc": b"\0", "pom.xml": "<project/>"},
        {rng.choice(["results.csv", "predictions.csv"]): f"file,label,confidence\n{guesses}"},
        {"history.csv": f"epoch,loss,best\n{epochs}"},
        {
            "runs/detect/predict/0.jpg": photo(0),
            "runs/detect/predict/labels/0.txt": "1 .5 .5 .1 .1 .9",
        },
    ]


@pytest.mark.parametrize(
    "make", [class_folders, voc, coco, yolo, labelme, table, features, records]
)
def test_clutter_changes_nothing(tmp_path, make):
    root, rng = make(tmp_path / "source", SEEDS), random.Random(make.__name__)
    clean, groups = build(root, tmp_path / "out", copies="exact"), clutter(rng)
    rng.shuffle(groups)
    for step, some in enumerate((groups[:4], groups[4:])):
        for name, content in (item for group in some for item in group.items()):
            put(root / name, content)
        fresh = build(root, tmp_path / f"fresh{step}", copies="exact")
        assert fresh.manifest.version == clean.manifest.version
    assert build(root, tmp_path / "out", copies="exact").path == clean.path


def test_formats_that_agree_are_read_once_and_the_first_line_says_how(tmp_path):
    root = table(yolo(coco(voc(tmp_path / "source", SEEDS))))
    done = cli("build", root, tmp_path / "out", "--workers", 1)
    assert done.stderr.startswith(f"Reading {root} as voc: 12 images, labelled by 12 files such")
    assert boxes(build(root, tmp_path / "out")) == {str(i): [box_of(i)] for i in SEEDS}


def unknown_sidecars(root):
    for i in SEEDS:
        put(class_folders(root, [i], ("day1", "day2")) / f"marks/{i}.pts", "1 2")


def broken_coco(root):
    text = (coco(root.with_name("whole")) / "boxes.json").read_text()
    put(class_folders(root, SEEDS, ("day1", "day2")) / "boxes.json", text[:-30])


def flat_val(root):
    class_folders(root / "train", SEEDS)
    class_folders(root, [20, 21], ["val"])
    put(root / "val.txt", "20.jpg cat\n21.jpg dog\n")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda r: coco(voc(r, SEEDS), shift=9), r"label JPEG.* differently(?s:.*)--format coco"),
        (lambda r: yolo(voc(r, SEEDS), range(20, 26)), "only yolo has labels for JPEGImages/20"),
        (lambda r: images(voc(r, SEEDS), range(20, 40)), "most images have no labels: 20 images"),
        (unknown_sidecars, r"look like labels: marks/0.pts(?s:.*)--format folders"),
        (broken_coco, "cannot be read as coco: boxes.json"),
        (flat_val, "--format folders reads 12 images.*\n.*--format table reads 2 images"),
        (lambda r: (class_folders(r / "set"), put(r / "tools/a.png", photo(0))), "--exclude tools"),
    ],
)
def test_doubts_stop_the_build_and_name_the_options(tmp_path, make, message):
    make(tmp_path / "source")
    with pytest.raises(InputError, match=message):
        build(tmp_path / "source", tmp_path / "out")


def mask(seed):
    pixels = np.zeros((72, 96), np.uint8)
    pixels[seed : seed + 20, 10:50] = 255
    return Image.fromarray(pixels)


@pytest.mark.parametrize(
    ("image", "its_mask"),
    [("images/{}.png", "masks/{}.png"), ("{}.jpg", "{}.png"), ("{}.png", "{}_mask.png")],
)
def test_masks_are_never_examples(tmp_path, image, its_mask):
    wanted = {}
    for i, name in enumerate(["with_mask", "plain"] * 5):
        wanted[f"{name}/{image.format(i // 2)}"] = name
        put(tmp_path / "source" / name / image.format(i // 2), photo(i))
        put(tmp_path / "source" / name / its_mask.format(i // 2), mask(i))
    assert labels(build(tmp_path / "source", tmp_path / "out")) == wanted
    assert len(build(tmp_path / "source/plain", tmp_path / "other").index) == 5


def test_photos_beside_outlines_are_not_two_classes_but_screenshots_are_one(tmp_path):
    for i in range(6):
        put(tmp_path / f"source/photos/{i}.png", photo(i))
        put(tmp_path / f"source/outlines/{i}.png", mask(i))
    assert build(tmp_path / "source", tmp_path / "out").classes == ["background", "foreground"]
    root = class_folders(tmp_path / "other", SEEDS, ("photos", "screenshots"))
    class_folders(root / "augmented", range(20, 24), ("photos", "screenshots"))
    dataset = build(root, tmp_path / "again")
    assert (dataset.manifest.classes, len(dataset.index)) == (["photos", "screenshots"], 16)


def test_a_dataset_keeps_its_reading_as_it_grows(tmp_path):
    root, out = coco(tmp_path / "source"), tmp_path / "out"
    assert build(root, out).manifest.layout.guesses["splits"] == {"boxes.json": None}
    grown = build(coco(voc(root, range(14)), range(14)), out)
    assert (grown.manifest.source_format, len(grown.index)) == ("coco", 14)
    (root / "boxes.json").unlink()
    put(root / "Annotations/0.xml", voc_xml([("cat", 1, 2, 30, 40)]))
    with pytest.raises(InputError, match="the format was coco, and is now voc"):
        build(root, out)
    assert build(root, out, trust=True).manifest.source_format == "voc"


def test_a_changed_guess_is_noticed(tmp_path):
    def write(last):
        rows = "".join(f"{i * i},{i % 2}{last and f',{i % 3 % 2}'}\n" for i in range(60))
        return put(tmp_path / "rows.csv", f"size,sick{last}\n{rows}")

    build(write(""), tmp_path / "out")
    with pytest.raises(InputError, match="column of classes was sick, and is now smoker"):
        build(write(",smoker"), tmp_path / "out")


def test_a_new_folder_does_not_move_the_level_of_the_classes(tmp_path):
    class_folders(tmp_path / "source/pets", SEEDS)
    build(tmp_path / "source", tmp_path / "out")
    class_folders(tmp_path / "source", range(20, 30), ["holiday"])
    with pytest.raises(InputError, match="cat was a class .* would be holiday, pets"):
        build(tmp_path / "source", tmp_path / "out")


def test_background_is_reported_as_an_assumption(tmp_path):
    images(root := voc(tmp_path / "source", SEEDS), [20])
    notes = build(root, tmp_path / "out").manifest.notes
    assert notes[0].startswith("Assumed that 1 image without a label file, such as JPEGImages/20")
