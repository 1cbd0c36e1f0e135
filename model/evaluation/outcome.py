"""A split's predictions set against its truth: the figures, and what went wrong in each example."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardline.model.evaluation import scoring
from shardline.model.evaluation.scoring import Arrays
from shardline.model.tasks.objects import centres
from shardline.runtime import hashing
from shardline.splitting import groups


@dataclass
class Outcome:
    rows: pa.Table
    classes: list[str]
    score: Callable[[np.ndarray], dict[str, float]]
    per_class: dict[str, np.ndarray]
    confusion: np.ndarray
    errors: dict[str, np.ndarray]
    """Columns of the table of errors. The higher `suspicion`, the likelier a wrong label."""
    badness: np.ndarray
    objects: scoring.ObjectScores | None = None
    existing: int | None = None
    """How many of `classes` the dataset has, by default all. The rest only the model has."""

    def shown_confusion(self) -> tuple[list[str], np.ndarray]:
        """The matrix and its classes. One that only the model has is shown if it was predicted."""
        shown = np.ones(len(self.confusion), bool)
        removed = slice(self.existing or len(self.classes), len(self.classes))
        shown[removed] = self.confusion[:, removed].any(axis=0)
        return list(itertools.compress(self.classes, shown)), self.confusion[shown][:, shown]

    def figures(self) -> dict[str, float | None]:
        figures = self.score(np.ones(len(self.rows)))
        return {
            name: float(value) if np.isfinite(value) else None for name, value in figures.items()
        }

    def identity_numbers(self) -> np.ndarray:
        return groups.number(hashing.of_rows(self.rows.select(["identity"])))[1]

    def metrics(self) -> dict[str, Any]:
        identity = self.identity_numbers()
        single = (
            {"single_object_examples": int(np.isfinite(self.errors["error_px"]).sum())}
            if self.objects
            else {}
        )
        return {
            "examples": len(self.rows),
            "identities": int(identity.max()) + 1,
            **single,
            **self.figures(),
            "intervals": scoring.intervals(self.score, identity),
            "per_class": {
                name: {column: values[label].item() for column, values in self.per_class.items()}
                for label, name in enumerate(self.classes[: self.existing])
            },
            "confusion_matrix": self.shown_confusion()[1].tolist(),
        }


def of_classes(
    rows: pa.Table,
    classes: list[str],
    labels: np.ndarray,
    probabilities: np.ndarray,
    existing: int | None = None,
) -> Outcome:
    guesses, names = probabilities.argmax(axis=1), np.array(classes, object)
    confusion = scoring.confusion(labels, guesses, len(classes))
    of_label, actual = probabilities[np.arange(len(labels)), labels], confusion.sum(axis=1)
    errors = {
        "suspicion": (1 + probabilities.max(axis=1) * (guesses != labels) - of_label) / 2,
        "label": names[labels],
        "predicted": names[guesses],
        "confidence": probabilities.max(axis=1),
    }
    per_class = {
        "examples": actual,
        **centres.rates(confusion.diagonal(), confusion.sum(axis=0), actual),
    }
    score = scoring.class_scorer(labels, probabilities, existing)
    return Outcome(
        rows, classes, score, per_class, confusion, errors, errors["suspicion"], existing=existing
    )


def of_objects(
    rows: pa.Table,
    classes: list[str],
    truth: Arrays,
    predicted: Arrays,
    max_distance: float,
    cut: float,
    existing: int | None = None,
) -> Outcome:
    """The confusion matrix has a last row and column for objects invented and missed."""
    scores = scoring.ObjectScores(truth, predicted, classes, max_distance)
    tallies = scores.tallies(cut)
    hits, made, actual = (
        tallies[name].astype(np.int64) for name in ("hits", "predicted", "actual")
    )
    per_class = {
        "objects": actual.sum(axis=0),
        **centres.rates(hits.sum(axis=0), made.sum(axis=0), actual.sum(axis=0)),
        "count_error": tallies["miscount"].mean(axis=0, dtype=np.float64),
    }
    confidence = predicted["scores"]
    invented = np.where(~scores.hit & ~scores.excused & (confidence >= cut), confidence, 0)
    missed, extra = (actual - hits).sum(axis=1), (made - hits).sum(axis=1)
    # An object that not even a faint prediction finds may not be there at all.
    unseen = actual.sum(axis=1) - (scores.hit & (confidence >= cut / 4)).sum(axis=1)
    errors = {
        "suspicion": np.maximum(
            invented.max(axis=1), np.where(unseen > 0, 0.5, 0.1) * (missed > 0)
        ),
        "objects": actual.sum(axis=1),
        "missed": missed,
        "unlabelled_or_wrong": extra,
        "error_px": np.where(tallies["single"] > 0, tallies["error_px"], np.nan),
    }
    f1 = centres.rates(hits.sum(axis=1) + 1e-9, made.sum(axis=1) + 1e-9, actual.sum(axis=1) + 1e-9)[
        "f1"
    ]
    slack = (
        np.where(scores.hit & (confidence >= cut), scores.distances, 0).max(axis=1) / scores.reach
    )
    badness = 1 - f1 + 1e-3 * slack + 1e-2 * (errors["objects"] == 0)
    return Outcome(
        rows,
        classes,
        scores.scorer(tallies),
        per_class,
        _confusion(scores, cut),
        errors,
        badness,
        scores,
        existing,
    )


def _confusion(scores: scoring.ObjectScores, cut: float) -> np.ndarray:
    """Hits are on the diagonal; what is left on both sides is then paired whatever its class."""
    truth, predicted, nothing = scores.truth, scores.predicted, len(scores.classes)
    counted = (predicted["scores"] >= cut) & ~scores.excused
    partner = np.where(counted, scores.partner, -1)

    def unmatched() -> np.ndarray:
        left = (truth["classes"] >= 0) & ~truth["crowd"]
        left[np.nonzero(partner >= 0)[0], partner[partner >= 0]] = False
        return left

    rest = (
        truth | {"classes": np.where(unmatched(), 0, -1).astype(np.int32)},
        predicted | {"classes": np.where(counted & (partner < 0), 0, -2).astype(np.int32)},
    )
    partner = np.maximum(partner, scoring.match(*rest, scores.reach)[2])
    true_class = np.where(
        partner >= 0, np.take_along_axis(truth["classes"], partner.clip(0), axis=1), nothing
    )
    missed = truth["classes"][unmatched()]
    rows = np.concatenate([true_class[counted], missed])
    columns = np.concatenate([predicted["classes"][counted], np.full(len(missed), nothing)])
    return scoring.confusion(rows, columns, nothing + 1)
