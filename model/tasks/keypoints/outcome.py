"""Predicted points against the labelled ones, in the source's pixels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from shardline.imaging.drawing import TRUTH, Mark
from shardline.model.evaluation.outcome import (
    MISSED,
    RIGHT,
    WRONG,
    Arrays,
    Mistake,
    Outcome,
    Validation,
    finite,
    rates,
)
from shardline.model.evaluation.reporting import charts
from shardline.model.serving.card import Design
from shardline.model.tasks.keypoints import matching
from shardline.model.tasks.objects.outcome import best_cut

_STRETCHES = np.array([0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1, 1.5, 2])


class PointOutcome(Outcome):
    """Boxes and points come from 0 to 1. The truth also has each image's `size`."""

    def __post_init__(self) -> None:
        sides = self.truth["size"].astype(np.float64)
        truth, predicted = _in_pixels(self.truth, sides), _in_pixels(self.predicted, sides)
        self._reach = self.max_distance * sides.max(axis=1)[:, None, None]
        self._visible, scores = truth["visible"], predicted["scores"]
        partner, self._distances, is_excused = matching.match(
            truth, predicted, self._reach[:, 0, 0]
        )
        self._objects = np.asarray(self._visible.any(axis=2))
        if self.min_confidence is None:
            counted = scores[~is_excused], partner[~is_excused] >= 0
            self.min_confidence = best_cut(*counted, self._objects.sum())
        is_confident = scores >= self.min_confidence
        image, doubted = np.nonzero((partner >= 0) & ~is_confident)
        self._distances[image, partner[image, doubted]] = np.inf
        self._partner = np.where(is_confident, partner, -1)
        self._invented = is_confident & ~is_excused & (partner < 0)
        self._measured, self._right = np.isfinite(self._distances), self._distances <= self._reach
        self._error = np.where(self._measured, self._distances, 0)
        self._found = self._measured.any(axis=2)
        self._tally()

    def score(self, weights: np.ndarray) -> dict[str, float]:
        labelled, right, measured, error, objects, found, invented = weights @ self._sums
        figures = {"pck": right / labelled, "mean_error_px": error / measured}
        if self._has_one_each():
            return figures
        return figures | {"precision": found / (found + invented), "recall": found / objects}

    def validation(self, loss: float, design: Design) -> Validation:
        """By how near the points are, which a few images measure more steadily than `pck`."""
        nearness = 1 - np.minimum(self._distances / self._reach / 2, 1)[self._visible]
        invented_points = self._invented.sum() * self._visible.shape[2]
        score = nearness.sum() / (len(nearness) + invented_points + 1e-9)
        return Validation(score or -loss, self.figures(), self.min_confidence)

    def metrics(self) -> dict[str, Any]:
        columns = self._by(lambda values: values.sum(axis=(0, 1)))
        per_point = {
            name: {
                "points": int(columns["points"][k]),
                **finite({n: columns[n][k] for n in ("pck", "mean_error_px")}),
            }
            for k, name in enumerate(self._names)
        }
        settings = {"max_distance": self.max_distance, "min_confidence": self.min_confidence}
        return super().metrics() | {"per_point": per_point} | settings

    def legend(self) -> str:
        return (
            f"A point is right within {100 * self.max_distance:g}% of the image's longer side, "
            f"usually {np.median(self._reach):.3g} pixels. Hidden points do not count. The points "
            "of an object that is missed are wrong, and have no part in mean_error_px."
        )

    def colour_key(self) -> dict[str, str]:
        return {
            "label": TRUTH,
            "right point": RIGHT,
            "wrong point": WRONG,
            "missed object": MISSED,
        }

    def panels(self) -> dict[str, Image.Image]:
        shares = (self._distances / self._reach)[self._visible]
        series = {"pck": [(shares <= s).sum() / max(len(shares), 1) for s in _STRETCHES]}
        by_point = self._by(lambda values: values.sum(axis=(0, 1)))["pck"]
        return {
            "Score against the distance allowed": charts.against_distance(
                _STRETCHES * self.max_distance, series, self.max_distance
            ),
            "Each point": charts.lowest_scores(
                dict(zip(self._names, by_point, strict=True)), "pck"
            ),
        }

    def mistakes(self, i: int) -> list[Mistake]:
        off = np.flatnonzero((self._visible[i] & self._found[i, :, None] & ~self._right[i]).any(0))
        missed = np.unique(self.truth["classes"][i, self._objects[i] & ~self._found[i]])
        invented = np.unique(self.predicted["classes"][i, self._invented[i]])
        return [
            *(Mistake("", f"{self._names[k]} misplaced") for k in off),
            *(Mistake(self.classes[label], "missed") for label in missed),
            *(Mistake(self.classes[label], "found where none is labelled") for label in invented),
        ]

    def picture(self, i: int) -> tuple[list[Mark], str]:
        """A line leads from each wrong point to its label."""
        truth, predicted = (
            {n: v[i] for n, v in side.items()} for side in (self.truth, self.predicted)
        )
        marks = [
            Mark(box, "", MISSED) for box in truth["boxes"][self._objects[i] & ~self._found[i]]
        ]
        marks += [Mark(box, "", WRONG) for box in predicted["boxes"][self._invented[i]]]
        for own in np.flatnonzero(self._partner[i] >= 0):
            n = self._partner[i, own]
            for k in np.flatnonzero(self._measured[i, n]):
                ends = (*predicted["points"][own, k], *truth["points"][n, k])
                is_right = self._right[i, n, k]
                if not is_right:
                    marks.append(Mark(ends, "", WRONG, shape="line"))
                marks.append(Mark(ends, "", RIGHT if is_right else WRONG, shape="dot"))
        points, wrong, error = (self.errors[name][i] for name in ("points", "wrong", "error_px"))
        off = f", {error:.1f} px off" if np.isfinite(error) else ""
        return marks, f"{wrong} of {points} points wrong{off}"

    @property
    def _names(self) -> list[str]:
        return self.rows["point_names"][0].as_py()

    def _has_one_each(self) -> bool:
        """Then there is nothing to say about finding the objects."""
        is_one = (self._objects.sum(axis=1) == 1).all() and self.existing == 1
        return bool(is_one and self._partner.shape[1] == 1)

    def _by(self, total: Callable[[np.ndarray], np.ndarray]) -> Arrays:
        """The figures of groups of points. `total` sums a value [B,N,K] over each group."""
        labelled, right, measured, error = map(
            total, (self._visible, self._right, self._measured, self._error)
        )
        with np.errstate(invalid="ignore"):
            return {"points": labelled, "pck": right / labelled, "mean_error_px": error / measured}

    def _tally(self) -> None:
        of_points = self._visible, self._right, self._measured, self._error
        parts = *of_points, self._objects, self._found, self._invented
        sums = [part.reshape(len(part), -1).sum(axis=1) for part in parts]
        self._sums = np.stack(sums, axis=1)
        labelled, right, measured, _, objects, found, invented = sums
        self.covered = {"pck": labelled > 0, "mean_error_px": measured > 0}

        def by_class(values: np.ndarray) -> np.ndarray:
            own = values.reshape(*self._objects.shape, -1).sum(axis=2)[self._objects]
            return np.bincount(self.truth["classes"][self._objects], own, len(self.classes))

        counts = by_class(self._objects).astype(np.int64)
        figures = self._by(by_class)
        self.per_class = {
            "objects": counts,
            **{n: np.nan_to_num(figures[n]) for n in ("pck", "mean_error_px")},
        }
        if not self._has_one_each():
            self.per_class["recall"] = rates(by_class(self._found), 0, counts)["recall"]

        # A point that a sure model puts far from its label may be labelled wrongly.
        sureness = np.zeros(self._visible.shape)
        image, own = np.nonzero(self._partner >= 0)
        sureness[image, self._partner[image, own]] = self.predicted["point_scores"][image, own]
        doubt = (sureness * np.minimum(self._error / self._reach / 3, 1)).max(axis=(1, 2))
        unlabelled = np.where(self._invented, self.predicted["scores"], 0).max(axis=1)
        self.errors = {
            "suspicion": np.maximum(doubt, unlabelled),
            "points": labelled,
            "wrong": labelled - right,
            "error_px": self._by(lambda values: values.sum(axis=(1, 2)))["mean_error_px"],
            "missed_objects": objects - found,
            "unlabelled_or_wrong_objects": invented,
        }
        slack = np.nan_to_num(self.errors["error_px"]) / self._reach[:, 0, 0]
        self.badness = (
            (labelled - right) / labelled.clip(1) + invented / (objects + 1) + 1e-3 * slack
        )


def _in_pixels(objects: Arrays, sides: np.ndarray) -> Arrays:
    points = objects["points"] * sides[:, None, None]
    return objects | {"points": points, "boxes": objects["boxes"] * np.tile(sides, 2)[:, None]}
