import contextlib
import io
import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_support import (
    people,
)
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from shardline.model import tasks
from shardline.model.serving.card import Design
from shardline.model.tasks.objects.centres import CentreMetric
from shardline.model.tasks.objects.outcome import ObjectOutcome

CLASSES, IMAGES = ["a", "b", "c"], 23


seeds = st.integers(0, 10_000)


def scene(seed):
    """Crowded images of mixed sizes, with predictions that are near, wrong, doubled or absent."""
    random = np.random.default_rng(seed)
    centres, half = (
        random.uniform(0.3, 0.6, (IMAGES, 5, 2)),
        random.uniform(0.03, 0.12, (IMAGES, 5, 2)),
    )
    classes = np.where(
        np.arange(5) < random.integers(0, 6, (IMAGES, 1)), random.integers(0, 3, (IMAGES, 5)), -1
    )
    truth = {
        "boxes": np.float32(np.concatenate([centres - half, centres + half], -1)),
        "classes": np.int32(classes),
        "crowd": (random.random((IMAGES, 5)) < 0.1) & (classes >= 0),
        "size": np.float32(random.integers(50, 400, (IMAGES, 2))),
    }
    pick, image = random.integers(0, 5, (IMAGES, 8)), np.arange(IMAGES)[:, None]
    guess = np.where(
        random.random((IMAGES, 8)) < 0.8,
        classes[image, pick].clip(0),
        random.integers(0, 3, (IMAGES, 8)),
    )
    predicted = {
        "boxes": np.float32(
            truth["boxes"][image, pick] + np.tile(random.normal(0, 0.025, (IMAGES, 8, 2)), 2)
        ),
        "classes": np.int32(guess),
        "scores": -np.sort(-np.float32(random.random((IMAGES, 8)))),
    }
    return truth, predicted


def by_hand(truth, predicted, cut):
    hits = made = actual = miscount = 0
    singles = []
    for i, size in enumerate(truth["size"]):
        objects = [
            (b, c, crowd)
            for b, c, crowd in zip(
                truth["boxes"][i], truth["classes"][i], truth["crowd"][i], strict=True
            )
            if c >= 0
        ]
        free = [((b[:2] + b[2:]) / 2 * size, c) for b, c, crowd in objects if not crowd]
        guesses = [
            ((b[:2] + b[2:]) / 2, c, s)
            for b, c, s in zip(
                *(predicted[k][i] for k in ("boxes", "classes", "scores")), strict=True
            )
        ]
        reach, there, counted = 0.05 * max(size), len(free), 0
        if len(objects) == len(free) == 1:
            error = math.dist(guesses[0][0] * size, free[0][0])
            singles.append(
                (
                    error <= reach and guesses[0][1] == free[0][1],
                    error <= reach,
                    guesses[0][1] == free[0][1],
                    error,
                )
            )
        for centre, label, score in guesses:
            near = [(math.dist(centre * size, p), j) for j, (p, c) in enumerate(free) if c == label]
            if score < cut:
                break
            if near and min(near)[0] <= reach:
                del free[min(near)[1]]
                hits, counted = hits + 1, counted + 1
            elif not any(
                crowd and c == label and (b[:2] <= centre).all() and (centre <= b[2:]).all()
                for b, c, crowd in objects
            ):
                counted += 1
        made, actual, miscount = made + counted, actual + there, miscount + abs(counted - there)
    names = ("position_color_accuracy", "position_accuracy", "color_accuracy", "mean_error_px")
    top = dict(zip(names, np.mean(singles, axis=0), strict=True)) if singles else {}
    return top | {
        "precision": hits / made,
        "recall": hits / actual,
        "f1": 2 * hits / (made + actual),
        "count_error": miscount / IMAGES,
    }


