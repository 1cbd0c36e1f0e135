"""Predicted sets of classes against the true ones."""

import numpy as np
from PIL import Image

from shardline.imaging.drawing import Mark
from shardline.model.evaluation.outcome import Mistake, Outcome, Validation, rates
from shardline.model.evaluation.reporting import charts
from shardline.model.serving.card import Design
from shardline.tasks.multilabel import as_text

# A class with fewer examples in `val` takes the threshold that is best for all classes together.
_FEWEST_TO_TUNE_ON = 3
_MOST_CURVES = 8


def best_threshold(present: np.ndarray, chances: np.ndarray) -> float:
    """The one with the highest F1: halfway between the last chance taken and the next below."""
    if not present.any():
        return 0.5
    levels, rank = np.unique(-chances.astype(np.float64), return_inverse=True)
    hits, taken = (np.bincount(rank, weights).cumsum() for weights in (present, None))
    best = rates(hits, taken, present.sum())["f1"].argmax()
    return float(-np.append(levels, 0)[best : best + 2].mean())


class TagOutcome(Outcome):
    def __post_init__(self) -> None:
        self._present = present = self.truth["present"]
        self._chances = chances = self.predicted["probabilities"][:, : self.existing]
        self._thresholds = self._given() if self.min_confidence is not None else self._tuned()
        self._found = found = chances >= self._thresholds.astype(chances.dtype)
        if self.min_confidence is None:
            self.min_confidence = self._thresholds.tolist()
        # For each class, its examples from the likeliest down, and the last of each one's equals.
        self._order = np.argsort(-chances.T, axis=1, kind="stable")
        self._label, place = np.nonzero(np.take_along_axis(present.T, self._order, axis=1))
        self._example = self._order[self._label, place]
        ranked = np.take_along_axis(-chances.T, self._order, axis=1)
        starts = np.searchsorted(self._label, np.arange(1, self.existing))
        self._last = np.concatenate(
            [
                row.searchsorted(row[own], "right") - 1
                for row, own in zip(ranked, np.split(place, starts), strict=True)
            ]
        )
        self.per_class = self._of_each_class(np.ones(len(present)))
        self.per_class |= {"examples": present.sum(axis=0), "threshold": self._thresholds}
        doubt = np.abs(present - chances).max(axis=1)
        self.badness = (doubt + (found != present).sum(axis=1)) / (1 + self.existing)
        self.errors = {"suspicion": doubt} | {
            column: np.array([as_text(np.flatnonzero(row), self.classes) for row in rows], object)
            for column, rows in (("label", present), ("predicted", found))
        }

    def _given(self) -> np.ndarray:
        """The model's thresholds in the order of the classes. It never finds one that it lacks."""
        output = self.predicted["output"][0, : self.existing]
        given = np.asarray(self.min_confidence, np.float64)
        return np.where(output < 0, 1, given[output] if given.ndim else given)

    def _tuned(self) -> np.ndarray:
        shared = best_threshold(self._present.ravel(), self._chances.ravel())
        each = zip(self._present.T, self._chances.T, strict=True)
        return np.array(
            [best_threshold(*own) if own[0].sum() >= _FEWEST_TO_TUNE_ON else shared for own in each]
        )

    def _of_each_class(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        def total(values: np.ndarray) -> np.ndarray:
            return np.bincount(self._label, values, self.existing)

        own, ordered = weights[self._example], weights[self._order]
        right = np.where(np.take_along_axis(self._present.T, self._order, axis=1), ordered, 0)
        hits, taken = (
            values.cumsum(axis=1)[self._label, self._last] for values in (right, ordered)
        )
        actual, found = total(own), total(own * self._found[self._example, self._label])
        precisions = total(own * hits / np.maximum(taken, 1e-30))
        return {
            "examples": actual,
            "average_precision": precisions / np.maximum(actual, 1e-30),
            **rates(found, weights @ self._found, actual),
        }

    def score(self, weights: np.ndarray) -> dict[str, float]:
        """Both are means over the classes that have an example."""
        each = self._of_each_class(weights)
        counts = each["examples"] > 0
        return {
            "map": each["average_precision"] @ counts / counts.sum(),
            "f1": each["f1"] @ counts / counts.sum(),
        }

    def validation(self, loss: float, design: Design) -> Validation:
        """As in classification: by loss for rows, and for images by `map`, with loss for ties."""
        figures = self.figures()
        score = -loss if design.columns else (figures["map"] or 0) - 0.1 * loss / self.existing
        return Validation(score, figures, self.min_confidence)

    def picture(self, i: int) -> tuple[list[Mark], str]:
        return [], f"{self.errors['label'][i]}; predicted {self.errors['predicted'][i]}"

    def mistakes(self, i: int) -> list[Mistake]:
        return [
            Mistake(self.classes[label], "missed" if self._present[i, label] else "wrongly found")
            for label in np.flatnonzero(self._present[i] != self._found[i])
        ]

    def legend(self) -> str:
        return (
            "A class is found from its own threshold, which was chosen on val. map and f1 are "
            "means over the classes that have an example here."
        )

    def column_meanings(self) -> dict[str, str]:
        return {
            "ap": "how well the class's examples are ranked above the rest",
            "threshold": "the probability from which the class is found",
        }

    def panels(self) -> dict[str, Image.Image]:
        """Of many classes, those with the lowest average precision."""
        known, curves = np.flatnonzero(self.per_class["examples"]), {}
        worst = known[np.argsort(self.per_class["average_precision"][known])[:_MOST_CURVES]]
        for label in np.sort(worst):
            last = self._last[self._label == label]
            hits = last.searchsorted(last, "right")
            curves[self.classes[label]] = hits / len(last), hits / (last + 1)
        return {"Precision against recall": charts.precision_and_recall(curves)} if curves else {}
