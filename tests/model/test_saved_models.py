"""A saved model answers as `predict` does, however it is called, and whatever became of its classes."""

import dataclasses
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from sklearn.metrics import roc_auc_score
from support import ROOT, build, cli, flip_a_byte, photo, put, voc_xml

import shardline
from shardline.config.settings import make_spec
from shardline.config.spec import Spec, Train
from shardline.errors import InputError
from shardline.loader import pixels
from shardline.model.evaluation import evaluator
from shardline.model.evaluation.inference import Split
from shardline.model.networks import assembly
from shardline.model.serving import card as cards
from shardline.model.serving import mending, prediction, saving
from shardline.model.serving.card import Design
from shardline.model.training import loop

STORED = ROOT / "tests/stored/1"
AUGMENTING = """
import keras
from keras import layers

def network(shape):
    return keras.Sequential([keras.Input(shape), layers.Resizing(8, 8), layers.RandomFlip(), layers.Conv2D(4, 3),
                             layers.BatchNormalization(), layers.Flatten(), layers.Dropout(0.5)])
"""


def train(dataset, out, **settings):
    return loop.train(dataset.path, str(out), make_spec(None, ["train"], settings))[0]


def assert_every_call_agrees(file, inputs, prepared, key, expected):
    model = keras.saving.load_model(file)
    before, network = model.get_weights(), model.get_layer("network")
    for call in (model, lambda x: model(x, training=False), model.predict, model.predict_on_batch):
        found = np.asarray(call(inputs)[key])
        np.testing.assert_allclose(found.max(axis=1), expected, atol=2e-4)
    np.testing.assert_allclose(network(prepared), network(prepared, training=False))
    assert all(map(np.array_equal, before, model.get_weights()))


def assert_answers_as_predict(file, folder, size):
    card = cards.read_card(str(file))
    images = [photo(i, size).convert("L" if card.design.channels == 1 else "RGB") for i in range(3)]
    files = [str(put(folder / f"in/{i}.png", image)) for i, image in enumerate(images)]
    with pytest.MonkeyPatch.context() as patch:  # So that even a faint object is listed.
        patch.setattr(cards, "read_card", lambda _: card.model_copy(update={"min_confidence": 0}))
        results = prediction.predict_images(str(file), files, None)
    expected = [result.get("objects", [result])[0]["score"] for result in results]
    batch = np.stack([np.atleast_3d(image) for image in images])
    prepared = tf.stack([pixels.letterbox(tf.constant(one), card.design.size) for one in batch])
    key = "scores" if card.design.task == "objects" else "probabilities"
    assert_every_call_agrees(file, batch, prepared, key, expected)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for i in range(30):
        put(folder / f"source/{'ab'[i % 2]}/{i}.png", photo(i, (16, 16)))
    return build(folder / "source", folder / "out")


@pytest.mark.parametrize("network", ["convnet", "net.py:network", "tutorial", "stored"])
def test_every_way_to_call_a_model_gives_predicts_answers(network, pictures, tmp_path, monkeypatch):
    monkeypatch.chdir(put(tmp_path / "net.py", AUGMENTING).parent)
    settings = (
        {"from_model": str(STORED / "model.keras")} if network == "stored" else {"network": network}
    )
    dataset = shardline.open(STORED / "dataset") if network in ("tutorial", "stored") else pictures
    file = train(dataset, tmp_path / "model", epochs=1, **settings)
    assert_answers_as_predict(file, tmp_path, (53, 38))
    assert not mending.mend(file)


@pytest.mark.parametrize("sides", [(24, 32), (23, 32), (5, 8), (301, 97), (1, 1), (480, 640)])
def test_the_built_in_letterbox_is_the_loaders(sides):
    image = tf.constant(np.random.default_rng(0).integers(0, 256, (*sides, 3), np.uint8))
    built_in = saving._letterbox(image[None], *tf.constant(sides, tf.float32), (24, 32))
    assert np.abs(np.int32(built_in[0]) - np.int32(pixels.letterbox(image, (24, 32)))).max() <= 1


def test_mend_keeps_the_weights_card_and_fingerprints_of_stored_models(tmp_path):
    def kept(file):
        weights = saving.load_core(file).get_weights()
        return cards.read_card(file).model_dump(), cards.read_fingerprints(file), weights

    stored = STORED / "model.keras"
    places = ("0001-a/model", "0002-b/model/fold0", "0002-b/model/fold1")
    files = [put(tmp_path / f"runs/{place}/model.keras", stored.read_bytes()) for place in places]
    (tmp_path / "model").symlink_to("runs/0001-a/model")
    flip_a_byte(files[2])
    with pytest.raises(InputError, match="fold1/model.keras is damaged"):
        mending.mend_all(tmp_path)
    shutil.copyfile(stored, files[2])
    files[0].chmod(0o600)
    assert cli("mend", tmp_path).stdout.count(": mended") == 3
    mended = files[0].read_bytes()
    assert mending.mend_all(files[0]) == {str(files[0]): False}
    assert list(mending.mend_all(files[1].parent.parent).values()) == [False, False]
    assert (files[0].read_bytes(), files[0].stat().st_mode & 0o777) == (mended, 0o600)
    np.testing.assert_equal(kept(str(files[0])), kept(str(stored)))
    assert_answers_as_predict(files[0], tmp_path, (53, 38))


