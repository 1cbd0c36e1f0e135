"""Each field that changes what a label means, as the format's own tools write it."""

import base64
import json
import math

import numpy as np
import pytest
from listed import found_in, listed, write
from support import WHOLE, build, encoded, photo, put

from shardline.beam_jobs.sources.annotations import run_lengths
from shardline.errors import InputError

CAT = [("cat", 8, 6, 24, 18)]
ROW = "0.4 0.375 0.4 0.375"
DIAMOND = "0.4 0.1875 0.6 0.375 0.4 0.5625 0.2 0.375"


def yolo_images(row, folder="", count=6):
    names = [f"{folder}{i}" for i in range(count)]
    return {f"{n}.png": "" for n in names} | {f"{n}.txt": row for n in names}


@pytest.mark.parametrize(
    "row",
    [
        f"{ROW} 0.93",
        f"{ROW} 17",
        f"{ROW} 0.93 1",
        f"{ROW} 0.93 17",
        DIAMOND,
        f"{DIAMOND} 0.93",
        f"{DIAMOND} 0.93 1",
        f"{ROW} 0.3 0.3 2 0.5 0.4 2",
        f"{ROW} 0.3 0.3 1 0 0 0 0.93",
        "0.2 0.1875 0.6 0.1875 0.6 0.5625",
    ],
)
def test_yolo_rows_with_further_columns(tmp_path, row):
    files = yolo_images(f"0 {row}") | {"classes.txt": "cat"}
    assert listed(write(tmp_path, files))["0.png"] == CAT


def test_yolo_keypoints_without_a_visibility_and_an_angle(tmp_path):
    files = yolo_images("0 0.8 0.75 0.2 0.25 0.75 0.7 0.85 0.8") | {"x.names": "cat"}
    assert listed(write(tmp_path / "a", files))["0.png"] == [("cat", 28, 20, 36, 28)]
    write(tmp_path / "b", yolo_images(f"0 {ROW} -1.2"))
    assert "If it is an angle" in found_in(tmp_path / "b")[0].reason


def test_yolo_folders_keep_their_own_classes_and_splits(tmp_path):
    files = {"a/classes.txt": "cat\ndog", "b/data.yaml": "names: [dog, cat]\nval: x"}
    files |= {"c/pets.data": "names = data/pets.names", "c/pets.names": "owl", "c/coco.names": "x"}
    for folder in ("a/", "b/x/", "c/obj/"):
        files |= yolo_images(f"0 {ROW}", folder, 1)
    found = listed(write(tmp_path, files), splits=True)
    assert {name: (split, boxes[0][0]) for name, (split, boxes) in found.items()} == {
        "a/0.png": (None, "cat"),
        "b/x/0.png": ("val", "dog"),
        "c/obj/0.png": (None, "owl"),
    }
    put(tmp_path / "b/x/classes.txt", "cat\ndog")
    with pytest.raises(InputError, match="b/x/classes.txt and b/data.yaml give different classes"):
        listed(tmp_path)


@pytest.mark.parametrize("source", ["pets", "pets/data.yaml", "settings", "settings/pets.yaml"])
def test_yolo_settings_lead_to_their_data_and_its_background(tmp_path, source):
    paths = "train: [images/a, images/empty]\ntest: images/withheld\nnames: [cat]"
    files = {"pets/data.yaml": paths, "settings/pets.yaml": f"path: ../pets\n{paths}"}
    files |= {f"pets/images/{name}.png": "" for name in ("a/0", "a/1", "empty/2", "withheld/3")}
    write(tmp_path, files | {"pets/labels/a/0.txt": f"0 {ROW}"})
    found = listed(tmp_path / source, splits=True)
    assert {name[-5]: labels for name, labels in found.items()} == {
        "0": ("train", CAT),
        "1": ("train", []),
        "2": ("train", []),
    }


def coco(root, *annotations):
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": 40, "height": 32}],
        "annotations": [{"image_id": 1, "category_id": 1} | one for one in annotations],
        "categories": [{"id": 1, "name": "cat"}],
    }
    return listed(write(root, {"a.png": "", "coco.json": json.dumps(content)}))["a.png"]


@pytest.mark.parametrize(
    "fields",
    [
        {"bbox": [10, 4, 12, 16], "attributes": {"rotation": 90.0}},
        {"segmentation": {"size": [32, 40], "counts": [262, *[12, 20] * 15, 12, 526]}},
        {"bbox": [0, 0, 0, 0], "segmentation": [8, 6, 24, 6, 24, 18]},
        {"bbox": [8, 6, 24, 18], "bbox_mode": 0},
        {"bbox": [8, 6, 24, 18], "area": 192},
        {"bbox": [8, 6, 24, 18], "segmentation": [[8, 6, 24, 6, 24, 18]]},
        {"bbox": [16, 12, 16, 12], "segmentation": [[8, 6, 24, 6, 24, 18]]},
        {"bbox": [16, 12, 12, 16, 90], "bbox_mode": "BoxMode.XYWHA_ABS"},
        {"bbox": [0.2, 0.1875, 0.4, 0.375]},
    ],
)
def test_coco_boxes_in_every_spelling(tmp_path, fields):
    assert coco(tmp_path, fields) == CAT


