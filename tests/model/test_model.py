"""Training, evaluating, predicting and exporting. Steps that need no devices of their own run here."""

import csv
import json
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from model.test_saved_models import assert_answers_as_predict
from PIL import Image
from support import build, cli, encoded, flip_a_byte, put

from shardline.config.settings import make_spec
from shardline.config.spec import Spec, Train
from shardline.errors import CheckError, InputError
from shardline.flows import predictions
from shardline.model.evaluation import evaluator
from shardline.model.networks import assembly
from shardline.model.serving import card as cards
from shardline.model.serving import export, prediction, saving
from shardline.model.training import checkpoint, diagnosis, loop


def train(dataset, out, **settings):
    return loop.train(dataset.path, str(out), make_spec(None, ["train"], settings))[0]


def evaluate(model, dataset=None, out=None, **settings):
    spec = make_spec(None, ["evaluate"], settings)
    return evaluator.evaluate(str(model), dataset and dataset.path, spec, out and str(out))


@pytest.fixture(scope="module")
def model(dots, tmp_path_factory):
    return train(dots, tmp_path_factory.mktemp("model"), epochs=10, tensorboard=True, profile=True)


@pytest.fixture(scope="module")
def wide():
    """128×96, with a blue square centred at x=90, y=42."""
    image = Image.new("RGB", (128, 96))
    image.paste((0, 0, 255), (80, 32, 100, 52))
    return image


def test_it_learns_and_reports(model, tmp_path):
    metrics = evaluate(model, out=tmp_path)
    assert (metrics["examples"], metrics["position_color_accuracy"], metrics["f1"]) == (40, 1, 1)
    assert metrics["mean_error_px"] < 0.5
    assert "--folds" in metrics["notes"][0]
    assert json.loads((tmp_path / "metrics.json").read_text()) == metrics
    page = (tmp_path / "report.html").read_text()
    assert page.count("<img") == page.count('src="data:image/') == 3 + 16
    logs = [
        file
        for _, _, files in tf.io.gfile.walk(model.replace("model.keras", "logs"))
        for file in files
    ]
    assert any("tfevents" in name for name in logs)
    assert any(name.endswith("xplane.pb") for name in logs)


def test_stock_keras_loads_it_with_its_preprocessing_and_names(model, wide, tmp_path):
    np.save(tmp_path / "image.npy", np.asarray(wide)[None])
    script = (
        "import sys; sys.modules['shardline'] = None\n"
        "import json, keras, numpy\n"
        f"found = keras.saving.load_model({model!r})(numpy.load('image.npy'))\n"
        "print(json.dumps([[n.decode() for n in found['names'].numpy()[0]], found['boxes'].numpy()[0, 0].tolist()]))"
    )
    output = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    names, box = json.loads(output.stdout or output.stderr)
    assert [name for name in names if name] == ["blue"]
    assert box == pytest.approx([32, 80, 52, 100], abs=3)


def test_predictions_are_in_original_upright_pixels(model, wide, tmp_path, monkeypatch):
    (exif := Image.Exif())[0x0112] = 6
    put(tmp_path / "in/a.png", wide)
    put(
        tmp_path / "in/b.jpg",
        encoded(wide.transpose(Image.Transpose.ROTATE_90), exif=exif, quality=98),
    )
    put(tmp_path / "in/c.jpg", b"not an image")
    results = prediction.predict_images(model, [str(tmp_path / "in")], str(tmp_path / "drawn"))
    for result in results[:2]:
        (found,) = result["objects"]
        assert (result["width"], found["class"]) == (128, "blue")
        assert (found["x"], found["y"]) == pytest.approx((90, 42), abs=2.5)
    assert sorted(path.name for path in (tmp_path / "drawn").iterdir()) == [
        "a.predicted.png",
        "b.predicted.png",
    ]

    failed = cli("predict", model, tmp_path / "in", "--format", "csv", status=1)
    assert [row["class"] for row in csv.DictReader(failed.stdout.splitlines())] == ["blue", "blue"]
    assert "c.jpg: not a JPEG" in failed.stderr
    coco = json.loads(predictions.as_coco(results[:2], cards.read_card(model).design))
    assert coco["annotations"][1]["bbox"] == pytest.approx([80, 32, 20, 20], abs=4)


