"""Regression and multilabel, from their batches to their exports."""

import keras
import numpy as np
import pytest
import tensorflow_datasets as tfds
from model_support import evaluate, people, predict, train
from PIL import Image
from sklearn import metrics
from support import build, put

import shardline
from shardline.config.settings import make_spec
from shardline.dataset import open_dataset
from shardline.model.evaluation import comparison
from shardline.model.label_audit import judging
from shardline.model.registry import gate
from shardline.model.serving import export, prediction
from shardline.model.serving.card import read_card
from shardline.model.tasks.multilabel.outcome import TagOutcome
from shardline.model.tasks.regression.outcome import AmountOutcome

COLOURS = ["red", "green", "blue"]


@pytest.mark.parametrize("seed", range(5))
def test_regression_metrics_are_those_of_scikit_learn(seed):
    random = np.random.default_rng(seed)
    labels = random.normal(1e6, [1, 30], (40, 2))
    guesses, weights = labels + random.normal(size=(40, 2)), random.integers(3, size=40) * 1.0
    labels[:5, 1] = np.nan
    outcome = AmountOutcome(people(40), ["a", "b"], 2, {"values": labels}, {"values": guesses})
    theirs = {
        "mae": metrics.mean_absolute_error,
        "rmse": metrics.root_mean_squared_error,
        "r2": metrics.r2_score,
    }
    for name, value in outcome.score(weights).items():
        each = [
            theirs[name](labels[start:, i], guesses[start:, i], sample_weight=weights[start:])
            for i, start in enumerate((0, 5))
        ]
        assert value == pytest.approx(np.mean(each))


@pytest.mark.parametrize("seed", range(5))
def test_multilabel_metrics_are_those_of_scikit_learn_at_the_best_thresholds(seed):
    random = np.random.default_rng(seed)
    present, weights = random.random((60, 4)) < [0.5, 0.3, 0.2, 0], random.integers(3, size=60)
    chances = (0.3 * present + 0.7 * random.random((60, 4))).round(1)
    outcome = TagOutcome(people(60), [*"abcd"], 4, {"present": present}, {"probabilities": chances})
    found, options = (
        chances >= outcome.min_confidence,
        {"sample_weight": weights, "average": "macro"},
    )
    assert outcome.score(weights * 1.0) == pytest.approx(
        {
            "map": metrics.average_precision_score(present[:, :3], chances[:, :3], **options),
            "f1": metrics.f1_score(present[:, :3], found[:, :3], **options),
        }
    )
    for i in range(3):
        precision, recall, _ = metrics.precision_recall_curve(present[:, i], chances[:, i])
        best = (2 * precision * recall / (precision + recall + 1e-12)).max()
        assert outcome.per_class["f1"][i] == pytest.approx(best)


def lit(seed):
    """A noisy picture in which the channels of the seed's lowest bits are bright."""
    pixels = np.random.default_rng(seed).integers(0, 60, (12, 12, 3)) + 150 * bits(seed)
    return Image.fromarray(pixels.astype(np.uint8))


def bits(seed):
    return seed >> np.arange(3) & 1


def lit_source(root, seeds, colours=COLOURS):
    rows = [["file", *colours]]
    for seed in seeds:
        put(root / f"{seed}.png", lit(seed))
        rows.append([f"{seed}.png", *(str(bits(seed)[COLOURS.index(c)]) for c in colours)])
    return put(root / "labels.csv", "\n".join(map(",".join, rows))).parent


def assert_beats_guessing(file, dataset):
    spec = make_spec(None, [], {})
    evidence = comparison.compare(file, None, dataset.path, spec)
    assert gate.decide(gate.Gate(), dataset.manifest.headlines, evidence, {}).outcome == "promoted"


def assert_exports_agree(file, folder, metric, score):
    formats = export.export(file, None, str(folder), make_spec(None, [], {}), False)
    assert formats and all(f[metric] == pytest.approx(score, rel=0.05) for f in formats.values())