def relabelled(dataset, classes, counts, renamed):
    """The dataset as a later version's manifest would describe it. `counts` are for every split."""
    splits = {
        n: s.model_copy(update={"classes": counts}) for n, s in dataset.manifest.splits.items()
    }
    update = {"classes": classes, "splits": splits, "renamed": renamed}
    return dataclasses.replace(dataset, manifest=dataset.manifest.model_copy(update=update))


def test_a_class_without_examples_has_no_output_and_no_figures(tmp_path):
    def table(names):
        rows = "".join(f"{i % 3 + i / 1000},{names[i % 3]}\n" for i in range(150))
        return build(put(tmp_path / "t.csv", "x,label\n" + rows), tmp_path / "out")

    table(["a", "b", "c"])
    dataset = table(["b", "b", "c"])
    assert dataset.manifest.classes == ["a", "b", "c"]
    file = train(dataset, tmp_path / "model", epochs=30, learning_rate=0.1)
    metrics = evaluator.evaluate(file, None, Spec(), None)
    assert cards.read_card(file).design.classes == list(metrics["per_class"]) == ["b", "c"]
    assert (metrics["accuracy"], metrics["auc"], len(metrics["confusion_matrix"])) == (1, 1, 2)
    rows = {"x": np.float32([0, 1.6, 2])}
    expected = [one["score"] for one in prediction.predict_rows(file, "123", rows)]
    assert_every_call_agrees(file, rows, rows, "probabilities", expected)


def test_an_older_models_classes_are_matched_through_former_names(pictures):
    dataset = relabelled(
        pictures, ["cat", "dog", "catt", "fox"], [1, 1, 0, 0], {"catt": "cat", "hound": "dog"}
    )
    design = Design(
        task="classification", head="classes", classes=["fox", "Cat", "hound", "catt", "owl"]
    )
    split = Split(dataset, "train", 0, design)
    labels = split.rows["label"].to_numpy()
    chances = np.float32(np.random.default_rng(0).dirichlet([1, 1, 1, 1, 0.01], len(labels)))
    predicted = split.aligned({"id": split.rows["id"].to_numpy(), "probabilities": chances})
    card = cards.read_card(str(STORED / "model.keras")).model_copy(update={"design": design})
    metrics = evaluator.outcome_of(card, split, predicted, labels >= 0, 0.05).metrics()
    cat, dog, fox = chances[:, 1] + chances[:, 3], chances[:, 2], chances[:, 0]
    guesses = np.argmax([cat, dog, fox], axis=0)
    assert list(metrics["per_class"]) == ["cat", "dog"]
    assert metrics["accuracy"] == pytest.approx((guesses == labels).mean())
    assert metrics["auc"] == pytest.approx(roc_auc_score(labels, dog / (cat + dog)))
    assert np.sum(metrics["confusion_matrix"], axis=0).tolist() == np.bincount(guesses).tolist()


def test_a_renamed_class_keeps_its_weights_and_its_objects():
    dataset = shardline.open(STORED / "dataset")
    first, *others = dataset.manifest.classes
    later = relabelled(dataset, [first, *others, "new"], [0, *[1] * len(others), 1], {first: "new"})
    old = assembly.assemble(dataset, Train(), 0)
    tuned = assembly.adapt(old.core, old.name, old.design, later, 0)
    assert tuned.design.classes == [*others, "new"]
    before, after = (one.core.get_layer("per_class").get_weights()[0] for one in (old, tuned))
    np.testing.assert_array_equal(after, np.roll(before, -1, axis=-1))

    split = Split(
        relabelled(dataset, ["new", *others], [1] * (1 + len(others)), {first: "new"}),
        "val",
        0,
        tuned.design,
    )
    truth, batch = split.truth(), next(iter(split.loader(cache="none").epochs()))
    found = {name: np.asarray(values) for name, values in split.renumbered(batch).items()}
    names = np.array(["new", *others])[split.rows["classes"].to_pylist()]
    for side in (truth, split.aligned(found)):
        np.testing.assert_array_equal(np.array(split.classes)[side["classes"]], names)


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
