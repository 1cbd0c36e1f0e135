import json
import re
from types import SimpleNamespace

import pytest
from model_support import evaluate

from shardline.model.evaluation.reporting import verdict


def said(dataset, *folds, losses=(0.3, 0.4), epochs=3, given=(), network="convnet"):
    history = [{"loss": losses[0], "val_loss": losses[1]}] * epochs
    card = SimpleNamespace(network=network, history=history, best_epoch=min(2, epochs))
    card.spec = {"train": {"input_size": None, "epochs": None} | dict(given)}
    card.design = SimpleNamespace(tile=None)
    usual = {"accuracy": 0.8, "guessing": {"accuracy": 0.5}, "examples": 200, "identities": 200}
    results = [usual | {"per_class": {}} | fold for fold in folds]
    return verdict.sentences(results, [card] * len(folds), dataset, "test")


def recalls(**classes):
    return {"per_class": {n: {"examples": e, "recall": r} for n, (e, r) in classes.items()}}


def test_a_fair_model_gets_its_score_and_one_change(pictures):
    score, change = said(pictures, {"accuracy": 0.7}, {"accuracy": 0.9})
    assert score.startswith("On test, accuracy is 0.8, where guessing gets 0.5")
    assert "correct wrong labels" in change


@pytest.mark.parametrize(
    ("result", "losses", "problem", "change"),
    [
        ({"accuracy": 0.51}, (0.3, 0.4), "no better than guessing", "check that the labels"),
        (recalls(cat=(5, 0), dog=(0, 0)), (0.3, 0.4), "never finds cat.", "examples of cat"),
        ({"identities": 4}, (0.3, 0.4), "only 200 examples of 4 identities", "--folds 5"),
        ({}, (0.01, 0.9), "0.01 on train and 0.9 on val", "examples that differ"),
    ],
)
def test_each_problem_is_named_with_its_cure(pictures, result, losses, problem, change):
    _, named, advice = said(pictures, result, losses=losses)
    assert problem in named
    assert change in advice


def test_a_class_that_one_fold_finds_is_found(pictures):
    assert "never" not in " ".join(said(pictures, recalls(cat=(5, 0)), recalls(cat=(5, 0.2))))


def test_the_report_and_the_metrics_say_it(model, tmp_path):
    metrics = evaluate(model, out=tmp_path)
    assert metrics["guessing"]["f1"] < 0.2 < metrics["f1"]
    assert json.loads((tmp_path / "metrics.json").read_text())["verdict"] == metrics["verdict"]
    assert metrics["verdict"][-1] in re.sub("<.*?>", "", (tmp_path / "report.html").read_text())


def test_a_model_that_was_stopped_early_is_told_to_train_on_before_labels_are_blamed(pictures):
    _, named, advice = said(pictures, {"accuracy": 0.51}, epochs=1)
    assert ("no better than guessing" in named, "raise --epochs" in advice) == (True, True)


def test_a_lead_within_the_interval_is_called_luck(pictures):
    assert "could be luck" in said(pictures, {"intervals": {"accuracy": [0.45, 0.9]}})[1]
    assert "luck" not in " ".join(said(pictures, {"intervals": {"accuracy": [0.55, 0.9]}}))


def test_shortcuts_are_blamed_before_labels(pictures):
    *_, advice = said(pictures, {}, given={"input_size": 8, "epochs": 3})
    assert advice.endswith("train again without --input-size and --epochs.")
    assert "labels" in said(pictures, {}, given={"input_size": 224, "epochs": 50})[-1]


@pytest.mark.parametrize("network", ["convnet", "dinov2", "timm/resnet18.a1_in1k", "net.py:build"])
def test_only_our_small_network_is_said_to_learn_from_scratch(pictures, monkeypatch, network):
    monkeypatch.setattr(verdict.weights, "suit", lambda dataset: True)
    assert ("from scratch" in said(pictures, {}, network=network)[1]) == (network == "convnet")
