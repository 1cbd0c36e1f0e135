"""A split's predictions set against its truth: the figures, and what went wrong in each example."""

import itertools
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from shardline.imaging.drawing import Mark
from shardline.model.evaluation import intervals
from shardline.model.evaluation.reporting import charts
from shardline.model.serving.card import Design
from shardline.runtime import hashing
from shardline.splitting import groups

Arrays = dict[str, np.ndarray]

# The colours of predictions that are right and wrong, and of labels that are missed.
RIGHT, WRONG, MISSED = "#3dff7a", "#ff4040", "#ffb300"


class Validation(NamedTuple):
    score: float
    """Higher is better. It decides which epoch is kept."""
    figures: dict[str, float | None]
    min_confidence: Any = 0.0
    """The best one on `val`: a number, or one for each class."""


class Mistake(NamedTuple):
    """One way in which an example's prediction is wrong. The report groups examples by these."""

    label: str
    """The class concerned, or "" if there is none."""
    kind: str
    """A few words that can follow the class, such as "missed" or "taken for dog"."""


@dataclass
class Outcome(ABC):
    rows: pa.Table
    classes: list[str]
    existing: int
    """How many of `classes` the dataset has. The rest only the model has."""
    truth: Arrays
    predicted: Arrays
    max_distance: float = 0.05
    min_confidence: Any = None
    """None asks for the one that scores best."""

    errors: Arrays = field(init=False)
    """Columns of the table of errors. The higher `suspicion`, the likelier a wrong label."""
    badness: np.ndarray = field(init=False)
    """[N] how wrong each prediction is. The report shows the highest first."""
    per_class: Arrays = field(init=False, default_factory=dict)
    flattering: tuple[str, ...] = field(init=False, default=())
    """Metrics that must not count in this model's favour when it is compared."""
    covered: Arrays = field(init=False, default_factory=dict)
    """For each metric that leaves some examples out, [N] whether it counts each."""
    leading: tuple[str, ...] = field(init=False, default=())
    """Metrics that suit these labels so well that they are shown before the dataset's headlines."""

    @abstractmethod
    def __post_init__(self) -> None:
        """Fills in the fields from `errors` on."""

    @abstractmethod
    def score(self, weights: np.ndarray) -> dict[str, float]:
        """The metrics with example `i` counted `weights[i]` times; NaN where one is undefined."""

    @abstractmethod
    def validation(self, loss: float, design: Design) -> Validation:
        """How good an epoch is, if these are its predictions for `val`."""

    @abstractmethod
    def picture(self, i: int) -> tuple[list[Mark], str]:
        """The marks and the caption that show example `i`'s prediction in the report."""

    @abstractmethod
    def mistakes(self, i: int) -> list[Mistake]:
        """What is wrong with example `i`'s prediction: nothing, if it is good enough."""

    def colour_key(self) -> dict[str, str]:
        """What the marks in the pictures mean, each with its colour. Labels are `drawing.TRUTH`."""
        return {}

    def confusion(self) -> np.ndarray | None:
        """Counts by true class and predicted class, perhaps with a last row and column for none."""
        return None

    def legend(self) -> str:
        """What the report's reader needs to know about how the figures are counted."""
        return ""

    def column_meanings(self) -> dict[str, str]:
        """Of the columns of `per_class` that are not metrics, or that mean something else there."""
        return {}

    def panels(self) -> dict[str, Image.Image]:
        """The report's charts, by their titles."""
        if (matrix := self.confusion()) is None:
            return {}
        return {"Confusion matrix": charts.confusion(*self._shown(matrix))}

    def figures(self) -> dict[str, float | None]:
        with np.errstate(invalid="ignore"):
            return finite(self.score(np.ones(len(self.rows))))

    def identity_numbers(self) -> np.ndarray:
        return groups.number(hashing.of_rows(self.rows.select(["identity"])))[1]

    def summary(self) -> dict[str, Any]:
        """The part of `metrics` that is quick to compute."""
        return {
            "examples": len(self.rows),
            "identities": int(self.identity_numbers().max()) + 1,
            **self.figures(),
            "covered": {name: int(rows.sum()) for name, rows in self.covered.items()},
            "leading": list(self.leading),
            "per_class": {
                name: {column: values[label].item() for column, values in self.per_class.items()}
                for label, name in enumerate(self.classes[: self.existing])
            },
        }

    def metrics(self) -> dict[str, Any]:
        ranges = intervals.of_scores(self.score, self.identity_numbers(), self.covered)
        metrics = self.summary() | {"intervals": ranges}
        if (matrix := self.confusion()) is not None:
            metrics["confusion_matrix"] = self._shown(matrix)[0].tolist()
        return metrics

    def _shown(self, matrix: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """The matrix and its names. A class that only the model has stays if it was predicted."""
        shown, removed = np.ones(len(matrix), bool), slice(self.existing, len(self.classes))
        shown[removed] = matrix[:, removed].any(axis=0)
        return matrix[shown][:, shown], [*itertools.compress([*self.classes, "(nothing)"], shown)]


def finite(figures: dict[str, Any]) -> dict[str, float | None]:
    """Figures as JSON can hold them."""
    return {name: float(value) if np.isfinite(value) else None for name, value in figures.items()}


def confusion_matrix(actual: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """[C,C] counts, a row for each true class."""
    return np.bincount(actual * classes + predicted, minlength=classes**2).reshape(classes, classes)


def rates(hits: Any, predicted: Any, actual: Any) -> dict[str, Any]:
    """Precision, recall and F1 from counts; 0 where there is nothing to divide by."""
    return {
        "precision": hits / (predicted + 1e-30),
        "recall": hits / (actual + 1e-30),
        "f1": 2 * hits / (predicted + actual + 1e-30),
    }
