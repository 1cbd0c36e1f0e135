"""A network with one score for each class."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import tensorflow as tf
from keras import ops

from shardline.config.spec import Train
from shardline.dataset import Dataset
from shardline.fileformats.corrections import Change
from shardline.imaging.drawing import Mark, colour_of
from shardline.loader.tensors import Batch
from shardline.model.evaluation.outcome import Arrays, Outcome
from shardline.model.label_audit.suspect import Suspect
from shardline.model.networks import dinov2, pretrained
from shardline.model.networks.plan import Plan
from shardline.model.serving.card import Card, Design
from shardline.model.tasks import whole_examples
from shardline.model.tasks.classification import probe
from shardline.model.tasks.classification.outcome import ClassOutcome
from shardline.model.tasks.task import Head
from shardline.model.training import features as frozen_features

# A class is rare when the commonest has this many times its examples.
_RARE = 3
# Every mistake of the audit's model is a false alarm, so a small dataset gets a larger input.
_MOST_TO_AUDIT_CLOSELY, _CLOSE_SIDE = 1500, 336


def _loss(batch: Batch, outputs: tf.Tensor, design: Design) -> tf.Tensor:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(batch["label"], outputs)


def _decode(outputs: Any, design: Design) -> dict[str, Any]:
    return {"probabilities": ops.softmax(outputs)}


class Classification(whole_examples.WholeExamples):
    heads: ClassVar = {"classes": Head(whole_examples.per_class, _loss, _decode)}
    outcome = ClassOutcome
    by_patches = False

    def rivals(self, first: Plan, dataset: Dataset, fold: int) -> list[Plan]:
        found = super().rivals(first, dataset, fold)
        counts = np.bincount(whole_examples.training_labels(dataset, fold)["label"].to_numpy())
        if found and counts.max() >= _RARE * counts[counts > 0].min():
            weights = np.float32(counts.sum() / np.count_nonzero(counts) / counts.clip(1))
            even = first.defaults._replace(weigh=lambda batch: tf.gather(weights, batch["label"]))
            found.insert(1, first._replace(defaults=even, variant="with weights for rare classes"))
        return found

    def truth(self, rows: pa.Table, numbers: np.ndarray) -> Arrays:
        return {"label": numbers[rows["label"].to_numpy()]}

    def aligned(
        self, predicted: Arrays, rows: pa.Table, design: Design, numbers: np.ndarray, classes: int
    ) -> Arrays:
        """Two classes of the model that are now one add up."""
        merged = np.zeros((len(rows), classes), np.float32)
        np.add.at(merged.T, numbers, predicted["probabilities"].T)
        return predicted | {"probabilities": merged}

    def guesses(self, truth: Arrays, rows: np.ndarray, like: Arrays) -> list[Arrays]:
        """The classes' shares for every example: right for the commonest, with an `auc` of 0.5."""
        shares = np.bincount(truth["label"][rows], minlength=like["probabilities"].shape[1])
        return [{"probabilities": np.tile(shares / shares.sum(), (len(rows), 1))}]

    def without_training(
        self, dataset: Dataset, fold_of: np.ndarray, settings: Train
    ) -> Outcome | None:
        if settings.network != "auto" or not pretrained.suits(dataset, dinov2.RELEASE):
            return None
        if not settings.input_size:
            side = pretrained.closer_side(dataset, _MOST_TO_AUDIT_CLOSELY, _CLOSE_SIDE)
            settings = settings.model_copy(update={"input_size": side})
        summary = frozen_features.of_dataset(dataset, settings)
        # The last block, which knows what things are, counts as much as all blocks together.
        parts = summary[:, -pretrained.LAST_BLOCK :], summary
        present, labels = np.unique(dataset.index["label"].to_numpy(), return_inverse=True)
        chances = {"probabilities": probe.out_of_fold(parts, labels, len(present), fold_of)}
        names = [dataset.classes[number] for number in present]
        return ClassOutcome(dataset.index, names, len(names), {"label": labels}, chances)

    def suspects(self, outcome: Outcome) -> list[Suspect]:
        columns = (outcome.errors[name].tolist() for name in ("suspicion", "label", "predicted"))
        return [
            Suspect(score, "wrong class", label, guess, [Change("label", guess)])
            if guess != label
            else Suspect(score, label=label)
            for score, label, guess in zip(*columns, strict=True)
        ]

    def served(self, decoded: dict[str, Any], card: Card, sides: Any) -> dict[str, Any]:
        """`probabilities` [B,C] and `classes` [B]. LiteRT cannot run Keras's argmax."""
        scores, classes = (top[:, 0] for top in ops.top_k(decoded["probabilities"], 1))
        if card.min_confidence:
            classes = ops.where(ops.greater_equal(scores, card.min_confidence), classes, -1)
        return decoded | {"classes": classes}

    def prediction(self, served: Arrays, classes: Sequence[str]) -> dict[str, Any]:
        chances = served["probabilities"].astype(float).round(6).tolist()
        by_name = dict(zip(classes, chances, strict=True))
        return {
            "class": classes[int(served["classes"])] if served["classes"] >= 0 else None,
            "score": max(chances),
            "probabilities": by_name,
        }

    def of_clip(self, frames: Sequence[dict[str, Any]], card: Card) -> dict[str, Any]:
        chances = np.mean([list(frame["probabilities"].values()) for frame in frames], axis=0)
        best = chances.argmax() if chances.max() >= (card.min_confidence or 0) else -1
        served = {"probabilities": chances, "classes": np.array(best)}
        return self.prediction(served, card.design.classes)

    def marks(self, prediction: dict[str, Any], classes: Sequence[str]) -> list[Mark]:
        name, score = prediction["class"], prediction["score"]
        if name is None:
            return []
        return [Mark((0, 0, 1, 1), f"{name} {score:.2f}", colour_of(classes.index(name)))]


TASK = Classification()
