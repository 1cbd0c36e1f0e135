"""CVAT, Label Studio, VIA and KITTI, as their tools write them."""

import json
import math

import pytest
from listed import found_in, items_in, listed, write

from shardline.beam_jobs.sources.interface import Example
from shardline.errors import InputError

CAT = ("cat", 8, 6, 24, 18)
CORNERS = 'xtl="8" ytl="6" xbr="24" ybr="18"'


def cvat(body, task=""):
    return (
        f"<annotations><version>1.1</version><meta><task>{task}</task></meta>{body}</annotations>"
    )


@pytest.mark.parametrize(
    "shapes",
    [
        f'<box label="cat" {CORNERS} occluded="1"/>',
        '<box label="cat" xtl="10" ytl="4" xbr="22" ybr="20" rotation="90.00"/>',
        '<ellipse label="cat" cx="16" cy="12" rx="6" ry="8" rotation="90"/>',
        '<mask label="cat" rle="0, 192" left="8" top="6" width="16" height="12"/>',
        '<polygon label="cat" points="8,6;9,18;9,7" group_id="3"/>'
        '<polygon label="cat" points="20,6;24,8;21,9" group_id="3"/>',
        '<skeleton label="cat"><points points="8,6"/><points points="24,18"/>'
        '<points outside="1" points="1,1"/></skeleton>',
    ],
)
def test_cvat_shapes_in_a_project(tmp_path, shapes):
    body = f'<image name="a.png" subset="Validation">{shapes}</image><image name="a.png" subset="Train"/>'
    files = {"annotations.xml": cvat(body), "images/Validation/a.png": "", "images/Train/a.png": ""}
    assert listed(write(tmp_path, files), splits=True) == {
        "images/Validation/a.png": ("val", [CAT]),
        "images/Train/a.png": ("train", []),
    }


def test_cvat_tracks_and_tags(tmp_path):
    track = f'<track label="cat"><box frame="2" outside="0" {CORNERS}/><box frame="4" outside="1" {CORNERS}/></track>'
    task = "<mode>interpolation</mode><stop_frame>4</stop_frame><frame_filter>step=2</frame_filter>"
    frames = {f"images/frame_00000{i}.PNG": "" for i in range(6)}
    video = write(tmp_path / "video", frames | {"annotations.xml": cvat(track, task)})
    assert {name[-5]: boxes for name, boxes in listed(video).items()} == {
        "0": [],
        "2": [CAT],
        "4": [],
    }
    assert len({e.identity for e in items_in(video) if isinstance(e, Example)} - {None}) == 1
    tags = '<image name="a.png"><tag label="cat"/></image><image name="b.png"/>'
    write(tmp_path / "tags", {"a.png": "", "b.png": "", "annotations.xml": cvat(tags)})
    assert listed(tmp_path / "tags") == {"a.png": "cat"}


SIZE = {"original_width": 40, "original_height": 32}
RECTANGLE = {"x": 20, "y": 18.75, "width": 40, "height": 37.5}


def task(image, *annotations):
    done = [
        {"result": [{"id": "r", "from_name": "label", "value": v} | SIZE for v in values]} | fields
        for values, fields in annotations
    ]
    return {"annotations": done, "data": {"image": image}}


def brush():
    """The bits of an RGBA image that has 255 in the cat's box, in runs of up to 65,536 bytes."""
    lengths = [6 * 40 + 8, *[16, 24] * 11, 16, 14 * 40 + 16]
    bits = f"{40 * 32 * 4:032b}00111" + "1111" * 4
    bits += "".join(f"100{4 * n - 1:016b}{255 * (i % 2):08b}" for i, n in enumerate(lengths))
    return [int(bits[i : i + 8].ljust(8, "0"), 2) for i in range(0, len(bits), 8)]


@pytest.mark.parametrize(
    "values",
    [
        [RECTANGLE | {"rectanglelabels": ["cat"]}],
        [RECTANGLE, RECTANGLE | {"labels": ["cat"]}, RECTANGLE | {"choices": ["blurred"]}],
        [{"x": 60, "y": 18.75, "width": 30, "height": 50, "rotation": 90, "labels": ["cat"]}],
        [{"x": 40, "y": 37.5, "radiusX": 20, "radiusY": 18.75, "ellipselabels": ["cat"]}],
        [{"points": [[20, 18.75], [60, 20], [30, 56.25]], "polygonlabels": ["cat"]}],
        [{"format": "rle", "rle": brush(), "brushlabels": ["cat"]}],
    ],
)
def test_label_studio_regions(tmp_path, values):
    tasks = [task("/data/upload/3/0a1b2c3d-my_cat_1.png", (values, {}))]
    write(tmp_path, {"my cat (1).png": "", "export.json": json.dumps(tasks)})
    assert listed(tmp_path) == {"my cat (1).png": [CAT]}


