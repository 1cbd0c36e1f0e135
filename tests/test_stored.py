"""What a release has stored, every later release opens whole. Never regenerate these files."""

import pytest
from support import ROOT

import shardline
from shardline.model import evaluation
from shardline.spec import Spec

STORED = ROOT / "tests/stored/1"


def test_format_version_1():
    assert shardline.verify(STORED / "dataset", workers=1) == []
    assert sum(len(images) for images, _ in shardline.load(STORED / "dataset")) == 80
    metrics = evaluation.evaluate(
        str(STORED / "model.keras"), str(STORED / "dataset"), Spec(), None
    )
    assert (metrics["examples"], metrics["position_color_accuracy"]) == (10, 0.9)
    assert metrics["mean_error_px"] == pytest.approx(0.3502, abs=1e-3)


def test_settings_added_since_leave_a_stored_versions_fingerprint_alone():
    stored = shardline.open(STORED / "dataset").manifest.spec
    assert Spec.model_validate(stored).model_dump(mode="json")["data"] == stored["data"]
