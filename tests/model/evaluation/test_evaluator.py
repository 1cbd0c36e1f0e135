import json

import pytest
import tensorflow as tf
from model_support import evaluate, train
from support import build

from shardline.errors import CheckError


def test_it_learns_and_reports(model, tmp_path):
    metrics = evaluate(model, out=tmp_path)
    assert (metrics["examples"], metrics["position_color_accuracy"], metrics["f1"]) == (40, 1, 1)
    assert metrics["mean_error_px"] < 0.5
    assert "--folds" in metrics["notes"][0]
    assert json.loads((tmp_path / "metrics.json").read_text()) == metrics
    page = (tmp_path / "report.html").read_text()
    assert page.count("<img") == page.count('src="data:image/') == 5 + 6
    logs = [
        file
        for _, _, files in tf.io.gfile.walk(model.replace("model.keras", "logs"))
        for file in files
    ]
    assert any("tfevents" in name for name in logs)
    assert any(name.endswith("xplane.pb") for name in logs)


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
