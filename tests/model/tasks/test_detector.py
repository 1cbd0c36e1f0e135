"""The pretrained detector, and tiles for tiny objects."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from model_support import evaluate, train
from PIL import Image, ImageDraw
from support import build, photo, put

import shardline
from shardline.config.spec import Spec
from shardline.model import tasks
from shardline.model.networks import frozen, weights
from shardline.model.serving import card as cards
from shardline.model.serving import export
from shardline.model.serving.card import Design
from shardline.model.tasks.objects import detector, pasting, views
from shardline.model.tasks.objects.heads import edges

COLOURS = ("white", "black")
DESIGN = Design(
    task="objects", head="edges", classes=["a", "b"], size=(96, 128), box=(30, 30), most_objects=20
)


def scenes(folder, count, size, sides, each):
    """A YOLO dataset of white and black squares, from `sides[0]` to `sides[1]` pixels across."""
    random = np.random.default_rng(0)
    for i in range(count):
        image, lines = Image.blend(photo(i, size), Image.new("RGB", size, "grey"), 0.6), []
        for k in range(each):
            side, label = random.integers(*sides, endpoint=True), (i + k) % 2
            x, y = (random.integers(0, length - side) for length in size)
            ImageDraw.Draw(image).rectangle((x, y, x + side - 1, y + side - 1), COLOURS[label])
            box = np.array([x + side / 2, y + side / 2, side, side]) / (size * 2)
            lines.append(" ".join(map(str, [label, *box])))
        put(folder / f"source/images/{i}.jpg", image)
        put(folder / f"source/labels/{i}.txt", "\n".join(lines))
    put(folder / "source/classes.txt", "\n".join(COLOURS))
    return build(folder / "source", folder / "out")


def labelled(boxes, classes):
    crowd = np.zeros((1, len(classes)), bool)
    return {"boxes": np.float32([boxes]), "classes": np.int32([classes]), "crowd": crowd}


def test_outputs_that_minimise_the_loss_decode_to_one_box_for_each_object():
    # A large object with a smaller one of another class in it, and one smaller than a cell.
    true = np.array([[10, 8, 90, 100], [30, 40, 60, 64], [73, 113, 79, 119]])
    batch = labelled(true / [96, 128, 96, 128], [0, 1, 1])
    outputs = tf.Variable(np.tile(np.float32([-4, -4] + [0] * 12), (1, 12, 16, 1)))
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.1, 400))

    @tf.function(autograph=False)
    def step():
        loss = edges.loss(batch, outputs, DESIGN)
        optimizer.apply(tf.gradients(loss, [outputs]), [outputs])

    for _ in range(400):
        step()
    found = {name: np.array(v[0]) for name, v in edges.decode(outputs, DESIGN).items()}
    assert (np.diff(found["scores"]) <= 0).all() and (found["scores"] > 0.2).sum() == 3
    order = np.argsort(found["boxes"][:3, 0])
    assert found["classes"][order].tolist() == [0, 1, 1]
    np.testing.assert_allclose(found["boxes"][order] * [96, 128, 96, 128], true, atol=0.5)


def test_a_second_peak_on_an_object_is_suppressed_unless_its_class_differs():
    outputs = np.tile(np.float32([-9, -9, 1, 1, 1, 1] + [0] * 8), (1, 12, 16, 1))
    outputs[0, 6, 6, 0], outputs[0, 6, 8, 0], outputs[0, 6, 8, 1] = 3, 2, 1
    found = edges.decode(tf.constant(outputs), DESIGN)
    assert np.array(found["classes"])[found["scores"] > 0.5].tolist() == [0, 1]


def assert_boxes_are_on(pixels, batch, slack):
    """Whole boxes are bright inside, and nothing away from all boxes is."""
    rest = pixels > 0.5
    for box, label in zip(np.array(batch["boxes"][0]), batch["classes"][0], strict=True):
        if label >= 0:
            top, left, bottom, right = np.rint(box * (pixels.shape * 2)).astype(int)
            assert (pixels[top + slack : bottom - slack, left + slack : right - slack] > 0.5).all()
            rest[max(top - slack, 0) : bottom + slack, max(left - slack, 0) : right + slack] = 0
    assert not rest.any()


def test_boxes_stay_on_their_pixels_in_every_kind_of_view():
    image = np.zeros((1, 160, 224, 3), np.uint8)
    image[:, 40:80, 60:120] = 255
    plain = labelled([[40 / 160, 60 / 224, 80 / 160, 120 / 224], [0] * 4], [0, -1])
    example = tf.nest.map_structure(tf.constant, plain | {"image": image, "id": np.array([7])})
    maps = {f"{frozen.FEATURES}0": tf.constant(image / 255, tf.float32)}
    counts = set()
    for number in range(12):
        seed = tf.constant([7, number], tf.int64)
        view = views.alone_or_in_mosaic(example, shardline.Augment(), seed)
        counts.add(int(np.sum(view["classes"] >= 0)))
        for one in (view, views.tile(example, shardline.Augment(), seed, side=64)):
            assert_boxes_are_on(np.array(one["image"][0, ..., 0]) / 255, one, slack=1)
        window = views.zoomed_features(example | maps, seed)
        assert_boxes_are_on(np.array(window[f"{frozen.FEATURES}0"][0, ..., 0]), window, slack=1)
    assert counts == {1, 4}


def test_a_pasted_copy_has_a_box_and_touches_an_object_without_hiding_it():
    y, x = np.indices((160, 224)) + 0.5
    disc = np.uint8(255 * (np.hypot(y - 70, x - 100) < 15))[None, ..., None]
    plain = labelled([[0] * 4, [50 / 160, 80 / 224, 90 / 160, 120 / 224]], [-1, 1])
    example, counts = tf.nest.map_structure(tf.constant, plain | {"image": disc}), set()
    for number in range(20):
        view = pasting.with_neighbours(example, tf.constant([7, number], tf.int64))
        real, pixels = np.array(view["classes"][0]) == 1, np.array(view["image"][0, ..., 0])
        centres = np.array(view["boxes"][0])[real].reshape(-1, 2, 2).mean(1) * [160, 224]
        assert (pixels[tuple(centres.astype(int).T)] == 255).all()
        near = np.min([np.maximum(abs(y - cy), abs(x - cx)) for cy, cx in centres], axis=0) < 23
        assert not pixels[~near].any() and np.ptp(centres, axis=0).max() < 80
        counts.add(len(centres))
    assert counts >= {1, 3}


def test_auto_chooses_by_the_objects(dots, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "can_have", lambda *_: True)

    def chosen(dataset):
        plan = tasks.named("objects").plan(dataset, 0, "auto", None)
        return plan.name, plan.design.size, plan.design.tile

    assert chosen(dots) == ("heatmap", (32, 32), 0)
    large = scenes(tmp_path / "large", 10, (640, 480), (200, 300), 1)
    assert chosen(large) == ("dinov2", (192, 256), 0)
    small = scenes(tmp_path / "small", 10, (1600, 1200), (20, 20), 4)
    assert chosen(small) == ("dinov2", (736, 960), 0)
    for i in range(20):
        split, side = ("train", 0.4) if i < 10 else ("val", 0.0625)
        put(tmp_path / f"far/images/{split}/{i}.jpg", photo(i, (640, 640)))
        put(tmp_path / f"far/labels/{split}/{i}.txt", f"0 0.5 0.5 {side} {side}")
    far = build(tmp_path / "far", tmp_path / "far-out", split="source")
    assert chosen(far) == ("dinov2", (512, 512), 0)
    monkeypatch.setattr(weights, "can_have", lambda *_: False)
    assert chosen(large) == ("heatmap", (144, 192), 0)
    assert chosen(small) == ("heatmap", (768, 960), 128)


def assert_is_served_alike(file, dataset, folder):
    """The exports score as `evaluate` does, and stock Keras gives boxes in the image's pixels."""
    metrics = evaluate(file)
    results = export.export(file, None, str(folder), Spec(), False)
    assert "onnx" in results
    for result in results.values():
        assert result["f1"] == pytest.approx(metrics["f1"], abs=0.05)
    row = dataset.read_index(splits=["test"]).to_pylist()[0]
    found = keras.saving.load_model(file)(np.array(dataset.pixels(row))[None])
    sides = [row["height"], row["width"]] * 2
    true = np.reshape(row["boxes"], (-1, 4)) * sides
    gaps = np.abs(true - np.array(found["boxes"][0, 0])).max(axis=1)
    assert gaps.min() < 0.3 * (true[:, 2] - true[:, 0]).min()
    return metrics


def test_tiny_objects_in_large_images_are_found_at_their_own_size(tmp_path):
    dataset = scenes(tmp_path, 10, (1792, 256), (10, 10), 12)
    file = train(dataset, tmp_path / "model", epochs=5)
    design = cards.read_card(file).design
    assert (design.size, design.tile, design.box) == (
        (256, 1792),
        128,
        pytest.approx((10, 10), abs=0.01),
    )
    assert assert_is_served_alike(file, dataset, tmp_path / "export")["ap50"] > 0.9


def test_the_pretrained_detector_learns_exports_and_learns_on(tmp_path):
    if not weights.can_have(*detector.RELEASES):
        pytest.skip("needs the pretrained weights")
    dataset = scenes(tmp_path, 30, (96, 96), (30, 50), 1)
    file = train(dataset, tmp_path / "model", input_size=64, epochs=12)
    assert cards.read_card(file).design.head == "edges"
    metrics = assert_is_served_alike(file, dataset, tmp_path / "export")
    assert metrics["ap50"] > 0.9 and metrics["ap"] > 0.5
    tuned = train(dataset, tmp_path / "tuned", from_model=file, epochs=1, learning_rate=1e-5)
    assert evaluate(tuned)["ap50"] > 0.9
