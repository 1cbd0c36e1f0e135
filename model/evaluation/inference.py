"""A network's predictions for a split, in the order of its index."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shardline import dataset as datasets
from shardline.dataset import Dataset
from shardline.errors import CheckError, InputError
from shardline.loader import parsing
from shardline.loader.options import Options
from shardline.loader.pipeline import Loader
from shardline.model.evaluation import scoring
from shardline.model.evaluation.class_matching import present_names
from shardline.model.networks.assembly import HEADS
from shardline.model.serving.card import Design
from shardline.model.training.devices import Devices
from shardline.splitting import groups

_IMAGES_PER_REPLICA, _PIXELS_PER_REPLICA, _ROWS_PER_REPLICA = 32, 1 << 22, 1024


class Split:
    """A split as a design takes it: its index rows, its truth, and its batches.

    `classes` has first the `existing` ones, which the dataset has examples of: those that the model
    knows, in its order, and then those that it lacks. Classes that only the model has come last.
    """

    def __init__(self, dataset: Dataset, name: str, fold: int, design: Design) -> None:
        self.dataset, self.name, self.fold, self.design = dataset, name, fold, design
        self.rows = dataset.read_index(splits=dataset.stored_splits(name, fold))
        present, own = (
            dataset.manifest.present_classes,
            present_names(design.classes, dataset.manifest),
        )
        self.shared = [label for label in own if label in present]
        self.classes, self.existing = (
            list(dict.fromkeys([*self.shared, *present, *own])),
            len(present),
        )
        number = {label: i for i, label in enumerate(self.classes)}
        # The place in `classes` of each of the dataset's numbers, and of each of the model's.
        self._numbers, self._outputs = (
            np.array([number.get(label, -1) for label in labels], np.int32)
            for labels in (dataset.manifest.classes, own)
        )

    def truth(self) -> scoring.Arrays:
        if self.design.task == "objects":
            return scoring.true_objects(self.rows, self._numbers)
        return {"label": self._numbers[self.rows["label"].to_numpy()]}

    def loader(self, devices: Devices | None = None, **options: Any) -> Loader:
        options |= {"worker": devices.worker, "workers": devices.workers} if devices else {}
        options |= {"image_size": self.design.size, "channels": self.design.channels}
        return Loader(self.dataset, self.name, Options(fold=self.fold, **options))

    def inputs(self, batch: parsing.Batch) -> Any:
        """The images, or those of the dataset's columns that the design takes."""
        inputs = parsing.inputs_of(batch)
        return {name: inputs[name] for name in self.design.columns} or inputs

    def renumbered(self, batch: parsing.Batch) -> parsing.Batch:
        """A batch with its labels numbered as `classes` is. Padding stays -1."""
        if self.design.task == "objects":
            numbers = np.insert(self._numbers, 0, -1)
            return batch | {"classes": tf.gather(numbers, batch["classes"] + 1)}
        # A short batch is filled with label 0, which must stay a class even if that one is gone.
        return batch | {"label": tf.gather(self._numbers.clip(0), batch["label"])}

    def aligned(self, results: scoring.Arrays, *, letterboxed: bool = True) -> scoring.Arrays:
        """Results by id as a row for each index row, with boxes from 0 to 1 in the image itself."""
        places = groups.look_up(results["id"], self.rows["id"].to_numpy())
        if (places == groups.NOWHERE).any():
            raise CheckError(
                f"The shards of {self.dataset.path} lack examples of its index. "
                f"{datasets.REPAIR_HINT}"
            )
        results = {name: values[places] for name, values in results.items()}
        if not self.design.size or "boxes" not in results:
            # Two classes of the model that are now one add up.
            merged = np.zeros((len(places), len(self.classes)), np.float32)
            np.add.at(merged.T, self._outputs, results["probabilities"].T)
            return results | {"probabilities": merged}
        results["classes"] = np.append(self._outputs, np.int32(-1))[results["classes"]]
        if not letterboxed:
            return results
        height, width = (self.rows[side].to_numpy() for side in ("height", "width"))
        return scoring.in_image(results, height, width, self.design.size)


class Predictor:
    """Runs a core over a split, as often as it is called."""

    def __init__(
        self, core: keras.Model, split: Split, devices: Devices, *, cache: str, with_loss: bool
    ) -> None:
        head, design = HEADS[split.design.head], split.design

        def predict(batch: parsing.Batch) -> dict[str, Any]:
            outputs = tf.cast(core(split.inputs(batch), training=False), tf.float32)
            return head.decode(outputs, design) | (
                {"loss": head.loss(split.renumbered(batch), outputs, design)} if with_loss else {}
            )

        size = _ROWS_PER_REPLICA
        if design.size:
            size = min(_IMAGES_PER_REPLICA, max(2, _PIXELS_PER_REPLICA // math.prod(design.size)))
        size *= devices.local_replicas
        self._split, self._loader = (
            split,
            split.loader(devices, batch_size=size, shuffle=False, cache=cache),
        )
        self._collect = devices.collector(predict, self._loader.epochs(), size)

    def __call__(self) -> scoring.Arrays:
        with explained(self._split.dataset):
            return self._split.aligned(self._collect())


@contextlib.contextmanager
def explained(dataset: Dataset) -> Iterator[None]:
    """Turns what TensorFlow raises from inside a pipeline into the message that lies behind it."""
    try:
        yield
    except tf.errors.ResourceExhaustedError:
        raise InputError(
            "The device ran out of memory. Lower --batch-size or --input-size."
        ) from None
    except tf.errors.OpError as error:
        for kind in (InputError, CheckError):
            if (start := error.message.find(prefix := f"{kind.__name__}: ")) >= 0:
                raise kind(error.message[start + len(prefix) :].splitlines()[0]) from None
        # TensorFlow's own message about a damaged record does not say which file it is in.
        for shard in dataset.shards():
            path = dataset.file(shard)
            if not dataset.is_in_place(shard) or datasets.checksum(path) != shard.checksum:
                raise CheckError(f"{path} is missing or damaged. {datasets.REPAIR_HINT}") from None
        raise
