"""A network that says yes or no to each class."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf
from keras import ops

from shardline.dataset import Dataset
from shardline.fileformats.corrections import Change
from shardline.imaging.drawing import Mark, colour_of
from shardline.loader.tensors import Batch
from shardline.model.evaluation.outcome import Arrays, Outcome
from shardline.model.label_audit.suspect import Suspect
from shardline.model.networks.plan import Plan
from shardline.model.serving.card import Card, Design
from shardline.model.tasks import whole_examples
from shardline.model.tasks.multilabel.outcome import TagOutcome
from shardline.model.tasks.task import Head
from shardline.tasks import lists
from shardline.tasks.multilabel import as_text

# The audit doubts a yes or a no to which the model gives less than this chance.
_UNLIKELY = 0.1


def _head(features: Any, design: Design) -> Any:
    """It starts at each class's share, which a short training could not reach from a half."""
    odds = keras.initializers.Constant((design.model_extra or {})["log_odds"])
    return whole_examples.per_class(features, design, odds)


def _loss(batch: Batch, outputs: tf.Tensor, design: Design) -> tf.Tensor:
    return tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(batch["label"], outputs), axis=1)


def _decode(outputs: Any, design: Design) -> dict[str, Any]:
    return {"probabilities": ops.sigmoid(outputs)}


class Multilabel(whole_examples.WholeExamples):
    heads: ClassVar = {"tags": Head(_head, _loss, _decode)}
    outcome = TagOutcome

    def plan(self, dataset: Dataset, fold: int, network: str, longer_side: int | None) -> Plan:
        plan = super().plan(dataset, fold, network, longer_side)
        return self.fine_tuning_plan(plan, dataset, fold)

    def fine_tuning_plan(self, plan: Plan, dataset: Dataset, fold: int) -> Plan:
        rows, classes = whole_examples.training_labels(dataset, fold), dataset.classes
        counts = np.bincount(dataset.manifest.asked.labels(rows).classes, minlength=len(classes))
        odds = dict(zip(classes, np.log((counts + 1) / (len(rows) - counts + 1)), strict=True))
        return plan.with_design(log_odds=[float(odds[name]) for name in plan.design.classes])

    def truth(self, rows: pa.Table, numbers: np.ndarray) -> Arrays:
        owner, classes = lists.flattened(rows["tags"])
        present = np.zeros((len(rows), numbers.max() + 1), bool)
        present[owner, numbers[classes.to_numpy()]] = True
        return {"present": present}

    def aligned(
        self, predicted: Arrays, rows: pa.Table, design: Design, numbers: np.ndarray, classes: int
    ) -> Arrays:
        """`output` says which of the model's outputs, and so which threshold, each class has."""
        chances = whole_examples.in_columns(predicted["probabilities"], numbers, classes, 0)
        output = whole_examples.in_columns(np.arange(len(numbers))[None], numbers, classes, -1)
        return predicted | {
            "probabilities": chances,
            "output": np.broadcast_to(output, chances.shape),
        }

    def guesses(self, truth: Arrays, rows: np.ndarray, like: Arrays) -> list[Arrays]:
        """Every class for every example, which has the highest `f1` of any one answer."""
        shape = like["probabilities"].shape
        return [{"probabilities": np.ones(shape), "output": np.zeros(shape, int)}]

    def suspects(self, outcome: Outcome) -> list[Suspect]:
        found, names = [], outcome.classes
        for has, chances in zip(
            outcome.truth["present"], outcome.predicted["probabilities"], strict=True
        ):
            doubt, label = np.abs(has - chances[: len(has)]), as_text(np.flatnonzero(has), names)
            if not (wrong := doubt > 1 - _UNLIKELY).any():
                found.append(Suspect(float(doubt.max()), label=label))
                continue
            problem = "wrong class" if has[doubt.argmax()] else "missing class"
            changes = [
                Change("remove" if has[i] else "add", names[i]) for i in np.flatnonzero(wrong)
            ]
            suggested = as_text(np.flatnonzero(has ^ wrong), names)
            found.append(Suspect(float(doubt.max()), problem, label, suggested, changes))
        return found

    def served(self, decoded: dict[str, Any], card: Card, sides: Any) -> dict[str, Any]:
        """`probabilities` [B,C], and `classes` [B,C]: each one's number if it is found, else -1."""
        numbers = np.arange(len(card.design.classes), dtype=np.int32)
        thresholds = np.full(len(numbers), card.min_confidence, np.float32)
        is_found = ops.greater_equal(decoded["probabilities"], thresholds)
        return decoded | {"classes": ops.multiply(ops.cast(is_found, "int32"), numbers + 1) - 1}

    def prediction(self, served: Arrays, classes: Sequence[str]) -> dict[str, Any]:
        chances = served["probabilities"].astype(float).round(6).tolist()
        found = sorted(np.flatnonzero(served["classes"] >= 0).tolist(), key=lambda i: -chances[i])
        by_name = dict(zip(classes, chances, strict=True))
        return {"classes": [classes[i] for i in found], "probabilities": by_name}

    def marks(self, prediction: dict[str, Any], classes: Sequence[str]) -> list[Mark]:
        found = (f"{n} {prediction['probabilities'][n]:.2f}" for n in prediction["classes"])
        return [Mark((0, 0, 1, 1), text, colour_of(0))] if (text := ", ".join(found)) else []


TASK = Multilabel()
