"""A saved model on one split of a dataset, which scores it only on what it has not seen."""

from collections.abc import Sequence

import numpy as np

from shardline.dataset import Dataset
from shardline.errors import CheckError, InputError
from shardline.fileformats import rejects
from shardline.model.evaluation import edited_copies, seen_examples
from shardline.model.evaluation.outcome import Arrays, Outcome
from shardline.model.evaluation.split_reader import SplitReader
from shardline.model.serving import card as cards
from shardline.model.serving import locations, saving
from shardline.model.training.hardware.devices import Devices


class Scorer:
    """Raises if the model does not fit the data, or has met every example in one of `roles`."""

    def __init__(
        self, file: str, dataset: Dataset, split: str, roles: Sequence[str] = seen_examples.ROLES
    ) -> None:
        self.file, self.card = file, cards.read_card(file)
        design, manifest = self.card.design, dataset.manifest
        if design.task != manifest.task:
            raise InputError(
                f"The model is for {design.task} data, and {dataset.path} has {manifest.task} data."
            )
        for name, kind in design.columns.items():
            if manifest.columns.get(name) != kind:
                raise InputError(f"{dataset.path} lacks the model's {kind} column {name}.")
        ours, theirs = self.card.levels, manifest.levels
        if ours and theirs and ours != theirs and _has_deep_images(dataset):
            raise InputError(
                f"The model learnt from images scaled from {ours}, and those of {dataset.path} are "
                f"scaled from {theirs}. Build it with {ours.option}, or train again."
            )
        fold = self.card.fold if self.card.fold < manifest.folds else 0
        self.split = SplitReader(dataset, split, fold, design)
        if design.classes and not self.split.shared:
            raise InputError(
                f"The model knows {', '.join(design.classes[:5])}, and {dataset.path} has none of "
                "these classes. Build it with `rename` if they are only named otherwise."
            )
        known = locations.seen_datasets(file), cards.read_fingerprints(file)
        rows = self.split.rows
        self.unseen = ~seen_examples.seen(*known, dataset, fold, rows, roles, design.columns)
        edited, self.notes = edited_copies.seen(*known, dataset, rows, roles)
        self.unseen &= ~edited
        if not self.unseen.any():
            raise CheckError(
                f"The model was trained or tuned on all {len(rows):,} examples in {split} of "
                f"{dataset.path}, so none can score it. Choose another split or dataset."
            )

    def predict(self, devices: Devices) -> Arrays:
        with devices.strategy.scope():
            core = saving.load_core(self.file)
        return self.split.predictor(core, devices, cache="none", with_loss=False)()

    def outcome(
        self, predicted: Arrays, max_distance: float | None = None, rows: np.ndarray | None = None
    ) -> Outcome:
        """Of the `rows` that are true, by default the unseen ones."""
        distance = max_distance or self.card.max_distance
        rows = self.unseen if rows is None else rows
        return self.split.outcome(predicted, distance, self.card.min_confidence, rows)


def _has_deep_images(dataset: Dataset) -> bool:
    return any(rejects.SCALED in finding.reason for finding in dataset.findings())
