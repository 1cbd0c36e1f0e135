"""A network's predictions for a split, in the order of its index."""

import contextlib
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
from shardline.model import scoring
from shardline.model.card import Design
from shardline.model.devices import Devices
from shardline.model.networks.assembly import HEADS
from shardline.splitting import groups

_EXAMPLES_PER_REPLICA = 32


class Split:
    """A split as a design takes it: its index rows, its truth, and its batches."""

    def __init__(self, dataset: Dataset, name: str, fold: int, design: Design) -> None:
        self.dataset, self.name, self.fold, self.design = dataset, name, fold, design
        self.rows = dataset.read_index(splits=dataset.stored_splits(name, fold))
        known = [label.casefold() for label in design.classes]
        # Classes are matched by name. Those that the model lacks come last and are never predicted.
        self.classes = [
            *design.classes,
            *(c for c in dataset.manifest.classes if c.casefold() not in known),
        ]
        every = [label.casefold() for label in self.classes]
        self._numbers = np.array(
            [every.index(c.casefold()) for c in dataset.manifest.classes], np.int32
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
            margin = len(self.classes) - results["probabilities"].shape[1]
            return results | {
                "probabilities": np.pad(results["probabilities"], ((0, 0), (0, margin)))
            }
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
                {"loss": head.loss(batch, outputs, design)} if with_loss else {}
            )

        size = _EXAMPLES_PER_REPLICA * devices.local_replicas * (1 if design.size else 32)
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
