"""Scoring a network on `val` after each epoch, and tuning its confidence cut there."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from shardline.model.evaluation import scoring
from shardline.model.evaluation.inference import Split
from shardline.model.tasks.objects.centres import CentreMetric


class Validation(NamedTuple):
    score: float
    """Higher is better. It decides which epoch is kept."""
    min_confidence: float
    figures: dict[str, float]


def validate(split: Split, predicted: scoring.Arrays, max_distance: float) -> Validation:
    truth, loss = split.truth(), float(predicted.pop("loss").mean())
    if split.design.task != "objects":
        figures = scoring.class_scorer(truth["label"], predicted["probabilities"])(
            np.ones(len(split.rows))
        )
        # On a few hundred rows accuracy is too coarse to choose by. For images, loss breaks ties.
        score = -loss if split.design.task == "table" else figures["accuracy"] - 0.01 * loss
        return Validation(score, 0.0, {"loss": loss, **figures})

    scores = scoring.ObjectScores(truth, predicted, split.classes, max_distance)
    cut, f1 = scores.best_confidence()
    metric = CentreMetric(len(split.classes), max_distance=max_distance, min_confidence=cut)
    for block in scoring.blocks(truth, predicted):
        metric.update_state(*tf.nest.map_structure(tf.constant, block))
    result = {name: float(value) for name, value in metric.result().items()}
    shown = ("f1", "position_color_accuracy", "mean_error_px")
    # Once everything is found, what is left to improve is how closely.
    found = scores.hit & (predicted["scores"] >= cut)
    slack = (scores.distances / scores.reach[:, None])[found].mean() if found.any() else 1
    return Validation(
        f1 - 0.1 * float(slack), cut, {"loss": loss, **{name: result[name] for name in shown}}
    )