def test_a_model_learns_several_classes_of_images(tmp_path):
    dataset = build(lit_source(tmp_path / "source", range(160)), tmp_path / "data")
    options = {"batch_size": 16, "augment": True}
    for images, labels in shardline.load(dataset.path, "train", **options).as_numpy_iterator():
        assert np.array_equal(images.mean(axis=(1, 2))[:, ::-1] > 80, labels)
    record = next(iter(tfds.builder_from_directory(dataset.path).as_dataset(split="val")))
    names = [dataset.classes[number].encode() for number in record["image/class/label"]]
    assert names == list(record["image/class/text"].numpy())
    other = build(lit_source(tmp_path / "other", range(200, 240), COLOURS[:2]), tmp_path / "two")
    mixed = shardline.mix({other.path: 1, dataset.path: 1}, batch_size=64, steps=1)
    ((images, labels),) = mixed.as_numpy_iterator()
    assert mixed.classes == ["green", "red", "blue"] and labels[:, 2].any()
    assert np.array_equal(images.mean(axis=(1, 2))[:, [1, 0]] > 80, labels[:, :2])

    file = train(dataset, tmp_path / "model", epochs=12, augment=False)
    scores = evaluate(file, out=tmp_path / "report")
    assert scores["map"] > 0.99 and scores["f1"] > 0.95 and scores["guessing"]["map"] < 0.7
    thresholds = dict(zip(dataset.classes, read_card(file).min_confidence, strict=True))
    fewer = evaluate(file, other)["per_class"]
    assert {n: own["threshold"] for n, own in fewer.items()}.items() < thresholds.items()
    files = [str(put(tmp_path / f"in/{seed}.png", lit(seed))) for seed in (805, 800)]
    results = predict(file, files, draw=str(tmp_path / "drawn"))
    assert [set(result["classes"]) for result in results] == [{"red", "blue"}, set()]
    stock = keras.saving.load_model(file)(np.asarray(lit(805))[None])
    assert list(stock["names"][0].numpy()) == [b"blue", b"", b"red"]
    assert_beats_guessing(file, dataset)
    assert_exports_agree(file, tmp_path / "export", "f1", scores["f1"])


def test_a_model_learns_numbers_of_rows_in_their_own_units(tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, 300).round(4)
    price, stock = 5000 + 900 * x, x.clip(0)
    price[7] = 5000 - 900 * np.sign(x[7])
    rows = [
        f"{a},{b},{c if i % 9 else ''}"
        for i, (a, b, c) in enumerate(zip(x, price, stock, strict=True))
    ]
    source = put(tmp_path / "t.csv", "\n".join(["x,price,stock", *rows]))
    dataset = build(source, tmp_path / "data", targets=["price"], ignore_columns=["stock"])
    file = train(dataset, tmp_path / "first", epochs=20, learning_rate=0.03)
    assert_beats_guessing(file, dataset)
    judged = judging.judge(
        dataset, make_spec(None, ["train"], {"epochs": 3, "learning_rate": 0.1}), str(tmp_path)
    )
    worst = max(range(300), key=lambda row: judged[row].score)
    assert dataset.index["name"][worst].as_py() == "t.csv:9" and judged[worst].problem

    build(source, tmp_path / "data", targets=["price", "stock"])
    grown = open_dataset(tmp_path / "data")
    assert evaluate(file, grown)["per_class"]["stock"]["r2"] == pytest.approx(0)
    file = train(grown, tmp_path / "model", epochs=20, learning_rate=0.02, from_model=file)
    scores = evaluate(file, out=tmp_path / "report")
    assert scores["r2"] > 0.85 and scores["mae"] < scores["guessing"]["mae"] / 4
    low, high = (one["values"] for one in prediction.predict_rows(file, [0, 1], {"x": [-0.9, 0.5]}))
    assert low["stock"] == 0 and high == pytest.approx({"price": 5450, "stock": 0.5}, rel=0.15)
    assert_exports_agree(file, tmp_path / "export", "mae", scores["mae"])


def test_regression_is_augmented_only_on_request(tmp_path):
    levels = np.random.default_rng(0).uniform(60, 200, 120).round(2)
    for i, level in enumerate(levels):
        noise = np.random.default_rng(i).normal(level, 5, (16, 16))
        put(tmp_path / f"source/{i}.png", Image.fromarray(noise.astype(np.uint8)))
    rows = "".join(f"{i}.png,{level}\n" for i, level in enumerate(levels))
    put(tmp_path / "source/labels.csv", f"file,target\n{rows}")
    dataset = build(tmp_path / "source", tmp_path / "data")
    default, plain, augmented = (
        read_card(train(dataset, tmp_path / f"{augment}", epochs=2, augment=augment)).val_metrics
        for augment in (None, False, True)
    )
    assert default["mae"] == plain["mae"] != augmented["mae"]