def test_coco_corners_that_only_the_image_gives_away_and_ignore_flags(tmp_path):
    corners = [{"bbox": [20, 10, 38, 30]}] * 4
    assert coco(tmp_path, *corners) == [("cat", 20, 10, 38, 30)] * 4
    assert coco(tmp_path, {"bbox": [8, 6, 16, 12], "ignore": 1}) == [(*CAT[0], "crowd")]


def test_compressed_masks_give_the_boxes_that_pycocotools_does():
    tools, random = pytest.importorskip("pycocotools.mask"), np.random.default_rng(0)
    for _ in range(50):
        mask = np.kron(random.random((7, 9)) < 0.06, np.ones((9, 5))).astype(np.uint8, order="F")
        packed = tools.encode(mask)
        box = run_lengths.coco_box("", packed | {"counts": packed["counts"].decode()})
        sized = [box.xmin, box.ymin, box.xmax - box.xmin, box.ymax - box.ymin]
        assert sized == tools.toBbox(packed).tolist()


@pytest.mark.parametrize(
    "shape",
    [
        "<polygon><x1>8</x1><y1>6</y1><x2>24</x2><y2>6</y2><x3>9</x3><y3>18</y3></polygon>",
        "<polygon><pt><x>8</x><y>18</y></pt><pt><x>24</x><y>6</y></pt></polygon></object>"
        "<object><name>gone</name><deleted>1</deleted>",
        f"<robndbox><cx>16</cx><cy>12</cy><w>12</w><h>16</h><angle>{math.pi / 2}</angle></robndbox>",
        "<bndbox><xmin>10</xmin><ymin>4</ymin><xmax>22</xmax><ymax>20</ymax></bndbox><attributes>"
        "<attribute><name>rotation</name><value>270.0</value></attribute></attributes>",
    ],
)
def test_voc_shapes(tmp_path, shape):
    xml = f"<annotation><object><name>cat</name>{shape}</object></annotation>"
    write(tmp_path, {"a.png": "", "a.xml": xml, "pom.xml": "<project/>"})
    assert listed(tmp_path) == {"a.png": CAT}
    assert not found_in(tmp_path)


def labelme(*shapes, **fields):
    drawn = [{"label": "cat", "shape_type": "polygon"} | shape for shape in shapes]
    return json.dumps({"flags": {}, "shapes": drawn, "imagePath": "x.png"} | fields)


def test_labelme_shapes_groups_and_images(tmp_path):
    left, right = {"points": [[8, 6], [9, 18]]}, {"points": [[20, 7], [24, 9]]}
    whole = {"points": [[24, 18], [8, 6]], "shape_type": "rectangle"}
    files = {
        "group.json": labelme(left | {"group_id": 0}, right | {"group_id": 0}),
        "apart.json": labelme(left, right, whole | {"label": "_background_"}),
        "mask.json": labelme({"points": [[8, 6], [23, 17]], "shape_type": "mask"}),
        "circle.json": labelme({"points": [[10, 10], [13, 14]], "shape_type": "circle"}),
    }
    files |= {name.replace("json", "png"): "" for name in files} | {"settings.json": "{}"}
    copy = base64.b64encode(encoded(photo(0), "png")).decode()
    files["inside.json"] = labelme(whole, imageData=copy)
    files |= {"renamed.json": labelme(whole, imagePath="..\\other.png"), "other.png": ""}
    assert listed(write(tmp_path, files)) == {
        **dict.fromkeys(["group.png", "mask.png", "inside.json", "other.png"], CAT),
        "apart.png": [("cat", 8, 6, 9, 18), ("cat", 20, 7, 24, 9)],
        "circle.png": [("cat", 5, 5, 15, 15)],
    }
    assert not found_in(tmp_path)


def test_labelme_flags_are_classes(tmp_path):
    flags = {"a": {"cat": True, "dog": False}, "b": {"cat": False}, "c": {"cat": True, "dog": True}}
    files = {f"{name}.json": labelme(flags=one) for name, one in flags.items()}
    write(tmp_path, files | {f"{name}.png": "" for name in "abcd"})
    assert listed(tmp_path) == {"a.png": "cat", "c.png": ["cat", "dog"]}
    assert {f.file[0]: f.action for f in found_in(tmp_path)} == {
        "b": "ignored",
        "d": "ignored",
    }


def test_an_ignored_region_is_a_crowd_of_every_class_and_no_object(tmp_path):
    region = {"label": "__ignore__", "points": [[48, 36], [96, 72]]}
    for i, name in enumerate(["cat", "dog"]):
        put(tmp_path / f"in/{i}.png", photo(i))
        put(tmp_path / f"in/{i}.json", labelme(region, {"label": name, "points": [[1, 1], [9, 9]]}))
    dataset = build(tmp_path / "in", tmp_path / "out", split=WHOLE)
    info = dataset.manifest.splits["train"]
    assert dataset.manifest.classes == ["cat", "dog"]
    assert (info.classes, info.objects, info.most_objects) == ([1, 1], 2, 3)
    for row in dataset.index.to_pylist():
        assert (row["classes"][:2], row["crowd"]) == ([0, 1], [True, True, False])
        assert row["boxes"][:8] == [0.5, 0.5, 1, 1] * 2
