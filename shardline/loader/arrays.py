"""The loader as NumPy arrays, for JAX, PyTorch and a look at one example."""

import os
from collections.abc import Iterator
from typing import Any, Unpack

import pyarrow.compute as pc
import tensorflow as tf

from shardline.config import keywords
from shardline.dataset import Dataset, open_dataset
from shardline.errors import InputError
from shardline.loader import parsing, shards
from shardline.loader.loading import Loader
from shardline.loader.options import Options

# TensorFlow takes nearly all of each GPU's memory with its first operation, even one on the CPU.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


class Batches:
    """What `load` gives, with the same arguments, as NumPy arrays. Each iteration is an epoch."""

    def __init__(
        self,
        path: str | os.PathLike[str] | Dataset,
        split: str = "train",
        **options: Unpack[keywords.Load],
    ) -> None:
        with tf.device("CPU"):
            self._loader = Loader(open_dataset(path), split, Options.of(options))
            self._epochs = self._loader.epochs(self._loader.parse.as_pair)

    def __len__(self) -> int:
        return self._loader.steps

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        try:
            for batch in self._epochs:
                # PyTorch warns about the read-only arrays that `as_numpy_iterator` gives.
                yield tf.nest.map_structure(lambda tensor: tensor.numpy(), batch)
        except tf.errors.OpError as error:
            shards.raise_cause(error)
            raise


def example(path: str | os.PathLike[str] | Dataset, key: int | str) -> tuple[Any, Any]:
    """One example's `(inputs, labels)` at its stored size, by its id or its name in the source."""
    dataset = open_dataset(path)
    index = dataset.index
    by_id, by_name = (pc.equal(index[c].cast("string"), str(key)) for c in ("id", "name"))
    matches = index.filter(pc.or_(by_id, by_name))
    if not len(matches):
        raise InputError(f"{dataset.path} has no example with the id or name {key!r}.")
    row = matches.to_pylist()[0]
    size = row.get("height", 1), row.get("width", 1)
    objects = int(dataset.manifest.asked.objects_in(matches)[0])
    parse = parsing.Parser(dataset.manifest, size, row.get("channels", 0), objects)
    pair = parse.as_pair(parse(tf.constant([dataset.record(row)])))
    inputs, labels = tf.nest.map_structure(lambda tensor: tensor.numpy()[0], pair)
    return inputs, parse.task.unpadded(labels)
