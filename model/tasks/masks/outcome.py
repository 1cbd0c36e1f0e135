"""Predicted masks against the true ones, pixel by pixel, at each stored image's own size."""

from typing import Any

import numpy as np

from shardline.imaging import letterboxing
from shardline.imaging.drawing import TRUTH, Mark, colour_of
from shardline.model.evaluation.outcome import Mistake, Outcome, Validation, confusion_matrix, rates
from shardline.model.serving.card import Design
from shardline.tasks.masks import region_mark, stored

# A class's region is a mistake when it overlaps its label by less than this, over their union.
_GOOD_OVERLAP = 0.75


def under_pixels(centres: Any, side: Any, scale: Any, length: int) -> Any:
    """Where pixels' `centres` along an image's `side` lie in a letterbox of that `length`."""
    return (centres - side / 2) * scale + length / 2


def out_of_letterbox(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if mask.shape == shape:
        return mask
    sides, size = np.array(shape, np.float32), (mask.shape[0], mask.shape[1])
    scale = letterboxing.fit(sides[0], sides[1], size)
    for axis, length in enumerate(size):
        centres = np.arange(shape[axis], dtype=np.float32) + 0.5
        under = under_pixels(centres, sides[axis], scale, length)
        mask = mask.take(under.astype(int), axis, mode="clip")
    return mask


class MaskOutcome(Outcome):
    """The truth has each record's PNG, and the `numbers` here of the classes in it."""

    def __post_init__(self) -> None:
        count = len(self.classes)
        self._matrix = np.zeros((count, count), np.int64)
        # For each example and class: the pixels that are right, predicted and labelled.
        self._counts = np.zeros((3, len(self.rows), count))
        for i in range(len(self.rows)):
            actual, predicted = self._masks(i)
            matrix = confusion_matrix(actual[actual >= 0], predicted[actual >= 0], count)
            self._counts[:, i] = matrix.diagonal(), matrix.sum(axis=0), matrix.sum(axis=1)
            self._matrix += matrix
        hits, predicted, actual = self._counts.sum(axis=1)
        found = rates(hits, predicted, actual)
        self.per_class = {
            "pixels": actual.astype(np.int64),
            "iou": hits / np.maximum(predicted + actual - hits, 1),
            "dice": found.pop("f1"),
            **found,
        }
        hits, predicted, actual = self._counts
        union = predicted + actual - hits
        own = (hits / union.clip(1)).sum(axis=1) / (union > 0).sum(axis=1).clip(1)
        self.badness = 1 - own
        wrong = (actual - hits).sum(axis=1).astype(np.int64)
        self.errors = {"suspicion": self.badness, "miou": own, "wrong_pixels": wrong}

    def score(self, weights: np.ndarray) -> dict[str, float]:
        """Means over those of the dataset's classes that are labelled or predicted."""
        hits, predicted, actual = (weights @ self._counts)[:, : self.existing]
        both = predicted + actual
        hits, both = hits[both > 0], both[both > 0]
        return {
            "miou": np.sum(hits / (both - hits)) / len(both),
            "dice": np.sum(2 * hits / both) / len(both),
        }

    def validation(self, loss: float, design: Design) -> Validation:
        """One large region can swing the miou of a few images. In the loss, each counts alike."""
        figures = self.figures()
        return Validation((figures["miou"] or 0) - loss, figures)

    def confusion(self) -> np.ndarray:
        return self._matrix

    def legend(self) -> str:
        return f"Figures count pixels. A mistake is an iou under {_GOOD_OVERLAP} in an image."

    def column_meanings(self) -> dict[str, str]:
        return {"iou": "the overlap of the predicted and labelled pixels, over their union"}

    def colour_key(self) -> dict[str, str]:
        predicted = (n for n in np.flatnonzero(self._matrix.any(axis=0)).tolist() if n)
        tints = {f"predicted {self.classes[n]}": colour_of(n - 1) for n in predicted}
        return {"outline of a label": TRUTH, **tints}

    def mistakes(self, i: int) -> list[Mistake]:
        hits, predicted, actual = self._counts[:, i]
        kinds = np.select(
            [predicted == 0, actual == 0, predicted > 1.5 * actual, actual > 1.5 * predicted],
            ["missed", "found where there is none", "too large", "too small"],
            "out of place",
        )
        poor = np.flatnonzero(hits < _GOOD_OVERLAP * (predicted + actual - hits))
        return [Mistake(self.classes[n], str(kinds[n])) for n in poor]

    def picture(self, i: int) -> tuple[list[Mark], str]:
        predicted = self._masks(i)[1]
        shown = (n for n in np.unique(predicted).tolist() if n)
        marks = [region_mark(predicted == n, n, self.classes) for n in shown]
        return marks, f"miou {self.errors['miou'][i]:.2f}"

    def _masks(self, i: int) -> tuple[np.ndarray, np.ndarray]:
        actual = self.truth["numbers"][i][stored.decoded(self.truth["png"][i])]
        return actual, out_of_letterbox(self.predicted["mask"][i], actual.shape)