@pytest.mark.parametrize("int8", [False, True])
def test_exports_score_like_the_original(model, wide, tmp_path, int8):
    results = export.export(model, None, str(tmp_path), Spec(), int8)
    for result in results.values():
        assert result["position_color_accuracy"] == 1
        assert result["mean_error_px"] == pytest.approx(
            results["keras"]["mean_error_px"], abs=0.15 if int8 else 1e-3
        )
    tensors = tf.lite.Interpreter(str(tmp_path / "model.tflite")).get_tensor_details()
    assert any(tensor["dtype"] == np.int8 for tensor in tensors) == int8

    clear = wide.convert("RGBA")
    files = [encoded(wide.quantize(2), "png", bits=1), encoded(clear, "png")]
    for turn, undo in {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}.items():
        (exif := Image.Exif())[0x0112] = turn
        files.append(encoded(wide.transpose(Image.Transpose(undo)), exif=exif, quality=98))
    served = tf.saved_model.load(str(tmp_path / "saved_model"))
    found = served.signatures["serving_default"](images=tf.constant(files))
    assert set(found["names"].numpy()[:, 0]) == {b"blue"}
    assert np.abs(found["boxes"].numpy()[:, 0] - [32, 80, 52, 100]).max() < 4


def test_it_is_never_scored_on_what_it_has_seen(model, dots, tmp_path):
    settings = {"examples": 400, "image_size": 32}
    other = build(
        "dots", tmp_path / "other", split={"train": 0.3, "val": 0.1, "test": 0.6}, **settings
    )
    unseen = set(dots.read_index(splits=["test"])["id"].to_pylist()) & set(
        other.read_index(splits=["test"])["id"].to_pylist()
    )
    metrics = evaluate(model, other)
    assert (metrics["examples"], metrics["left_out"]) == (len(unseen), 240 - len(unseen))

    fresh = build("dots", tmp_path / "fresh", colors=["blue", "yellow"], seed=7, **settings)
    tuned = train(fresh, tmp_path / "tuned", from_model=model, epochs=2)
    assert evaluate(tuned)["per_class"]["blue"]["recall"] > 0.9
    with pytest.raises(CheckError, match="trained or tuned on all"):
        evaluate(tuned, dots, split="train")


def test_the_tutorial_network_is_the_known_one(dots, tmp_path):
    full_size = build("dots", tmp_path / "out", examples=30)
    assert assembly.assemble(full_size, Train(network="tutorial"), 0).core.count_params() == 706_277
    history = cards.read_card(train(dots, tmp_path / "model", network="tutorial", epochs=6)).history
    assert history[-1]["loss"] < history[0]["loss"] / 2


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """Bars that lie or stand, with one standing bar filed as lying."""
    folder, random = tmp_path_factory.mktemp("shapes"), np.random.default_rng(0)
    for i in range(200):
        pixels = random.integers(0, 60, (32, 32), np.uint8)
        pixels[(at := random.integers(8, 20)) : at + 4] = 255
        label = "lying" if i == 1 else ("lying", "<b>standing")[i % 2]
        put(folder / f"source/{label}/{i}.png", Image.fromarray(pixels.T if i % 2 else pixels))
    return build(folder / "source", folder / "out")


NETWORKS = """
import keras

def whole(input_shape, num_classes):
    layers = keras.layers
    return keras.Sequential([keras.Input(input_shape), layers.Conv2D(8, 5, activation="relu"),
                             layers.GlobalMaxPooling2D(), layers.Dense(num_classes, activation="softmax")])

def custom(input_shape):
    return keras.Sequential([keras.Input(input_shape), keras.layers.Lambda(lambda x: x)])
"""


@pytest.mark.parametrize(
    "settings",
    [
        {"epochs": 6},
        {
            "network": "model.py:whole",
            "epochs": 10,
            "learning_rate": 0.02,
            "precision": "mixed_bfloat16",
        },
        {"network": "timm/resnet18.a1_in1k", "epochs": 3},
    ],
    ids=["convnet", "own", "backbone"],
)
def test_classifying_images_and_finding_the_wrong_label(shapes, tmp_path, monkeypatch, settings):
    monkeypatch.chdir(put(tmp_path / "model.py", NETWORKS).parent)
    file = train(shapes, tmp_path / "model", **settings)
    assert evaluate(file, split="test")["accuracy"] > 0.9
    # A wrong label is looked for in the split that holds it, even if that is train.
    split = next(row["split"] for row in shapes.index.to_pylist() if row["name"] == "lying/1.png")
    evaluate(file, out=tmp_path, split=split)
    with open(tmp_path / "errors.csv") as stream:
        assert next(csv.DictReader(stream))["path"].endswith("/source/lying/1.png")
    assert "<b>standing" not in (tmp_path / "report.html").read_text()
    assert_answers_as_predict(file, tmp_path, (32, 32))
    assert all(
        layer.dtype_policy.name == "float32"
        for layer in saving.load_core(file).get_layer("body").layers[1:]
    )


