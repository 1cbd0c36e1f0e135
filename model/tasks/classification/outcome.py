"""Predicted classes against the true ones."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.imaging import videos
from shardline.imaging.drawing import Mark
from shardline.model.evaluation.outcome import Mistake, Outcome, Validation, confusion_matrix, rates
from shardline.model.serving.card import Design


class ClassOutcome(Outcome):
    def __post_init__(self) -> None:
        labels, chances = self.truth["label"], self.predicted["probabilities"]
        guesses, names = chances.argmax(axis=1), np.array(self.classes, object)
        self._right, confidence = guesses == labels, chances.max(axis=1)
        self._matrix = matrix = confusion_matrix(labels, guesses, len(names))
        actual = matrix.sum(axis=1)
        self.per_class = {"examples": actual, **rates(matrix.diagonal(), matrix.sum(0), actual)}
        self.badness = (1 + confidence * ~self._right - chances[np.arange(len(labels)), labels]) / 2
        self.errors = {
            "suspicion": self.badness,
            "label": names[labels],
            "predicted": names[guesses],
            "confidence": confidence,
        }
        last = chances[:, self.existing - 1]
        if self.existing < len(names):
            last = last / np.maximum(chances[:, : self.existing].sum(axis=1), 1e-30)
            # `auc` ranks only the remaining classes, so predicting one that is gone costs nothing.
            self.flattering = ("auc",)
        self._rank = np.unique(last, return_inverse=True)[1]
        self._clips, self._clip_is_right = _clips(self.rows["name"], labels, chances)
        if len(self._clips):
            self.covered = {"clip_accuracy": np.isin(np.arange(len(labels)), self._clips)}

    def score(self, weights: np.ndarray) -> dict[str, float]:
        """Where just two classes have examples, there is also `auc`. Videos add theirs."""
        figures = {"accuracy": weights @ self._right / weights.sum()}
        if len(self._clips):
            own = weights[self._clips]
            figures["clip_accuracy"] = own @ self._clip_is_right / own.sum()
        if self.existing == 2:
            by_class = (weights * (self.truth["label"] == label) for label in (0, 1))
            negatives, positives = (np.bincount(self._rank, own) for own in by_class)
            below = negatives.cumsum() - negatives / 2
            figures["auc"] = positives @ below / (positives.sum() * negatives.sum())
        return figures

    def validation(self, loss: float, design: Design) -> Validation:
        """A few hundred rows are too few to choose by accuracy. For images, loss breaks ties."""
        figures = self.figures()
        score = -loss if design.columns else (figures["accuracy"] or 0) - 0.01 * loss
        return Validation(score, figures)

    def confusion(self) -> np.ndarray:
        return self._matrix

    def mistakes(self, i: int) -> list[Mistake]:
        label, guess = self.errors["label"][i], self.errors["predicted"][i]
        return [] if self._right[i] else [Mistake(label, f"taken for {guess}")]

    def picture(self, i: int) -> tuple[list[Mark], str]:
        label, guess, confidence = (self.errors[n][i] for n in ("label", "predicted", "confidence"))
        return [], f"{label}, predicted {guess} ({confidence:.2f})"


def _clips(
    names: pa.ChunkedArray, labels: np.ndarray, chances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each video whose frames have one class: its first row, and whether it gets that class."""
    rows = defaultdict(list)
    marked = np.flatnonzero(pc.match_substring(names, "#"))
    for row, name in zip(marked.tolist(), names.take(marked).to_pylist(), strict=True):
        video, frame = videos.split_name(name)
        if frame is not None:
            rows[video].append(row)
    whole = [own for own in rows.values() if np.ptp(labels[own]) == 0]
    is_right = [chances[own].mean(axis=0).argmax() == labels[own[0]] for own in whole]
    return np.array([own[0] for own in whole], np.int64), np.array(is_right, bool)
