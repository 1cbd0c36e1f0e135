"""The audit: its verdict, its lists and its page."""

import csv
import json
import shlex
import shutil

import browser
import numpy as np
from PIL import ImageOps
from support import build, cli, put, scene, voc_xml

import shardline
from shardline.imaging import aligning


def test_each_leak_is_named_with_its_kind_and_the_remedy_mends_them(tmp_path, program):
    root, wide = tmp_path / "my source", scene(99, (400, 120))
    for i in range(26):
        put(
            root / (f"train/{('cat', 'dog')[i % 2]}" if i < 20 else "test/cat") / f"{i}.jpg",
            scene(i),
        )
    shutil.copy(root / "train/dog/1.jpg", root / "test/cat/<script>.jpg")
    shutil.copy(root / "train/dog/3.jpg", root / "train/dog/again.jpg")
    made = {
        "test/cat/lossless.png": scene(2),
        "test/cat/mirrored.jpg": ImageOps.mirror(scene(4)),
        "train/cat/clip_mp4-1.jpg": scene(40),
        "test/cat/clip_mp4-2.jpg": scene(41),
        "train/dog/left.jpg": wide.crop((0, 0, 160, 120)),
        "test/cat/middle.jpg": wide.crop((80, 0, 240, 120)),
        "test/cat/right.jpg": wide.crop((165, 0, 325, 120)),
    }
    for name, image in made.items():
        put(root / name, image)
    arguments = "--json", "--page", tmp_path / "page.html", "--exclude", "*/0.jpg", "--workers", 1
    result = json.loads(cli("audit", root, *arguments, status=1).stdout)

    assert result["verdict"].startswith("The split leaks: 6 of 12 held-out examples")
    assert [list(leak.values()) for leak in result["leaks"]] == [
        ["test/cat/<script>.jpg", "test", "train/dog/1.jpg", "exact duplicate"],
        ["test/cat/clip_mp4-2.jpg", "test", "train/cat/clip_mp4-1.jpg", "shared identity"],
        ["test/cat/lossless.png", "test", "train/cat/2.jpg", "re-encoded or resized copy"],
        ["test/cat/middle.jpg", "test", "train/dog/left.jpg", "overlap"],
        ["test/cat/mirrored.jpg", "test", "train/cat/4.jpg", "edited copy"],
        ["test/cat/right.jpg", "test", "train/dog/left.jpg", "chain of ties"],
    ]
    with open(result["csv"], newline="") as stream:
        assert list(csv.DictReader(stream)) == result["leaks"]
    assert result["shared_identities"] == [
        {"identity": "clip_mp4", "examples": {"train": 1, "test": 1}}
    ]
    assert result["pairs"]["exact duplicate"] == {"across_splits": 1, "within_splits": 1}
    assert result["conflicting_labels"] == result["exact_duplicates"]
    assert len(result["near_duplicates"]) == 3
    assert result["splits"]["test"]["missing_classes"] == ["dog"]
    page = (tmp_path / "page.html").read_text()
    assert "<script>" not in page
    assert page.count("<img") == 2 * (6 + 1 + 2)

    cli(*shlex.split(result["remedy"])[1:], "--workers", 1)
    mended = shardline.audit(tmp_path / "my source-mended", workers=1)
    assert (mended["leaks"], mended["examples"]) == ([], result["examples"])
    kept = build(root, tmp_path / "kept", split="source")
    assert kept.manifest.leaked_examples == shardline.audit(kept, workers=1)["leaked_examples"] == 6
    with browser.opened(program) as shown:
        assert browser.follow_every_link(shown, tmp_path / "page.html")


def test_boxes_that_moved_with_an_edit_are_no_conflict(tmp_path):
    copies = {
        "a": (scene(0), 10),
        "b": (ImageOps.mirror(scene(0)), 110),
        "c": (scene(1), 10),
        "d": (scene(1), 60),
    }
    for name, (image, left) in copies.items():
        put(tmp_path / f"JPEGImages/{name}.jpg", image)
        xml = voc_xml([("cat", left, 10, left + 40, 50)], f"{name}.jpg", image.size)
        put(tmp_path / f"Annotations/{name}.xml", xml)
    result = shardline.audit(tmp_path, workers=1)
    assert len(result["duplicates_within_splits"]) == 2
    (conflict,) = result["conflicting_labels"]
    assert sorted(end["name"][-5:] for end in conflict) == ["c.jpg", "d.jpg"]


def test_aligned_images_agree_where_they_overlap():
    wide = scene(0, (240, 120))
    left, right = wide.crop((0, 0, 160, 120)), ImageOps.mirror(wide.crop((80, 0, 240, 120)))
    pair = aligning.side_by_side(right, left, np.array([[-1, 0, 1.5], [0, 1, 0]]), 240)
    for image in pair:
        shared = np.asarray(image, int)[4:-4, 84:156]
        assert np.abs(shared - np.asarray(wide)[4:-4, 84:156]).max() <= 2
        assert image.getpixel((80, 60)) == (0, 230, 118)
