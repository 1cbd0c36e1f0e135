"""From a split's predictions to its figures, for any weighting of the examples."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from shardline.imaging import letterboxing
from shardline.model.tasks.objects import centres
from shardline.model.tasks.objects.average_precision import AveragePrecision

Arrays = dict[str, np.ndarray]

MIN_IDENTITIES = 5
_RESAMPLES = 200
_IMAGES_AT_ONCE, _OBJECTS_AT_ONCE = 1024, 1 << 18


def true_objects(rows: pa.Table, numbers: np.ndarray) -> Arrays:
    """Index rows, padded: `boxes` from 0 to 1, `classes`, `crowd` and the source's `size`."""
    counts = pc.list_value_length(rows["classes"]).to_numpy()
    present = np.arange(max(1, counts.max())) < counts[:, None]
    boxes, classes, crowd = (
        np.zeros((*present.shape, 4), np.float32),
        np.full(present.shape, -1, np.int32),
        present.copy(),
    )
    boxes[present] = pc.list_flatten(rows["boxes"]).to_numpy().reshape(-1, 4)
    classes[present] = numbers[pc.list_flatten(rows["classes"]).to_numpy()]
    crowd[present] = pc.list_flatten(rows["crowd"]).to_numpy()
    size = np.stack([rows[f"source_{side}"].to_numpy() for side in ("height", "width")], axis=1)
    return {"boxes": boxes, "classes": classes, "crowd": crowd, "size": size.astype(np.float32)}


def in_image(
    predicted: Arrays, height: np.ndarray, width: np.ndarray, size: letterboxing.Size
) -> Arrays:
    """Predictions in a letterbox, with their boxes from 0 to 1 in the images themselves."""
    corners = letterboxing.out_of_letterbox(
        list(np.moveaxis(predicted["boxes"], -1, 0)), height[:, None], width[:, None], size
    )
    return predicted | {"boxes": np.stack(corners, axis=-1).clip(0, 1).astype(np.float32)}


def blocks(*sides: Any) -> Any:
    """The same few images of each argument at a time, which bounds the memory of matching."""
    arrays = tf.nest.flatten(sides)
    objects = max(values.shape[1] for values in arrays if values.ndim > 1)
    step = min(_IMAGES_AT_ONCE, max(1, _OBJECTS_AT_ONCE // objects))
    for start in range(0, len(arrays[0]), step):
        span = slice(start, start + step)
        yield tf.nest.map_structure(lambda values, span=span: values[span], sides)


def _in_blocks(function: Callable[..., Any], *sides: Any) -> Any:
    results = [function(*tf.nest.map_structure(tf.constant, block)) for block in blocks(*sides)]
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *results)


def match(truth: Arrays, predicted: Arrays, reach: np.ndarray) -> tuple[np.ndarray, ...]:
    """`centres.match` over a whole split."""
    return _in_blocks(centres.match, truth, predicted, reach)


class ObjectScores:
    """Located objects against the truth. Boxes come from 0 to 1 and are kept in source pixels."""

    def __init__(
        self, truth: Arrays, predicted: Arrays, classes: Sequence[str], max_distance: float
    ) -> None:
        scale = np.tile(truth["size"], 2)[:, None]
        self.truth, self.predicted = (
            side | {"boxes": side["boxes"] * scale} for side in (truth, predicted)
        )
        self.classes, self.sides = classes, truth["size"].max(axis=1)
        self.reach = np.float32(max_distance) * self.sides
        self.distances, self.excused, self.partner = match(self.truth, self.predicted, self.reach)
        self.hit = np.isfinite(self.distances)

    def best_confidence(self) -> tuple[float, float]:
        """The cut that gives the highest F1, halfway to the next prediction; and that F1.

        Matching goes by confidence, so a cut changes no match above it.
        """
        scores, hits = self.predicted["scores"][~self.excused], self.hit[~self.excused]
        order = np.argsort(-scores, kind="stable")
        scores = np.append(scores[order], 0)
        actual = ((self.truth["classes"] >= 0) & ~self.truth["crowd"]).sum()
        f1 = centres.rates(hits[order].cumsum(), np.arange(1, len(order) + 1), actual)["f1"]
        f1 = np.where(scores[:-1] > scores[1:], f1, 0)
        if not f1.any():
            return 0.5, 0.0
        best = f1.argmax()
        return float((scores[best] + scores[best + 1]) / 2), float(f1[best])

    def tallies(self, min_confidence: float, stretch: float = 1) -> Arrays:
        """`centres.tally` over the split, with the reach multiplied by `stretch`."""

        def tally(*block: Any) -> Any:
            return centres.tally(*block, min_confidence, len(self.classes))  # type: ignore[call-arg]

        return _in_blocks(tally, self.truth, self.predicted, self.reach * stretch)

    def scorer(self, tallies: Arrays) -> Callable[[np.ndarray], dict[str, float]]:
        precision = AveragePrecision(self.truth, self.predicted, len(self.classes))

        def score(weights: np.ndarray) -> dict[str, float]:
            with np.errstate(invalid="ignore"):
                sums = {name: weights @ values for name, values in tallies.items()}
                return centres.figures(sums, np.sum) | precision(weights)

        return score


def confusion(actual: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """[C,C] counts, a row for each true class."""
    return np.bincount(actual * classes + predicted, minlength=classes**2).reshape(classes, classes)


def class_scorer(
    labels: np.ndarray, probabilities: np.ndarray, existing: int | None = None
) -> Callable[[np.ndarray], dict[str, float]]:
    """The first `existing` classes (by default, all) have examples. Two of them give `auc`."""
    right, existing = probabilities.argmax(axis=1) == labels, existing or probabilities.shape[1]
    chance = probabilities[:, existing - 1]
    if existing < probabilities.shape[1]:
        chance = chance / np.maximum(probabilities[:, :existing].sum(axis=1), 1e-30)
    rank = np.unique(chance, return_inverse=True)[1]

    def score(weights: np.ndarray) -> dict[str, float]:
        figures = {"accuracy": weights @ right / weights.sum()}
        if existing == 2:
            negatives, positives = (
                np.bincount(rank, weights * (labels == label)) for label in (0, 1)
            )
            below = negatives.cumsum() - negatives / 2
            with np.errstate(invalid="ignore"):
                figures["auc"] = positives @ below / (positives.sum() * negatives.sum())
        return figures

    return score


def intervals(
    score: Callable[[np.ndarray], dict[str, float]], identity: np.ndarray
) -> dict[str, list[float]]:
    """95% intervals from resampling whole identities, whose examples are not independent."""
    count = identity.max() + 1
    if count < MIN_IDENTITIES:
        return {}
    random = np.random.default_rng(0)
    draws = (
        np.bincount(random.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES)
    )
    samples = [score(draw[identity].astype(np.float64)) for draw in draws]
    finite = {name: [s[name] for s in samples if np.isfinite(s[name])] for name in samples[0]}
    return {
        name: np.quantile(values, [0.025, 0.975]).tolist()
        for name, values in finite.items()
        if values
    }