def test_table_rows_in_folds(tmp_path):
    random = np.random.default_rng(0)
    rows = [
        (1000 + 50 * x, kind, int(x + (kind == "A") > 0.5))
        for x, kind in zip(random.normal(size=300), random.choice(["A", "b"], 300), strict=True)
    ]
    text = "dose mg/l,kind,label\n" + "".join(
        f"{x if i % 50 else ''},{kind},{y}\n" for i, (x, kind, y) in enumerate(rows)
    )
    dataset = build(put(tmp_path / "t.csv", text), tmp_path / "out", folds=3)
    file = train(dataset, tmp_path / "model", epochs=40, learning_rate=0.05)
    metrics = evaluate(tmp_path / "model", out=tmp_path / "report")
    assert (metrics["examples"], len(metrics["folds"])) == (300, 3)
    assert metrics["auc"] == pytest.approx(np.mean([fold["auc"] for fold in metrics["folds"]]))
    assert metrics["auc"] > 0.95 > 0.05 > metrics["spread"]["auc"]

    scaling = next(
        one
        for one in saving.load_core(file).get_layer("body").layers
        if isinstance(one, keras.layers.Normalization)
    )
    seen = dataset.read_index(splits=dataset.stored_splits("train"))["feature/dose mg/l"].to_numpy()
    assert np.ravel(scaling.mean) == pytest.approx([np.nanmean(seen)])
    new = put(tmp_path / "new.csv", "KIND;dose mg/l\na;1090,5\nb;900,5\nnever seen;\n")
    assert [json.loads(line)["class"] for line in cli("predict", file, new).stdout.splitlines()][
        :2
    ] == ["1", "0"]
    results = export.export(file, None, str(tmp_path / "export"), Spec(), False)
    assert [result["auc"] for result in results.values()] == pytest.approx(
        [metrics["folds"][0]["auc"]] * 3, abs=1e-3
    )


def test_what_goes_wrong_is_named(dots, shapes, model, tmp_path):
    with pytest.raises(CheckError, match="stopped being finite.*--learning-rate"):
        train(dots, tmp_path, learning_rate=1e30, epochs=2)
    assert not cards.files_in(str(tmp_path))
    with pytest.raises(InputError, match='Did you mean "heatmap"'):
        train(dots, tmp_path, network="heatmpa")
    with pytest.raises(InputError, match="uses Lambda"):
        train(shapes, tmp_path, network=f"{put(tmp_path / 'net.py', NETWORKS)}:custom")
    floats = put(tmp_path / "floats.py", "def scale(image, label):\n    return image / 255, label")
    with pytest.raises(InputError, match="gives float32 images"):
        train(dots, tmp_path, transform=f"{floats}:scale")
    with pytest.raises(InputError, match="is for objects data"):
        evaluate(model, shapes)
    shutil.copytree(dots.path, copy := tmp_path / "copy")
    flip_a_byte(copy / "test-00001-of-00002.tfrecord")
    with pytest.raises(CheckError, match="test-00001-of-00002.tfrecord is missing or damaged"):
        evaluator.evaluate(model, str(copy), Spec(), None)


def test_diagnose_tells_input_from_compute(dots, tmp_path, monkeypatch):
    monkeypatch.setattr(diagnosis, "_SECONDS_EACH", 0.3)
    slow = put(
        tmp_path / "slow.py",
        "import time\ndef slow(*example):\n    time.sleep(0.02)\n    return example\n",
    )
    starved = diagnosis.diagnose(
        dots.path, make_spec(None, ["train"], {"transform": f"{slow}:slow"})
    )
    assert starved["bottleneck"] == "input"
    assert "--transform" in starved["advice"]
    assert (
        diagnosis.diagnose(dots.path, make_spec(None, ["train"], {"input_size": 256}))["bottleneck"]
        == "compute"
    )


def test_a_training_resumes_in_the_middle_of_an_epoch(shapes, tmp_path, monkeypatch):
    whole = train(shapes, tmp_path / "whole", epochs=2)
    save = checkpoint.save

    def save_and_die(folder, key, state):
        save(folder, key, state)
        if (state.position.epoch, state.position.step) == (1, 2):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(checkpoint, "save", save_and_die)
        train(shapes, tmp_path / "broken", epochs=2)
    files = whole, train(shapes, tmp_path / "broken", epochs=2)
    assert all(map(np.array_equal, *(saving.load_core(file).get_weights() for file in files)))
    assert len({cards.read_card(file).history[-1]["loss"] for file in files}) == 1