def test_label_studio_takes_one_annotation_that_a_person_made(tmp_path):
    cat, dog = ([{"choices": [name]}] for name in ("cat", "dog"))
    tasks = [
        task(
            "s3://b/a%20a.png", (cat, {"updated_at": "2024-02"}), (dog, {"updated_at": "2024-01"})
        ),
        task("/data/local-files/?d=x/b.png", (cat, {"ground_truth": True}), (dog, {})),
        task("c.png", (dog, {"was_cancelled": True})),
        task("d.png") | {"predictions": task("", (dog, {}))["annotations"]},
    ]
    files = dict.fromkeys(["a a.png", "x/b.png", "c.png", "d.png"], "")
    write(tmp_path, files | {"export.json": json.dumps(tasks)})
    assert listed(tmp_path) == {"a a.png": "cat", "x/b.png": "cat"}
    assert {f.file for f in found_in(tmp_path) if f.fault == "unlabelled"} == {"c.png", "d.png"}


@pytest.mark.parametrize(
    ("said", "expected"),
    [({"label": [RECTANGLE | SIZE | {"rectanglelabels": ["cat"]}]}, [CAT]), ({"choice": "a"}, "a")],
)
def test_label_studio_minimal_export(tmp_path, said, expected):
    rows = [{"image": "a.png", "id": 1, "annotator": 1, "annotation_id": 1} | said]
    assert listed(write(tmp_path, {"a.png": "", "x.json": json.dumps(rows)})) == {"a.png": expected}


def via(root, regions, project=False):
    files = {"a.png17": {"filename": "a.png", "regions": regions, "file_attributes": {}}}
    content = {"_via_settings": {}, "_via_img_metadata": files} if project else files
    return write(root, {"a.png": "", "via_region_data.json": json.dumps(content)})


@pytest.mark.parametrize(
    "shape",
    [
        {"name": "rect", "x": 8, "y": 6, "width": 16, "height": 12},
        {"name": "polygon", "all_points_x": [8, 24, 9], "all_points_y": [6, 7, 18]},
        {"name": "ellipse", "cx": 16, "cy": 12, "rx": 6, "ry": 8, "theta": math.pi / 2},
    ],
)
def test_via_regions_and_their_class(tmp_path, shape):
    def region(**said):
        return {"shape_attributes": shape, "region_attributes": said}

    assert listed(via(tmp_path, {"0": region()})) == {"a.png": [("object", *CAT[1:])]}
    assert listed(via(tmp_path, [region(pet={"cat": True})], project=True)) == {"a.png": [CAT]}
    with pytest.raises(InputError, match="--columns label=pet or --columns label=mood"):
        listed(via(tmp_path, [region(pet="cat", mood="calm")]))
    assert listed(tmp_path, table={"columns": {"label": "pet"}}) == {"a.png": [CAT]}


def test_kitti_with_its_cameras_lists_and_ignored_regions(tmp_path):
    line = "{} 0.00 0 -1.57 8 6 24 18 1.6 1.6 3.2 -1 1.5 8.4 0.01\n".format
    files = {"ImageSets/train.txt": "0\n", "ImageSets/val.txt": "1\n", "ImageSets/test.txt": "0\n1"}
    for i, text in enumerate([line("cat") + line("DontCare"), line("Traffic light")]):
        files |= {
            f"{f}/{i}.png": "" for f in ("training/image_2", "training/image_3", "testing/image_2")
        }
        files |= {f"training/label_2/{i}.txt": text, f"training/calib/{i}.txt": "P0:" + " 1.0" * 12}
    assert listed(write(tmp_path, files), splits=True, format="kitti") == {
        "training/image_2/0.png": ("train", [CAT, ("__ignore__", *CAT[1:])]),
        "training/image_2/1.png": ("val", [("Traffic light", *CAT[1:])]),
    }
