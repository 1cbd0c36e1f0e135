import json

import numpy as np
import pytest
from masks_support import masks, named
from matplotlib.path import Path
from support import WHOLE, build, photo, put

from shardline.beam_jobs.sources.annotations import shapes
from shardline.beam_jobs.sources.masks import painting
from shardline.tasks.masks import converters

NAMES = ["background", "cat", "dog"]
CAT, DOG = [8, 6, 40, 6, 40, 30, 8, 30], [12, 12, 24, 12, 24, 18, 12, 18]
PAINTED = np.zeros((72, 96), np.uint8)
PAINTED[6:30, 8:40], PAINTED[12:18, 12:24] = 1, 2


def test_a_polygon_has_the_pixels_whose_centres_it_holds():
    random = np.random.default_rng(0)
    centres = np.indices((20, 30))[::-1].reshape(2, -1).T + 0.5
    for corners in random.integers(3, 9, 50):
        points, canvas = random.uniform(-10, 40, (corners, 2)), np.zeros((20, 30), bool)
        painting.fill(canvas, points, 1)
        assert (canvas.ravel() == Path(points).contains_points(centres)).all()


def test_run_lengths_are_those_of_pycocotools():
    tools = pytest.importorskip("pycocotools.mask")
    for region in np.random.default_rng(0).random((20, 5, 7)) < 0.5:
        runs = converters.as_runs(region)
        assert tools.frPyObjects(runs, 5, 7) == tools.encode(region.astype(np.uint8, order="F"))
        assert (converters.from_runs(runs["counts"], 5, 7) == region).all()


def coco(root):
    annotations = [
        {"image_id": 1, "category_id": 2, "segmentation": converters.as_runs(PAINTED == 2)},
        {"image_id": 1, "category_id": 1, "segmentation": [CAT], "bbox": [8, 6, 32, 24]},
        {"image_id": 2, "category_id": 1, "bbox": [8, 6, 32, 24]},
    ]
    content = {
        "images": [{"id": i, "file_name": f"{i}.jpg", "width": 96, "height": 72} for i in (1, 2)],
        "categories": [{"id": i, "name": NAMES[i]} for i in (1, 2)],
    }
    put(root / "labels.json", json.dumps(content | {"annotations": annotations}))


def yolo(root):
    rows = ([i, *np.divide(points, [96, 72] * 4)] for i, points in ((1, DOG), (0, CAT)))
    put(root / "1.txt", "\n".join(" ".join(map(str, row)) for row in rows))
    put(root / "2.txt", "0 0.5 0.5 0.2 0.2")
    put(root / "classes.txt", "cat\ndog")


def labelme(root):
    def shape(label, kind, *points):
        return {"label": label, "shape_type": kind, "points": np.reshape(points, (-1, 2)).tolist()}

    drawn = [
        shape("cat", "rectangle", 8, 6, 60, 30),
        shape("_background_", "rectangle", 40, 6, 60, 30),
        shape("dog", "polygon", *DOG),
    ]
    for i, own in ((1, drawn), (2, [shape("cat", "line", 0, 0, 9, 9)])):
        put(root / f"{i}.json", json.dumps({"imagePath": f"{i}.jpg", "shapes": own}))


def cvat(root):
    corners = ";".join(f"{x},{y}" for x, y in np.reshape(CAT, (-1, 2)))
    runs = ", ".join(map(str, converters.as_runs(PAINTED[10:20, 10:30].T == 2)["counts"]))
    drawn = f'<polygon label="cat" points="{corners}"/>'
    drawn += f'<mask label="dog" rle="{runs}" left="10" top="10" width="20" height="10"/>'
    line = '<polyline label="cat" points="0,0;9,9;1,9"/>'
    both = f'<image name="1.jpg">{drawn}</image><image name="2.jpg">{line}</image>'
    put(root / "annotations.xml", f"<annotations>{both}</annotations>")


def via(root):
    def region(label, kind, points):
        shape = {"name": kind, "all_points_x": points[::2], "all_points_y": points[1::2]}
        return {"shape_attributes": shape, "region_attributes": {"label": label}}

    drawn = [region("cat", "polygon", CAT), region("dog", "polygon", DOG)]
    both = {"1.jpg": drawn, "2.jpg": [region("cat", "polyline", CAT)]}
    put(root / "via.json", json.dumps({n: {"filename": n, "regions": both[n]} for n in both}))


def label_studio(root):
    def task(number, *values):
        size = {"original_width": 96, "original_height": 72}
        results = [size | {"from_name": "label", "value": value} for value in values]
        return {"data": {"image": f"{number}.jpg"}, "annotations": [{"result": results}]}

    # The number of bytes, their size and four sizes of lengths; then runs of one byte each.
    bits = f"{4 * PAINTED.size:032b}{7:05b}" + "1111" * 4
    for i, count in enumerate(converters.as_runs(PAINTED.T == 2)["counts"]):
        bits += f"100{4 * count - 1:016b}{255 * (i % 2):08b}"
    brush = {"brushlabels": ["dog"], "rle": np.packbits([*map(int, bits)]).tolist()}
    outline = {
        "polygonlabels": ["cat"],
        "points": (np.reshape(CAT, (-1, 2)) / [0.96, 0.72]).tolist(),
    }
    box = {"rectanglelabels": ["cat"], "x": 1, "y": 1, "width": 9, "height": 9}
    put(root / "export.json", json.dumps([task(1, outline, brush), task(2, box)]))


def test_a_turned_ellipse_is_painted_as_one():
    canvas, (y, x) = np.zeros((60, 60), bool), np.indices((60, 60)) - 29.5
    (outline,) = shapes.ellipse("cat", 30, 30, (25, 10), np.pi / 4).outline
    painting.fill(canvas, np.reshape(outline, (-1, 2)), 1)
    radius = np.hypot((x + y) / 25, (y - x) / 10) / 2**0.5
    assert canvas[radius < 0.995].all() and not canvas[radius > 1.001].any()


@pytest.mark.parametrize("write", [coco, yolo, labelme, cvat, via, label_studio])
def test_outlines_are_painted_on_request(tmp_path, write):
    for i in (1, 2):
        put(tmp_path / f"s/{i}.jpg", photo(i))
    write(tmp_path / "s")
    settings = {"split": WHOLE, "copies": "exact", "max_rejected": 1}
    dataset = build(tmp_path / "s", tmp_path / "out", task="masks", **settings)
    assert (dataset.classes, masks(dataset)) == (NAMES, {"1": named(PAINTED, NAMES)})
    ((file, action, _, reason),) = dataset.findings()
    assert (file, action) == ("2.jpg", "rejected") and "has no outline" in reason
