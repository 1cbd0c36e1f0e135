import hashlib
import logging
from dataclasses import replace

import keras
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants
from model_support import assert_answers_as_predict, evaluate, train
from support import build, photo, put

from shardline.config.spec import Spec, Train
from shardline.errors import InputError
from shardline.model import tasks
from shardline.model.networks import assembly, dinov2, layers, resnet, weights
from shardline.model.serving import card as cards
from shardline.model.serving import saving
from shardline.model.training import checkpoint, extraction, features
from shardline.model.training.training_key import training_key


@pytest.fixture(scope="module")
def downloaded():
    if not weights.can_have(dinov2.RELEASE, resnet.RELEASE):
        pytest.skip("needs the pretrained weights")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Photos with a white square or, in the rare class, a black bar."""
    folder = tmp_path_factory.mktemp("photos")
    for i in range(40):
        image, is_bar = photo(i, (100, 100)), i % 5 == 0
        image.paste(
            "black" if is_bar else "white", (40, 0, 60, 100) if is_bar else (25, 25, 75, 75)
        )
        put(folder / f"{'bar' if is_bar else 'square'}/{i}.png", image)
    return folder


@pytest.fixture(scope="module")
def photos(source, tmp_path_factory):
    return build(source, tmp_path_factory.mktemp("dataset") / "out")


QUICK = {"input_size": 56, "epochs": 6}


@pytest.fixture(scope="module")
def trained(downloaded, photos, tmp_path_factory):
    return train(photos, tmp_path_factory.mktemp("model"), **QUICK)


@pytest.fixture
def no_extraction(monkeypatch):
    monkeypatch.setattr(extraction.Extractor, "_computed", lambda *_: pytest.fail("computed anew"))


def test_the_backbones_agree_with_keras_hub(downloaded):
    load = pytest.importorskip("keras_hub").models.Backbone.from_preset
    images, pixels = np.float32([photo(0, (56, 56))]) / 255, keras.Input((56, 56, 3))
    normalised = layers.imagenet_normalised(images)
    token, patches = keras.Model(pixels, list(dinov2.features(pixels)[0]))(images)
    theirs = load(f"hf://{dinov2.RELEASE.name}", image_shape=(56, 56, 3))({"images": normalised})
    np.testing.assert_allclose(token, theirs[:, 0], atol=1e-3)
    np.testing.assert_allclose(np.reshape(patches, (1, 16, -1)), theirs[:, 1:], atol=1e-3)
    ours = keras.Model(pixels, resnet.pyramid(pixels)[32])(images)
    np.testing.assert_allclose(ours, load(f"hf://{resnet.RELEASE.name}")(normalised), atol=1e-3)


def test_photos_get_a_pretrained_model_that_stock_keras_runs(trained, tmp_path):
    assert cards.read_card(trained).network == "dinov2"
    metrics = evaluate(trained, split="val")
    assert metrics["accuracy"] == 1 > metrics["guessing"]["accuracy"]
    assert_answers_as_predict(trained, tmp_path, (70, 50))


def test_a_rival_resumes_on_stored_features(trained, photos, tmp_path, monkeypatch, no_extraction):
    save, saved = checkpoint.save, []

    def save_and_die_once(folder, key, state):
        save(folder, key, state)
        saved.append((state.position.attempt, state.position.epoch))
        if saved[-1] == (1, 2):
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "save", save_and_die_once)
    with pytest.raises(KeyboardInterrupt):
        train(photos, tmp_path, **QUICK)
    files = trained, train(photos, tmp_path, **QUICK)
    assert saved[saved.index((1, 2)) + 1] == (1, 3)
    assert saved[-1][0] == 2  # The rare class brings a third attempt.
    assert all(map(np.array_equal, *(saving.load_core(file).get_weights() for file in files)))


def test_from_keeps_the_body_frozen_and_known_classes(trained, source, tmp_path, no_extraction):
    later = build(source, tmp_path / "out", rename={"bar": "the bar"})
    card, earlier = cards.read_card(trained), saving.load_core(trained)
    core = assembly.adapt(earlier, card.network, card.design, later, 0).core
    assert [weight.shape[-1] for weight in core.trainable_weights] == [2, 2]
    images, square = np.uint8([photo(1, (56, 56))]), later.manifest.present_classes.index("square")
    np.testing.assert_allclose(core(images)[0, square], earlier(images)[0, 1], atol=1e-5)


def test_tuning_changes_only_the_last_blocks(downloaded, photos, tmp_path):
    file = train(photos, tmp_path, network="dinov2-tuned", input_size=28, epochs=2, augment=False)
    stored, core = weights.read(dinov2.RELEASE), saving.load_core(file)
    kernels = [w for w in core.get_weights() if w.shape == (dinov2.WIDTH, 4 * dinov2.WIDTH)]
    before = (stored[f"encoder.layer.{i}.mlp.fc1.weight"].T for i in range(dinov2.BLOCKS))
    assert list(map(np.array_equal, kernels, before)) == [True] * 10 + [False] * 2


def test_a_datasets_features_follow_its_index(trained, photos):
    found = features.of_dataset(photos, Train(input_size=56))
    head = saving.load_core(trained).get_layer("head")
    assert np.mean(np.argmax(head([found]), axis=1) == photos.index["label"].to_numpy()) > 0.9


def test_stored_features_belong_to_one_body_and_survive_damage():
    def body(weight):
        images = keras.Input((2, 2, 3), dtype="uint8")
        dense = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(weight))
        return keras.Model(images, [dense(keras.layers.Rescaling(1)(images))])

    images = np.arange(36, dtype=np.uint8).reshape(3, 2, 2, 3)
    sums = images.sum(axis=-1, keepdims=True)
    for weight, order in ((1, [0, 1]), (2, [0, 1]), (1, [2, 1, 1, 0])):
        extract = extraction.Extractor(body(weight))
        np.testing.assert_array_equal(extract(images[order])[0], weight * sums[order])
    with open(extract._path, "r+b") as file:
        file.write(b"damage")
    np.testing.assert_array_equal(extract(images)[0], sums)


def test_without_a_network_auto_starts_from_scratch(
    photos, pictures, tmp_path, monkeypatch, caplog
):
    keys = [training_key(dataset, Spec()) for dataset in (photos, pictures)]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    weights.read.cache_clear()
    caplog.set_level(logging.INFO, "shardline")
    plan = tasks.named("classification").plan
    assert plan(pictures, 0, "auto", None).name == "convnet"
    assert "scratch" not in caplog.text
    assert plan(photos, 0, "auto", None).name == "convnet"
    assert "from scratch" in caplog.text
    assert training_key(photos, Spec()) != keys[0] and training_key(pictures, Spec()) == keys[1]
    with pytest.raises(InputError, match="SHARDLINE_WEIGHTS"):
        train(photos, tmp_path / "model", network="dinov2")


def test_a_folder_of_weights_must_have_the_very_file(tmp_path, monkeypatch):
    content = safetensors.numpy.save({"w": np.ones(2)})
    release = weights.Release("a/b", "0", hashlib.sha256(content).hexdigest(), len(content))
    put(tmp_path / "any/name.safetensors", content)
    monkeypatch.setenv("SHARDLINE_WEIGHTS", str(tmp_path))
    assert weights.read(release)["w"].tolist() == [1, 1]
    with pytest.raises(InputError, match="does not have the weights of a/b"):
        weights.read(replace(release, sha256="0" * 64))
