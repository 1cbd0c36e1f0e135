"""A split as a network takes it, and the network's predictions in the order of its index."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from shardline.dataset import REPAIR_HINT, Dataset, checksum
from shardline.errors import CheckError, InputError
from shardline.loader import parsing, shards
from shardline.loader.loading import Loader
from shardline.loader.options import Options
from shardline.loader.tasks import part_of
from shardline.loader.tensors import Batch
from shardline.model import tasks
from shardline.model.evaluation.class_matching import present_names
from shardline.model.evaluation.outcome import Arrays, Outcome
from shardline.model.networks import frozen
from shardline.model.serving.card import Design
from shardline.model.training.hardware.devices import Devices
from shardline.splitting import groups

_IMAGES_PER_REPLICA, _PIXELS_PER_REPLICA, _ROWS_PER_REPLICA = 32, 1 << 22, 1024


class SplitReader:
    """A split as a design takes it: its index rows, its truth, and its batches.

    `classes` has first the `existing` ones, which the dataset has examples of: those that the model
    knows, in its order, and then those that it lacks. Classes that only the model has come last.
    """

    def __init__(self, dataset: Dataset, name: str, fold: int, design: Design) -> None:
        self.dataset, self.name, self.fold, self.design = dataset, name, fold, design
        self.rows = dataset.read_index(splits=dataset.stored_splits(name, fold))
        self.task, present = tasks.named(design.task), dataset.manifest.present_classes
        own = present_names(design.classes, dataset.manifest)
        self.shared, self.existing = [label for label in own if label in present], len(present)
        self.classes = list(dict.fromkeys([*self.shared, *present, *own]))
        number = {label: i for i, label in enumerate(self.classes)}
        # The place in `classes` of each of the dataset's numbers, and of each of the model's.
        self._numbers, self._outputs = (
            np.array([number.get(label, -1) for label in labels], np.int32)
            for labels in (dataset.manifest.classes, own)
        )

    @functools.cached_property
    def _labelled(self) -> pa.Table:
        return self.dataset.with_labels(self.rows)

    def truth(self) -> Arrays:
        return self.task.truth(self._labelled, self._numbers)

    def loader(self, devices: Devices | None = None, **options: Any) -> Loader:
        options |= {"worker": devices.worker, "workers": devices.workers} if devices else {}
        options |= {"image_size": self.design.size, "channels": self.design.channels}
        return Loader(self.dataset, self.name, Options(fold=self.fold, **options))

    def inputs(self, batch: Batch) -> Any:
        """The images, or those of the dataset's columns that the design takes."""
        inputs = parsing.inputs_of(batch)
        return {name: inputs[name] for name in self.design.columns} or inputs

    def outputs(self, core: keras.Model, batch: Batch, *, training: bool) -> tf.Tensor:
        """A network's raw outputs. Where the batch has its body's features, the body is skipped."""
        if features := frozen.features_in(batch):
            return tf.cast(frozen.learning_part(core)(features, training=training), tf.float32)
        return tf.cast(core(self.inputs(batch), training=training), tf.float32)

    def loss(self, batch: Batch, outputs: tf.Tensor) -> tf.Tensor:
        """[B] for a network's raw outputs."""
        batch = batch | part_of(self.dataset.manifest.asked).renumbered(batch, self._numbers)
        return self.task.heads[self.design.head].loss(batch, outputs, self.design)

    def predictor(
        self,
        core: keras.Model,
        devices: Devices,
        *,
        cache: str,
        with_loss: bool,
        batches_of: Callable[[int], tf.data.Dataset] | None = None,
    ) -> Callable[[], Arrays]:
        """A call that runs the core, with its weights of the moment, over the split.

        `batches_of(size)` can give the batches in place of the loader.
        """
        design, size = self.design, _ROWS_PER_REPLICA
        if design.size:
            size = min(_IMAGES_PER_REPLICA, max(2, _PIXELS_PER_REPLICA // math.prod(design.size)))
        size *= devices.local_replicas

        def on_batch(batch: Batch) -> dict[str, Any]:
            outputs = self.outputs(core, batch, training=False)
            decoded = self.task.heads[design.head].decode(outputs, design)
            return decoded | {"loss": self.loss(batch, outputs)} if with_loss else decoded

        if batches_of:
            batches = batches_of(size)
        else:
            batches = self.loader(devices, batch_size=size, shuffle=False, cache=cache).epochs()
        fillers = part_of(self.dataset.manifest.asked).fillers
        collect = devices.collector(on_batch, batches, size, fillers)

        def predict() -> Arrays:
            with explained(self.dataset):
                return self.aligned(collect())

        return predict

    def aligned(self, results: Arrays) -> Arrays:
        """Results by id as a row for each index row, in the terms of `truth`."""
        places = groups.look_up(results["id"], self.rows["id"].to_numpy())
        if (places == groups.NOWHERE).any():
            raise CheckError(f"The shards of {self.dataset.path} lack examples. {REPAIR_HINT}")
        results = {name: values[places] for name, values in results.items()}
        return self.task.aligned(results, self.rows, self.design, self._outputs, len(self.classes))

    def outcome(
        self, predicted: Arrays, distance: float, confidence: Any = None, rows: Any = None
    ) -> Outcome:
        """`predicted` has a row for each of the split's; `rows` can say which of them count."""
        rows = np.ones(len(self.rows), bool) if rows is None else rows
        truth, kept = ({n: v[rows] for n, v in side.items()} for side in (self.truth(), predicted))
        scored = self._labelled.filter(rows), self.classes, self.existing
        return self.task.outcome(*scored, truth, kept, distance, confidence)


@contextlib.contextmanager
def explained(dataset: Dataset) -> Iterator[None]:
    """Turns what TensorFlow raises from inside tf.data into the message that lies behind it."""
    try:
        yield
    except tf.errors.ResourceExhaustedError:
        raise InputError("Out of memory. Lower --batch-size or --input-size.") from None
    except tf.errors.OpError as error:
        shards.raise_cause(error)
        # TensorFlow's own message about a damaged record does not say which file it is in.
        for shard in dataset.shards():
            path = dataset.file(shard)
            if not dataset.is_in_place(shard) or checksum(path) != shard.checksum:
                raise CheckError(f"{path} is missing or damaged. {REPAIR_HINT}") from None
        raise
