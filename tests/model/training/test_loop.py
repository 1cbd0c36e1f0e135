import csv
import json
import shutil

import keras
import numpy as np
import pytest
from model_support import (
    assert_answers_as_predict,
    evaluate,
    train,
)
from PIL import Image
from support import build, cli, flip_a_byte, put, voc_xml

from shardline.config.settings import make_spec
from shardline.config.spec import Spec, Train
from shardline.errors import CheckError, InputError
from shardline.model.evaluation import evaluator
from shardline.model.serving import card as cards
from shardline.model.serving import export, saving
from shardline.model.training import checkpoint, diagnosis, epochs, loop
from shardline.model.training.hardware import devices


def test_the_tutorial_network_is_the_known_one(dots, tmp_path):
    full_size = build("dots", tmp_path / "out", examples=30)
    tutorial = loop.first_network(full_size, 0, Train(network="tutorial"), devices.set_up(None))
    assert tutorial.core.count_params() == 706_277
    history = cards.read_card(train(dots, tmp_path / "model", network="tutorial", epochs=6)).history
    assert history[-1]["loss"] < history[0]["loss"] / 2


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
        [metrics["folds"][0]["auc"]] * 4, abs=1e-3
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
        patch.setattr(epochs, "CHECKPOINT_SECONDS", 0)
        patch.setattr(checkpoint, "save", save_and_die)
        train(shapes, tmp_path / "broken", epochs=2)
    files = whole, train(shapes, tmp_path / "broken", epochs=2)
    assert all(map(np.array_equal, *(saving.load_core(file).get_weights() for file in files)))
    assert len({cards.read_card(file).history[-1]["loss"] for file in files}) == 1


@pytest.mark.parametrize(
    ("size", "task"), [((1, 1), "classes"), ((300, 1), "classes"), ((1, 40), "objects")]
)
def test_tiny_and_thin_images_train(tmp_path, size, task):
    for i in range(40):
        image = Image.new("RGB", size, (250 * (i % 2), 2 * i, 250 * (1 - i % 2)))
        put(tmp_path / f"source/{'ab'[i % 2]}/{i}.png", image)
        if task == "objects":
            put(
                tmp_path / f"source/{'ab'[i % 2]}/{i}.xml",
                voc_xml([("ab"[i % 2], 0, 0, *size)], f"{i}.png", size),
            )
    file = train(
        build(tmp_path / "source", tmp_path / "out"), tmp_path / "model", epochs=15, batch_size=8
    )
    metrics = evaluator.evaluate(file, None, Spec(), str(tmp_path / "report"))
    assert metrics["color_accuracy" if task == "objects" else "accuracy"] == 1
