import json

import numpy as np
import pytest
from masks_support import masks, named
from matplotlib.path import Path
from support import WHOLE, build, photo, put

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
    for i, shapes in ((1, drawn), (2, [shape("cat", "line", 0, 0, 9, 9)])):
        put(root / f"{i}.json", json.dumps({"imagePath": f"{i}.jpg", "shapes": shapes}))


@pytest.mark.parametrize("write", [coco, yolo, labelme])
def test_outlines_are_painted_on_request(tmp_path, write):
    for i in (1, 2):
        put(tmp_path / f"s/{i}.jpg", photo(i))
    write(tmp_path / "s")
    settings = {"split": WHOLE, "copies": "exact", "max_rejected": 1}
    dataset = build(tmp_path / "s", tmp_path / "out", task="masks", **settings)
    assert (dataset.classes, masks(dataset)) == (NAMES, {"1": named(PAINTED, NAMES)})
    ((file, action, _, reason),) = dataset.findings()
    assert (file, action) == ("2.jpg", "rejected") and "has no outline" in reason
