"""Predicted numbers against the true ones."""

import numpy as np
from PIL import Image

from shardline.imaging.drawing import Mark
from shardline.model.evaluation.outcome import Mistake, Outcome, Validation
from shardline.model.evaluation.reporting import charts
from shardline.model.serving.card import Design
from shardline.tasks.regression import as_text

# An error counts as a mistake from this many standard deviations of its target's labels.
_FAR = 0.5
_MOST_CHARTS = 6


class AmountOutcome(Outcome):
    def __post_init__(self) -> None:
        self._names = self.classes[: self.existing]
        labels, guesses = (
            side["values"][:, : self.existing].astype(np.float64)
            for side in (self.truth, self.predicted)
        )
        self._known = known = ~np.isnan(labels)
        mean = np.nansum(labels, axis=0) / known.sum(axis=0).clip(1)
        # A model that lacks a target is scored as if it had guessed it.
        self._labels, self._guesses = labels, np.where(np.isnan(guesses), mean, guesses)
        self._error = np.where(known, self._guesses - labels, 0)
        self._centred = np.where(known, labels - mean, 0)
        each = self._of_each_target(np.ones(len(labels)))
        self.per_class = {"examples": known.sum(axis=0), **each}
        deviation = np.sqrt(np.square(self._centred).sum(axis=0) / known.sum(axis=0).clip(1))
        self._off = self._error / np.where(deviation > 0, deviation, 1)
        self.badness = np.abs(self._off).max(axis=1)
        usual = np.where(each["mae"] > 0, each["mae"], 1)
        self.errors = {"suspicion": (np.abs(self._error) / usual).max(axis=1)}
        for i, name in enumerate(self._names):
            of = f" {name}" if len(self._names) > 1 else ""
            self.errors |= {f"label{of}": labels[:, i], f"predicted{of}": self._guesses[:, i]}

    def _of_each_target(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        with np.errstate(invalid="ignore", divide="ignore"):
            count, squares = weights @ self._known, weights @ np.square(self._error)
            total = weights @ np.square(self._centred)
            spread = total - np.square(weights @ self._centred) / count
            return {
                "mae": weights @ np.abs(self._error) / count,
                "rmse": np.sqrt(squares / count),
                "r2": np.where(spread > 1e-9 * total, 1 - squares / spread, np.nan),
            }

    def score(self, weights: np.ndarray) -> dict[str, float]:
        """Each is the mean over the targets that have it. Equal labels have no `r2`."""
        each = self._of_each_target(weights).items()
        return {name: np.nansum(values) / np.isfinite(values).sum() for name, values in each}

    def summary(self) -> dict[str, object]:
        summary = super().summary()
        for figures in summary["per_class"].values():
            figures |= {name: None for name, value in figures.items() if np.isnan(value)}
        return summary

    def validation(self, loss: float, design: Design) -> Validation:
        """By `r2`, in which every target counts alike, whatever its units."""
        figures = self.figures()
        return Validation(-loss if figures["r2"] is None else figures["r2"], figures)

    def texts(self, i: int) -> tuple[str, str]:
        """Example `i`'s label and its prediction."""
        guess = [float(f"{value:.4g}") for value in self._guesses[i]]
        return as_text(self._labels[i], self._names), as_text(guess, self._names)

    def picture(self, i: int) -> tuple[list[Mark], str]:
        return [], "{}, predicted {}".format(*self.texts(i))

    def mistakes(self, i: int) -> list[Mistake]:
        return [
            Mistake(name, "predicted too high" if off > 0 else "predicted too low")
            for name, off in zip(self._names, self._off[i], strict=True)
            if abs(off) > _FAR
        ]

    def legend(self) -> str:
        mean = " Each figure is the mean over the targets." if len(self._names) > 1 else ""
        return f"A mistake is an error of over {_FAR:g} standard deviations of the labels.{mean}"

    def panels(self) -> dict[str, Image.Image]:
        """Of many targets, those that are predicted worst."""
        worst = np.argsort(self.per_class["r2"], kind="stable")[:_MOST_CHARTS]
        return {
            f"Predicted against true: {self._names[i]}": charts.against_truth(
                self._labels[known, i], self._guesses[known, i]
            )
            for i in np.sort(worst)
            if (known := self._known[:, i]).any()
        }
