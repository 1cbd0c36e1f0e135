"""What training, evaluation and serving ask of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from shardline.config.spec import Train
from shardline.dataset import Dataset
from shardline.imaging.drawing import Mark
from shardline.loader.tensors import Batch
from shardline.model.evaluation.outcome import Arrays, Outcome
from shardline.model.label_audit.suspect import Suspect
from shardline.model.networks.choosing import Networks
from shardline.model.networks.plan import Plan
from shardline.model.serving.card import Card, Design

_SHARE_IN_DOUBT = 0.1


class Head(NamedTuple):
    """The end of a network. Layers named `per_class` end with one output for each class."""

    layers: Callable[[Any, Design], Any]
    """From a body's features to the raw outputs."""
    loss: Callable[[Batch, Any, Design], Any]
    """[B] from the labels and the raw outputs."""
    decode: Callable[[Any, Design], dict[str, Any]]
    """From the raw outputs to predictions in the letterbox, in Keras operations."""


class Effort(NamedTuple):
    """How much training the label audit spends."""

    folds: int
    share: float
    """Of a whole training's steps and views, for each fold."""


class ModelTask(ABC):
    networks: ClassVar[Networks]
    """Those that it has for images."""
    heads: ClassVar[Mapping[str, Head]]
    outcome: ClassVar[type[Outcome]]
    needs_feature_map: ClassVar[bool] = False
    """Whether the head needs [B,h,w,c] from a user's network, and cannot do with a vector."""
    audit_effort: ClassVar[Effort] = Effort(folds=3, share=1 / 3)
    images_at_once: ClassVar[int] = 32
    """In a batch of `predict`. Fewer suit answers that are as large as their images."""

    @abstractmethod
    def plan(self, dataset: Dataset, fold: int, network: str, longer_side: int | None) -> Plan:
        """The network that the `network` setting asks for, sized to the training data."""

    def rivals(self, first: Plan, dataset: Dataset, fold: int) -> list[Plan]:
        """More plans for `auto` to train after its first. The best on `val` is kept."""
        return []

    def fine_tuning_plan(self, plan: Plan, dataset: Dataset, fold: int) -> Plan:
        """The usual plan for training an earlier model further, adjusted to this dataset."""
        return plan

    @abstractmethod
    def truth(self, rows: pa.Table, numbers: np.ndarray) -> Arrays:
        """The labels of index rows, with class `i` as `numbers[i]`."""

    def aligned(
        self, predicted: Arrays, rows: pa.Table, design: Design, numbers: np.ndarray, classes: int
    ) -> Arrays:
        """Predictions in the terms of `truth`. Output `i` is class `numbers[i]` of `classes`.

        They are decoded in the letterbox, unless they were `served` with their images' `size`.
        """
        return predicted

    @abstractmethod
    def guesses(self, truth: Arrays, rows: np.ndarray, like: Arrays) -> list[Arrays]:
        """Ways to answer from the labels in `rows` alone, shaped as the predictions `like` are."""

    def without_training(
        self, dataset: Dataset, fold_of: np.ndarray, settings: Train
    ) -> Outcome | None:
        """For the label audit: out-of-fold predictions for the whole index, if there is a better
        way to them than training a network for each fold."""
        return None

    def suspects(self, outcome: Outcome) -> list[Suspect]:
        """How doubtful each example's label is, given predictions by a model that never saw it.

        By default this goes by the outcome's `suspicion`, and shows the worst with their errors.
        """
        scores = np.nan_to_num(outcome.errors["suspicion"]).tolist()
        usual, found = np.quantile(scores, 1 - _SHARE_IN_DOUBT), []
        for i, score in enumerate(scores):
            marks, problem = outcome.picture(i) if score > usual else ([], "")
            found.append(Suspect(score, problem, marks=marks))
        return found

    @abstractmethod
    def served(self, decoded: dict[str, Any], card: Card, sides: Any) -> dict[str, Any]:
        """A saved model's outputs, in Keras operations. Any `classes` get `names` beside them.

        `sides` is the images' heights and widths, both [B,1], or None to stay in the letterbox.
        """

    def for_design(self, design: Design) -> "ModelTask":
        """The task with whatever its `prediction` must know of a model besides the classes."""
        return self

    @abstractmethod
    def prediction(self, served: Arrays, classes: Sequence[str]) -> dict[str, Any]:
        """What `predict` gives for one example of `served`."""

    def of_clip(self, frames: Sequence[dict[str, Any]], card: Card) -> dict[str, Any] | None:
        """The prediction for a whole video from those for its frames, if the task has one."""
        return None

    @abstractmethod
    def marks(self, prediction: dict[str, Any], classes: Sequence[str]) -> list[Mark]:
        """What `predict --draw` puts on the image."""
