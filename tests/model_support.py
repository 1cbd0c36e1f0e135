"""What the model's tests share."""

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf
from support import ROOT, photo, put

from shardline.config.settings import make_spec
from shardline.loader import pixels
from shardline.model.evaluation import evaluator
from shardline.model.serving import card as cards
from shardline.model.serving import pictures, prediction
from shardline.model.tasks.classification.outcome import ClassOutcome
from shardline.model.training import loop


def train(dataset, out, **settings):
    return loop.train(dataset.path, str(out), make_spec(None, ["train"], settings))[0]


def evaluate(model, dataset=None, out=None, **settings):
    spec = make_spec(None, ["evaluate"], settings)
    return evaluator.evaluate(str(model), dataset and dataset.path, spec, out and str(out))


def predict(model, inputs, **options):
    return prediction.predict_images(str(model), pictures.listed(inputs), **options)


STORED = ROOT / "tests/stored/1"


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
    results = predict(file, files, min_confidence=0)
    expected = [result.get("objects", [result])[0]["score"] for result in results]
    batch = np.stack([np.atleast_3d(image) for image in images])
    prepared = tf.stack([pixels.letterbox(tf.constant(one), card.design.size) for one in batch])
    key = "scores" if card.design.task == "objects" else "probabilities"
    assert_every_call_agrees(file, batch, prepared, key, expected)


def people(count, each=1):
    rows = range(count * each)
    return pa.table(
        {"identity": [str(i // each) for i in rows], "name": [f"{i}.jpg" for i in rows]}
    )


def of_classes(rows, labels, probabilities):
    names = [*"abc"][: probabilities.shape[1]]
    return ClassOutcome(
        rows, names, len(names), {"label": labels}, {"probabilities": probabilities}
    )
