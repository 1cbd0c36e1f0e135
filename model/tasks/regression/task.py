"""A network with one output for each target."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf
from keras import ops

from shardline.dataset import Dataset
from shardline.imaging.drawing import Mark, colour_of
from shardline.loader.tensors import Batch
from shardline.model.evaluation.class_matching import present_names
from shardline.model.evaluation.outcome import Arrays, Outcome
from shardline.model.label_audit.suspect import Suspect
from shardline.model.networks.plan import Plan
from shardline.model.serving.card import Card, Design
from shardline.model.tasks import whole_examples
from shardline.model.tasks.regression.outcome import AmountOutcome
from shardline.model.tasks.task import Head
from shardline.tasks.regression import LARGEST, as_text, values_of

# The least or greatest value is a limit, as 0 is for a count, if so many examples have it.
_SHARE_AT_LIMIT, _FEWEST_AT_LIMIT = 0.05, 5
# In standard deviations. A larger error pulls no harder, so that one typing slip cannot rule.
_HUBER = 2.0
# The audit doubts a label that is off by this many times the mean error.
_DOUBTFUL = 3.5


class Scale(NamedTuple):
    """Of a target on `train`. The raw output counts standard deviations from the mean."""

    mean: float
    deviation: float
    lowest: float
    highest: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Scale":
        if not len(values := values[~np.isnan(values)].astype(np.float64)):
            return cls(0, 1, -LARGEST, LARGEST)
        enough = max(_SHARE_AT_LIMIT * len(values), _FEWEST_AT_LIMIT)
        lowest, highest = (
            float(end) if (values == end).sum() >= enough else no_limit
            for end, no_limit in ((values.min(), -LARGEST), (values.max(), LARGEST))
        )
        return cls(float(values.mean()), float(values.std()) or 1, lowest, highest)


def _scales(design: Design) -> np.ndarray:
    """[4,T] the fields of each target's `Scale`."""
    scales = (design.model_extra or {})["scales"]
    return np.array([scales[name] for name in design.classes], np.float32).T


def _loss(batch: Batch, outputs: tf.Tensor, design: Design) -> tf.Tensor:
    """No loss for a missing target, or for going past a limit at which the label lies."""
    (mean, deviation, lowest, highest), labels = _scales(design), batch["label"]
    is_known = ~tf.math.is_nan(labels)
    error = outputs - (tf.where(is_known, labels, mean) - mean) / deviation
    is_past = ((labels <= lowest) & (error < 0)) | ((labels >= highest) & (error > 0))
    size = tf.where(is_known & ~is_past, tf.abs(error), 0.0)
    near = tf.minimum(size, _HUBER)
    return tf.reduce_mean(near * (2 * size - near), axis=1)


def _decode(outputs: Any, design: Design) -> dict[str, Any]:
    mean, deviation, lowest, highest = _scales(design)
    values = ops.add(ops.multiply(outputs, deviation), mean)
    return {"values": ops.minimum(ops.maximum(values, lowest), highest)}


class Regression(whole_examples.WholeExamples):
    heads: ClassVar = {"amounts": Head(whole_examples.per_class, _loss, _decode)}
    outcome = AmountOutcome

    def plan(self, dataset: Dataset, fold: int, network: str, longer_side: int | None) -> Plan:
        plan = super().plan(dataset, fold, network, longer_side)
        return _unaugmented(plan).with_design(scales=_scales_on_train(dataset, fold))

    def fine_tuning_plan(self, plan: Plan, dataset: Dataset, fold: int) -> Plan:
        """A known target keeps the units of its weights, and gets the limits that it has now."""
        scales, earlier = _scales_on_train(dataset, fold), (plan.design.model_extra or {})["scales"]
        names = present_names(earlier, dataset.manifest)
        for name, old in zip(names, earlier.values(), strict=True):
            if name in scales:
                scales[name][:2] = old[:2]
        return _unaugmented(plan).with_design(scales=scales)

    def truth(self, rows: pa.Table, numbers: np.ndarray) -> Arrays:
        values = whole_examples.in_columns(values_of(rows), numbers, numbers.max() + 1, np.nan)
        return {"values": values}

    def aligned(
        self, predicted: Arrays, rows: pa.Table, design: Design, numbers: np.ndarray, classes: int
    ) -> Arrays:
        values = whole_examples.in_columns(predicted["values"], numbers, classes, np.nan)
        return predicted | {"values": values}

    def guesses(self, truth: Arrays, rows: np.ndarray, like: Arrays) -> list[Arrays]:
        """The median has the lowest `mae` of any one answer, and the mean the lowest `rmse`."""
        values = np.ma.masked_invalid(truth["values"][rows].astype(np.float64))
        middles = np.ma.median(values, axis=0), values.mean(axis=0)
        return [{"values": np.tile(one.filled(0), (len(rows), 1))} for one in middles]

    def suspects(self, outcome: Outcome) -> list[Suspect]:
        """A prediction is no measurement, so it is shown but not offered as a correction."""
        assert isinstance(outcome, AmountOutcome)
        found = []
        for i, score in enumerate(outcome.errors["suspicion"].tolist()):
            label, guess = outcome.texts(i)
            if score > _DOUBTFUL:
                found.append(Suspect(score, "far from its prediction", label, guess))
            else:
                found.append(Suspect(score, label=label))
        return found

    def served(self, decoded: dict[str, Any], card: Card, sides: Any) -> dict[str, Any]:
        """`values` [B,T], in the units of the labels."""
        return decoded

    def prediction(self, served: Arrays, classes: Sequence[str]) -> dict[str, Any]:
        # By way of text, 0.1 in float32 does not become 0.10000000149.
        return {"values": dict(zip(classes, map(float, map(str, served["values"])), strict=True))}

    def marks(self, prediction: dict[str, Any], classes: Sequence[str]) -> list[Mark]:
        return [Mark((0, 0, 1, 1), as_text(prediction["values"].values(), classes), colour_of(0))]


def _unaugmented(plan: Plan) -> Plan:
    """A number often measures size, place or brightness, which augmentation would change."""
    return plan._replace(defaults=plan.defaults._replace(augment=False))


def _scales_on_train(dataset: Dataset, fold: int) -> dict[str, list[float]]:
    columns = values_of(whole_examples.training_labels(dataset, fold)).T
    return {name: [*Scale.of(one)] for name, one in zip(dataset.classes, columns, strict=True)}


TASK = Regression()
