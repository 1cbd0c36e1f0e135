from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from model_support import of_classes, people
from sklearn.metrics import roc_auc_score

from shardline.model import tasks
from shardline.model.serving import prediction

seeds = st.integers(0, 10_000)


@given(seeds)
def test_auc_with_ties_and_weights(seed):
    random = np.random.default_rng(seed)
    labels, chance, weights = (
        np.arange(40) % 2,
        random.integers(0, 8, 40) / 7,
        random.integers(1, 4, 40) * 1.0,
    )
    score = of_classes(people(40), labels, np.stack([1 - chance, chance], 1)).score
    assert score(weights)["auc"] == pytest.approx(
        roc_auc_score(labels, chance, sample_weight=weights)
    )


def test_guessing_a_class():
    labels, rows = np.array([1] * 7 + [0] * 13), np.arange(20) < 10
    (guess,) = tasks.named("classification").guesses(
        {"label": labels}, rows, {"probabilities": np.zeros((20, 2))}
    )
    scored = of_classes(people(10), labels[rows], guess["probabilities"][rows])
    assert scored.figures() == {"accuracy": 0.7, "auc": 0.5}


def test_a_clip_gets_the_mean_of_its_frames():
    frames = {
        "sure.mp4": ([0, 0, 0], [0.6, 0.6, 0.0]),  # Right, though most frames are wrong
        "wrong.mp4": ([1, 1], [0.6, 0.1]),
        "right.mp4": ([1], [0.9]),
        "mixed.mp4": ([0, 1], [0.1, 0.9]),
    }
    names = [f"{name}#{i}" for name, (own, _) in frames.items() for i in range(len(own))]
    labels, chance = (np.concatenate([*side, [0]]) for side in zip(*frames.values(), strict=True))
    rows = pa.table(dict.fromkeys(("name", "identity"), (*names, "photo#1")))
    outcome = of_classes(rows, labels, np.stack([1 - chance, chance], 1))
    assert outcome.figures()["clip_accuracy"] == pytest.approx(2 / 3)
    assert outcome.score(np.repeat([1.0, 3, 0, 1], [3, 2, 1, 3]))["clip_accuracy"] == 1 / 4


def test_each_sound_clip_is_predicted_after_its_frames():
    def frame(video, number, chance):
        said = {"probabilities": {"a": 1 - chance, "b": chance}, "width": 4, "height": 3}
        return {"input": video, "frame": number, **said}

    damaged = [frame("cut.mp4", 0, 1), {"input": "cut.mp4", "error": "damaged"}]
    results = [frame("1.mp4", 0, 0.4), frame("1.mp4", 5, 1), *damaged, frame("2.mp4", 0, 0.4)]
    design = SimpleNamespace(task="classification", classes=["a", "b"])
    found = list(
        prediction.with_clips(results, SimpleNamespace(design=design, min_confidence=0.65))
    )
    assert [
        (i, c["frames"], c["class"], c["score"]) for i, c in enumerate(found) if "frames" in c
    ] == [
        (2, 2, "b", 0.7),
        (6, 1, None, 0.6),
    ]