def evaluated(truth, predicted, cut=0.4):
    rows = pa.table({"identity": [str(i // 2) for i in range(IMAGES)]})
    return ObjectOutcome(rows, CLASSES, 3, truth, predicted, 0.05, cut)


@settings(max_examples=15)
@given(seeds, st.sampled_from([1, 7, 23]))
def test_the_keras_metric_and_the_evaluation_equal_a_plain_loop(seed, batch):
    truth, predicted = scene(seed)
    metric, expected = CentreMetric(3, min_confidence=0.4), by_hand(truth, predicted, 0.4)
    for start in range(0, IMAGES, batch):
        labels, guesses = (
            {k: v[start : start + batch] for k, v in side.items()} for side in (truth, predicted)
        )
        metric.update_state(labels, {k: v[:, ::-1] for k, v in guesses.items()})
    result = evaluated(truth, predicted)
    for figures in (metric.result(), result.figures()):
        assert {name: float(figures[name]) for name in expected} == pytest.approx(
            expected, rel=1e-4
        )
    assert (result.confusion()[:3].sum(axis=1) == result.per_class["objects"]).all()
    assert result.confusion().trace() / result.confusion()[:, :3].sum() == pytest.approx(
        expected["precision"]
    )


@settings(max_examples=10)
@given(seeds)
def test_the_tuned_cut_is_the_best_one(seed):
    truth, predicted = scene(seed)
    tuned = evaluated(truth, predicted, cut=None)
    cut, f1 = tuned.min_confidence, tuned.figures()["f1"]
    assert by_hand(truth, predicted, cut)["f1"] == pytest.approx(f1)
    assert (
        f1
        >= max(by_hand(truth, predicted, other)["f1"] for other in np.linspace(0, 0.9, 10)) - 1e-9
    )


@settings(max_examples=15)
@given(seeds)
def test_box_metrics_agree_with_pycocotools(seed):
    result = evaluated(*scene(seed))

    def listed(side):
        return [
            {
                "image_id": int(i),
                "category_id": int(side["classes"][i, k]),
                "bbox": [x, y, right - x, bottom - y],
                "area": 1,
            }
            | (
                {"score": float(side["scores"][i, k])}
                if "scores" in side
                else {"iscrowd": int(side["crowd"][i, k]), "id": int(1 + 9 * i + k)}
            )
            for i, k in np.argwhere(side["classes"] >= 0)
            for y, x, bottom, right in [side["boxes"][i, k].tolist()]
        ]

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        images, categories = ([{"id": i} for i in range(n)] for n in (IMAGES, 3))
        truth.dataset = {
            "info": {},
            "images": images,
            "categories": categories,
            "annotations": listed(result.truth),
        }
        truth.createIndex()
        theirs = COCOeval(truth, truth.loadRes(listed(result.predicted)), "bbox")
        for step in (theirs.evaluate, theirs.accumulate, theirs.summarize):
            step()
    assert [result.figures()[name] for name in ("ap", "ap50")] == pytest.approx(
        theirs.stats[:2], abs=1e-9
    )
    for label, figures in enumerate(result.metrics()["per_class"].values()):
        curves = theirs.eval["precision"][:, :, label, 0, -1]
        assert [figures["ap"], figures["ap50"]] == pytest.approx([curves.mean(), curves[0].mean()])


def test_real_boxes_choose_the_epoch_by_overlap_and_dots_by_place(dots):
    truth, _ = scene(0)
    exact = {**truth, "scores": np.float32(truth["classes"] >= 0)}
    loose = exact | {"boxes": truth["boxes"] + np.float32([-0.02, -0.02, 0.02, 0.02])}

    def scores(headline):
        design = Design(task="objects", head="heatmap", classes=CLASSES, headline=headline)
        return [evaluated(truth, one).validation(1, design).score for one in (exact, loose)]

    assert scores("f1")[0] == pytest.approx(scores("f1")[1])
    assert scores("ap")[0] == 1 > scores("ap")[1] + 0.2
    manifest = dots.manifest
    assert manifest.headlines[0] == "f1"
    assert manifest.model_copy(update={"source_format": "voc"}).headlines[0] == "ap"


def test_guessing_objects():
    """Three of four images have their object in the middle, and the first and third are alike."""
    centres = np.array([0.5, 0.5, 0.5, 0.9], np.float32)[:, None, None]
    truth = {
        "boxes": centres + np.array([-0.1, -0.1, 0.1, 0.1], np.float32),
        "classes": np.ones((4, 1), np.int32),
        "crowd": np.zeros((4, 1), bool),
        "size": np.full((4, 2), 100, np.float32),
    }
    guesses = tasks.named("objects").guesses(truth, np.ones(4, bool), {"classes": np.zeros((4, 3))})
    scored = [ObjectOutcome(people(4), ["a", "b"], 2, truth, one, 0.05, 0.5) for one in guesses]
    assert [one.figures()["f1"] for one in scored] == [0.5, 0.75]
