import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from keypoints_support import NAMES, poses, showing, with_points
from model_support import evaluate, people, predict, train
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import build, put

from shardline.config.settings import make_spec
from shardline.model.serving import export
from shardline.model.serving.card import Design
from shardline.model.tasks.keypoints.outcome import PointOutcome
from shardline.model.tasks.keypoints.task import TASK


def recall_by_pycocotools(truth, predicted, visible, reach):
    """Of each point as an object of its own. OKS is exp(-1/2) at the distance `reach`."""

    def as_coco(points, counted):
        coco = COCO()
        annotations = [
            {"image_id": i, "category_id": k, "keypoints": [*points[i, n, k, ::-1], 2], "id": id_}
            | {"num_keypoints": 1, "area": reach[i] ** 2, "iscrowd": 0, "bbox": [0] * 4, "score": 1}
            for id_, (i, n, k) in enumerate(np.argwhere(counted).tolist(), 1)
        ]
        images, kinds = ([{"id": i} for i in range(counted.shape[axis])] for axis in (0, 2))
        coco.dataset = {"images": images, "categories": kinds, "annotations": annotations}
        coco.createIndex()
        return coco

    scorer = COCOeval(as_coco(truth, visible), as_coco(predicted, visible | True), "keypoints")
    scorer.params.kpt_oks_sigmas, scorer.params.iouThrs = np.array([0.5]), np.exp([-0.5])
    scorer.params.areaRng = [[0, 1e10]]
    scorer.evaluate()
    return np.mean(np.concatenate([one["gtMatches"][0] > 0 for one in scorer.evalImgs if one]))


@pytest.mark.parametrize("count", [1, 3])
def test_pck_is_that_of_pycocotools(count):
    random = np.random.default_rng(count)
    size = random.integers(200, 400, (30, 2))
    points = random.uniform(0, 0.1, (30, count, 4, 2)) + 0.4 * np.arange(count)[:, None, None]
    visible, order = random.random((30, count, 4)) < 0.8, random.permutation(count)
    guessed = points + random.normal(0, 0.035, points.shape)
    boxes = {"boxes": np.zeros((30, count, 4)), "classes": np.zeros((30, count), int)}
    scores = {"scores": np.ones((30, count)), "point_scores": np.ones(visible.shape)}
    rows = people(30).append_column("point_names", pa.array([[*"abcd"]] * 30))
    truth = boxes | {"points": points, "visible": visible, "size": size}
    outcome = PointOutcome(rows, ["cat"], 1, truth, boxes | scores | {"points": guessed[:, order]})
    pixels = [one * size[:, None, None] for one in (points, guessed)]
    wanted = recall_by_pycocotools(*pixels, visible, 0.05 * size.max(axis=1))
    assert 0.4 < wanted < 0.9 and outcome.figures()["pck"] == pytest.approx(wanted)

    gaps = np.linalg.norm(pixels[0] - pixels[1], axis=-1)
    is_found = (visible & (gaps <= 0.05 * size.max(axis=1)[:, None, None])).any(2) | (count == 1)
    weights = random.integers(3, size=30)
    mean = np.average(gaps, weights=weights[:, None, None] * (visible & is_found[..., None]))
    assert outcome.score(weights)["mean_error_px"] == pytest.approx(mean)


@pytest.mark.parametrize(("head", "channels"), [("lone", 1 + 6), ("several", 5 + 10)])
def test_a_hidden_point_teaches_nothing(head, channels):
    design = Design(
        task="keypoints", head=head, classes=["a"], size=(32, 32), box=(9, 9), points=[*"pq"]
    )
    batch = {
        "boxes": tf.constant([[[0.1, 0.1, 0.9, 0.9]]]),
        "classes": tf.constant([[0]]),
        "crowd": tf.constant([[False]]),
        "points": tf.fill([1, 1, 2, 2], 0.4),
        "visible": tf.constant([[[True, False]]]),
    }
    outputs = tf.Variable(tf.random.stateless_normal([1, 8, 8, channels], [0, 0]))
    with tf.GradientTape() as tape:
        loss = TASK.heads[head].loss(batch, outputs, design)
    learns = np.any(tape.gradient(loss, outputs), axis=(0, 1, 2))
    hidden = [4, 5, 6] if head == "lone" else [7, 8, 12, 13, 14]
    assert np.flatnonzero(~learns).tolist() == hidden


@pytest.mark.parametrize("most", [1, 2])
def test_a_model_learns_points_and_gives_them_in_each_images_pixels(tmp_path, most):
    source = with_points(tmp_path / "source", range(60), ((64, 48), (64, 48), (64, 40)), most)
    dataset = build(source, tmp_path / "data", copies="exact")
    file = train(dataset, tmp_path / "model", epochs=25, learning_rate=0.01, augment=False)
    scores = evaluate(file, out=tmp_path / "report" if most > 1 else None)
    assert scores["pck"] > 0.95 > 0.5 > scores["guessing"]["pck"] and scores["mean_error_px"] < 0.7

    wanted = poses(99, (64, 40), most)
    image = showing(wanted, (64, 40)).resize((128, 80))
    (result,) = predict(file, [str(put(tmp_path / "in.png", image))], draw=str(tmp_path / "drawn"))
    assert all([p["name"] for p in one["points"]] == NAMES for one in result["objects"])
    found = [[(p["x"], p["y"]) for p in one["points"]] for one in result["objects"]]
    assert np.array(sorted(found)) == pytest.approx(2 * wanted, abs=2)
    if most == 1:
        stock = keras.saving.load_model(file)(np.asarray(image)[None])
        assert np.array(stock["points"])[0, ..., ::-1] == pytest.approx(np.array(found), abs=0.1)
        return
    formats = export.export(file, None, str(tmp_path / "export"), make_spec(None, [], {}), False)
    for figures in formats.values():
        assert figures["mean_error_px"] == pytest.approx(scores["mean_error_px"], abs=0.05)
