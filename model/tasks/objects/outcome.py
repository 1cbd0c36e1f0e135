"""Located objects against the true ones."""

import functools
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
    confusion_matrix,
    finite,
    rates,
)
from shardline.model.evaluation.reporting import charts
from shardline.model.serving.card import Design
from shardline.model.tasks.objects import centres
from shardline.model.tasks.objects.average_precision import AveragePrecision
from shardline.model.tasks.objects.centres import in_blocks, is_real

_OF_LONE_OBJECTS = (
    "position_color_accuracy",
    "position_accuracy",
    "color_accuracy",
    "mean_error_px",
)
# Up to this share of the image's longer side, a box is small, and its centre says where it is.
_SMALL = 0.2
_MOST_NAMED = 5
_STRETCHES = np.array([0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1, 1.5, 2])


class ObjectOutcome(Outcome):
    """Boxes come from 0 to 1, and are kept in the source's pixels."""

    def __post_init__(self) -> None:
        self._sides = np.tile(self.truth["size"], 2)[:, None]
        self.truth, self.predicted = (
            side | {"boxes": side["boxes"] * self._sides} for side in (self.truth, self.predicted)
        )
        self._reach = np.float32(self.max_distance) * self.truth["size"].max(axis=1)
        matches = in_blocks(centres.match, self.truth, self.predicted, self._reach)
        distances, self._excused, self._partner = matches
        self._hit = np.isfinite(distances)
        if self.min_confidence is None:
            counted = self.predicted["scores"][~self._excused], self._hit[~self._excused]
            self.min_confidence = best_cut(*counted, is_real(self.truth).sum())
        self._confident = self.predicted["scores"] >= self.min_confidence
        self._slack = distances / self._reach[:, None]
        self._tallies = self._tally()
        self._count_errors()
        self.covered = dict.fromkeys(_OF_LONE_OBJECTS, self._tallies["single"] > 0)
        self.leading = _OF_LONE_OBJECTS if self._is_like_dots() else ()

    def score(self, weights: np.ndarray) -> dict[str, float]:
        return _figures(self._tallies, weights) | self._average_precision(weights)

    def validation(self, loss: float, design: Design) -> Validation:
        """By `ap`, or by F1 and then, once everything is found, by how closely."""
        if design.headline == "ap":
            figures = self.score(np.ones(len(self.rows)))
            shown = finite({name: figures[name] for name in ("ap", "ap50", "f1")})
            # Until a box is right, and where `val` has no objects, the loss decides.
            return Validation(shown["ap"] or -loss, shown, self.min_confidence)
        figures = _figures(self._tallies, np.ones(len(self.rows)))
        found = self._hit & self._confident
        slack = float(self._slack[found].mean()) if found.any() else 1
        names = ("position_color_accuracy", "mean_error_px", "f1") if self.leading else ("f1",)
        shown = {name: figures[name] for name in names}
        return Validation(figures["f1"] - 0.1 * slack, finite(shown), self.min_confidence)

    def metrics(self) -> dict[str, Any]:
        metrics = super().metrics()
        by_class = self._average_precision.by_class(np.ones(len(self.rows)))
        for label, figures in enumerate(metrics["per_class"].values()):
            figures |= finite({name: values[label] for name, values in by_class.items()})
        return metrics | {
            "single_object_examples": int(self._tallies["single"].sum()),
            "max_distance": self.max_distance,
            "min_confidence": self.min_confidence,
        }

    def legend(self) -> str:
        return (
            f"A prediction counts from a confidence of {self.min_confidence:.2f}. It is right if "
            f"it is within {100 * self.max_distance:g}% of the image's longer side from the centre "
            "of an object of its class. Only ap and ap50 go by how well the boxes overlap."
        )

    def colour_key(self) -> dict[str, str]:
        return {
            "label": TRUTH,
            "missed label": MISSED,
            "right prediction": RIGHT,
            "wrong prediction": WRONG,
        }

    def panels(self) -> dict[str, Image.Image]:
        points = [_figures(self._tally(float(s)), np.ones(len(self.rows))) for s in _STRETCHES]
        series = {name: [p[name] for p in points] for name in (*self.leading[:1], "f1")}
        chart = charts.against_distance(_STRETCHES * self.max_distance, series, self.max_distance)
        return {"Score against the distance allowed": chart, **super().panels()}

    def mistakes(self, i: int) -> list[Mistake]:
        hits = self._tallies["hits"][i]
        sides = {"missed": "actual", "found where none is labelled": "predicted"}
        return [
            Mistake(self.classes[label], kind)
            for kind, side in sides.items()
            for label in np.flatnonzero(self._tallies[side][i] > hits)
        ]

    def picture(self, i: int) -> tuple[list[Mark], str]:
        boxes, labels, scores = (self.predicted[name][i] for name in ("boxes", "classes", "scores"))
        shown, missed = np.flatnonzero(self._confident[i]), is_real(self.truth)[i]
        missed[self._partner[i, self._confident[i] & self._hit[i]]] = False
        marks = [
            Mark(box / self._sides[i, 0], "", MISSED) for box in self.truth["boxes"][i, missed]
        ]
        for k in shown:
            text = f"{self.classes[labels[k]]} {scores[k]:.2f}" if len(shown) <= _MOST_NAMED else ""
            colour = RIGHT if self._hit[i, k] else WRONG
            marks.append(Mark(boxes[k] / self._sides[i, 0], text, colour))
        own = {name: values[i] for name, values in self.errors.items()}
        caption = f"{own['missed']} of {own['objects']} missed, {own['unlabelled_or_wrong']} wrong"
        if np.isfinite(own["error_px"]):
            caption += f", {own['error_px']:.2f} px off"
        return marks, caption

    @functools.cached_property
    def _average_precision(self) -> AveragePrecision:
        return AveragePrecision(self.truth, self.predicted, len(self.classes))

    def _is_like_dots(self) -> bool:
        """Whether most images have one object, and the boxes are small."""
        if self._tallies["single"].mean() <= 0.5:
            return False
        boxes = self.truth["boxes"] / self._sides.max(axis=2, keepdims=True)
        longer = (boxes[..., 2:] - boxes[..., :2]).max(axis=2)
        return bool(np.median(longer[is_real(self.truth)]) <= _SMALL)

    def _tally(self, stretch: float = 1) -> Arrays:
        """`centres.tally` over the split, with the reach multiplied by `stretch`."""
        fixed = {"min_confidence": self.min_confidence, "classes": len(self.classes)}
        tally = functools.partial(centres.tally, **fixed)
        return in_blocks(tally, self.truth, self.predicted, self._reach * stretch)

    def _count_errors(self) -> None:
        tallies, confidence = self._tallies, self.predicted["scores"]
        counts = np.array([tallies[name] for name in ("hits", "predicted", "actual")], np.int64)
        by_class, (hits, made, actual) = counts.sum(axis=1), counts.sum(axis=2)
        miscount = tallies["miscount"].mean(axis=0, dtype=np.float64)
        self.per_class = {"objects": by_class[2], **rates(*by_class), "count_error": miscount}
        invented = np.where(~self._hit & ~self._excused & self._confident, confidence, 0)
        # An object that not even a faint prediction finds may not be there at all.
        unseen = actual > (self._hit & (confidence >= self.min_confidence / 4)).sum(axis=1)
        doubt = np.where(unseen, 0.5, 0.1) * (actual > hits)
        self.errors = {
            "suspicion": np.maximum(invented.max(axis=1), doubt),
            "objects": actual,
            "missed": actual - hits,
            "unlabelled_or_wrong": made - hits,
            "error_px": np.where(tallies["single"] > 0, tallies["error_px"], np.nan),
        }
        f1 = rates(hits + 1e-9, made + 1e-9, actual + 1e-9)["f1"]
        slack = np.where(self._hit & self._confident, self._slack, 0).max(axis=1)
        self.badness = 1 - f1 + 1e-3 * slack + 1e-2 * (actual == 0)

    def confusion(self) -> np.ndarray:
        """Hits are on the diagonal; what is left on both sides is then paired whatever its class.

        The last row and column are for objects invented and missed.
        """
        truth, predicted, nothing = self.truth, self.predicted, len(self.classes)
        counted = self._confident & ~self._excused
        partner = np.where(counted, self._partner, -1)

        def unmatched() -> np.ndarray:
            left = is_real(truth)
            left[np.nonzero(partner >= 0)[0], partner[partner >= 0]] = False
            return left

        rest = (
            truth | {"classes": np.where(unmatched(), 0, -1).astype(np.int32)},
            predicted | {"classes": np.where(counted & (partner < 0), 0, -2).astype(np.int32)},
        )
        partner = np.maximum(partner, in_blocks(centres.match, *rest, self._reach)[2])
        partners_class = np.take_along_axis(truth["classes"], partner.clip(0), axis=1)
        missed = truth["classes"][unmatched()]
        rows = np.concatenate([np.where(partner >= 0, partners_class, nothing)[counted], missed])
        columns = np.concatenate([predicted["classes"][counted], np.full(len(missed), nothing)])
        return confusion_matrix(rows, columns, nothing + 1)


def best_cut(scores: np.ndarray, hits: np.ndarray, objects: int) -> float:
    """The confidence that gives the highest F1, halfway to the next prediction.

    Matching goes by confidence, so a cut changes no match above it.
    """
    order = np.argsort(-scores, kind="stable")
    scores, made = np.append(scores[order], 0), np.arange(1, len(order) + 1)
    f1 = rates(hits[order].cumsum(), made, objects)["f1"]
    f1 = np.where(scores[:-1] > scores[1:], f1, 0)
    return float(scores[f1.argmax() :][:2].mean()) if f1.any() else 0.5


def _figures(tallies: Arrays, weights: np.ndarray) -> dict[str, float]:
    with np.errstate(invalid="ignore"):
        return centres.figures({name: weights @ values for name, values in tallies.items()}, np.sum)
