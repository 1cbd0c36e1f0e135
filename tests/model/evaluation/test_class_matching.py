import dataclasses

import numpy as np
import pytest
from model_support import (
    STORED,
    assert_every_call_agrees,
    train,
)
from sklearn.metrics import roc_auc_score
from support import build, put

import shardline
from shardline.config.spec import Spec, Train
from shardline.loader.tasks.objects import TASK
from shardline.model.evaluation import evaluator
from shardline.model.evaluation.split_reader import SplitReader
from shardline.model.networks import assembly
from shardline.model.serving import card as cards
from shardline.model.serving import prediction
from shardline.model.serving.card import Design
from shardline.model.training import loop
from shardline.model.training.hardware import devices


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
    split = SplitReader(dataset, "train", 0, design)
    labels = split.rows["label"].to_numpy()
    chances = np.float32(np.random.default_rng(0).dirichlet([1, 1, 1, 1, 0.01], len(labels)))
    predicted = split.aligned({"id": split.rows["id"].to_numpy(), "probabilities": chances})
    metrics = split.outcome(predicted, 0.05).metrics()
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
    old = loop.first_network(dataset, 0, Train(), devices.set_up(None))
    tuned = assembly.adapt(old.core, old.plan.name, old.design, later, 0)
    assert tuned.design.classes == [*others, "new"]
    before, after = (one.core.get_layer("per_class").get_weights()[0] for one in (old, tuned))
    np.testing.assert_array_equal(after, np.roll(before, -1, axis=-1))

    split = SplitReader(
        relabelled(dataset, ["new", *others], [1] * (1 + len(others)), {first: "new"}),
        "val",
        0,
        tuned.design,
    )
    truth, batch = split.truth(), next(iter(split.loader(cache="none").epochs()))
    batch |= TASK.renumbered(batch, split._numbers)
    found = {name: np.asarray(values) for name, values in batch.items()}
    names = np.array(["new", *others])[split.rows["classes"].to_pylist()]
    for side in (truth, split.aligned(found)):
        np.testing.assert_array_equal(np.array(split.classes)[side["classes"]], names)
