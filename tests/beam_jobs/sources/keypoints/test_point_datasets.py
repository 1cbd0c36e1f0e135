import json
import shutil

import pytest
from keypoints_support import NAMES, points_in, with_points
from PIL import Image
from support import WHOLE, build, contents, faults, flip_a_byte, photo, put

import shardline
from shardline.dataset import convert, summary
from shardline.errors import InputError
from shardline.tasks.keypoints.names import mirrored_by_names

QUICK = {"split": WHOLE, "copies": "exact"}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keypoints")
    return build(with_points(folder / "source", range(6), most=2), folder / "out", **QUICK)


@pytest.mark.parametrize(
    ("names", "mirrored"),
    [
        ("nose left_eye right_eye", [0, 2, 1]),
        ("snout leftear rightear tailbase", [0, 2, 1, 3]),
        ("LWrist RWrist paw_r1 paw_l1", [1, 0, 3, 2]),
        ("point", [0]),
        ("0 1 2", []),
        ("nose oreille_gauche oreille_droite", []),
        ("nose left_eye", []),
        ("left_eye right_eye paw1LH paw4RH", []),
        ("left_eye right_eye lwrist rwrist", []),
    ],
)
def test_mirror_images_are_known_only_where_the_names_leave_no_doubt(names, mirrored):
    assert mirrored_by_names(names.split()) == mirrored


@pytest.mark.parametrize("kind", ["coco", "yolo", "csv", None])
def test_what_is_converted_and_the_dataset_itself_read_back(dataset, tmp_path, kind):
    if kind:
        convert.convert(dataset, str(tmp_path / kind), kind)
    again = build(tmp_path / kind if kind else dataset.path, tmp_path / "again", **QUICK)
    assert points_in(again) == points_in(dataset)
    assert sorted(again.manifest.skeleton.names) == sorted(NAMES)
    assert again.manifest.skeleton == dataset.manifest.skeleton or kind == "csv"


def test_points_follow_exif_and_resizing_and_those_outside_are_hidden(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "s").mkdir()
    photo(0).save(tmp_path / "s/turned.jpg", exif=exif)
    put(tmp_path / "s/plain.jpg", photo(1))
    rows = "turned.jpg,90.5,10,20,30\nplain.jpg,96.5,10.25,20,300"
    put(tmp_path / "s/x.csv", f"image,a_x,a_y,b_x,b_y\n{rows}")
    dataset = build(tmp_path / "s", tmp_path / "out", resize=48, **QUICK)
    assert points_in(dataset) == {
        "turned": [("object", {"a": (62, 90.5, 2), "b": (42, 20, 2)})],
        "plain": [("object", {"a": (96, 10.25, 2)})],
    }
    assert ("plain.jpg", "repaired", "point outside the image") in faults(dataset)
    assert not any(fault.startswith("box ") for *_, fault in faults(dataset))
    put(tmp_path / "s/x.csv", "image,a_x,a_y\nplain.jpg,900,1000")
    with pytest.raises(InputError, match="points lie outside their images"):
        build(tmp_path / "s", tmp_path / "other", **QUICK)


def test_growth_keeps_the_task_and_the_order_and_sees_a_moved_point(tmp_path):
    source = with_points(tmp_path / "source", range(4))
    first = build(source, tmp_path / "points", **QUICK)
    assert build(source, tmp_path / "boxes", task="objects", **QUICK).manifest.task == "objects"
    with_points(source, range(5))
    content = json.loads((source / "labels.json").read_text())
    content["categories"][0]["keypoints"].insert(0, "tail")
    for one in content["annotations"]:
        one["keypoints"][:0] = 0, 0, 0
    content["annotations"][1]["keypoints"][3] += 1
    put(source / "labels.json", json.dumps(content))
    assert build(source, tmp_path / "boxes", **QUICK).manifest.task == "objects"
    second = build(source, tmp_path / "points", **QUICK)
    assert second.manifest.skeleton.names == (*NAMES, "tail")
    changes = summary.difference(first, second)["changes"]
    assert {kind: one["some"] for kind, one in changes.items() if one["some"]} == {
        "added": ["4.png"],
        "relabelled": ["1.png"],
    }
    whole = contents(second)
    flip_a_byte(second.file(second.shards()[0]))
    shardline.verify(second.path, repair=True, workers=1)
    assert contents(second) == whole


def test_a_few_points_leave_a_source_to_its_boxes(dataset, tmp_path):
    source = shutil.copytree(dataset.spec["data"]["source"], tmp_path / "source")
    content = json.loads((source / "labels.json").read_text())
    for one in content["annotations"][2:]:
        del one["keypoints"]
    put(source / "labels.json", json.dumps(content))
    manifest = build(source, tmp_path / "out", **QUICK).manifest
    assert manifest.task == "objects" and "give --task keypoints" in " ".join(manifest.notes)


def test_python_items_and_the_mirrors_of_yolo(tmp_path):
    code = """import numpy as np
image = lambda i: np.random.default_rng(i).integers(0, 255, (32, 40, 3), np.uint8)
items = [
    {"image": image(0), "name": "a", "label": "cat", "points": {"0": (8, 6), "1": None}},
    {"image": image(1), "name": "b", "objects": []},
    {"image": image(2), "name": "c", "boxes": [[0, 0, 1, 1]], "classes": ["cat"],
     "points": [[[0.5, 0.25], [0.1, 0.1]]], "visible": [[True, False]]},
]"""
    dataset = build(f"{put(tmp_path / 'code/mine.py', code)}:items", tmp_path / "a", **QUICK)
    wanted = {"a": [("cat", {"0": (8, 6, 2)})], "b": [], "c": [("cat", {"0": (10, 16, 2)})]}
    assert points_in(dataset) == wanted
    convert.convert(dataset, str(tmp_path / "yolo"), "yolo")
    settings = (tmp_path / "yolo/data.yaml").read_text()
    for order, mirrored in (([0, 1], ()), ([1, 0], (1, 0))):
        put(tmp_path / "yolo/data.yaml", f"{settings}flip_idx: {order}")
        assert (
            build(tmp_path / "yolo", tmp_path / "b", **QUICK).manifest.skeleton.mirrored == mirrored
        )
