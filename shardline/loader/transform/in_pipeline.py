"""Users' Python on each example, in worker processes, where the GIL holds nothing back."""

import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
import tensorflow as tf

from shardline.loader.parsing import Batch
from shardline.loader.transform import in_worker
from shardline.runtime import workers


class Transform:
    """`function(image, label) -> (image, label)` as a step of the pipeline.

    Its workers start at once, and get ready while the pipeline is being made.
    """

    def __init__(self, function: Callable[..., Any] | str) -> None:
        self._packed = (
            os.path.abspath(function) if isinstance(function, str) else cloudpickle.dumps(function)
        )
        self._pool = workers.pool(workers.cores())
        weakref.finalize(self, self._pool.shutdown, kill_workers=True)
        for _ in range(workers.cores()):
            self._pool.submit(in_worker.get_ready, self._packed)
        # Twice the workers, so that each has its next batch waiting.
        self.batches_at_once = 2 * workers.cores()

    def try_on(self, sample: dict[str, np.ndarray]) -> None:
        """Learns from a batch of one the shape that Keras needs to know."""
        call = (in_worker.apply, self._packed, sample, 0, None)
        self._like = self._pool.submit(*call).result()

    def __call__(self, batch: Batch, seed: tf.Tensor) -> Batch:
        names = sorted(batch)
        # Only the image can change its shape and type.
        specs = {name: tf.TensorSpec.from_tensor(batch[name]) for name in names}
        image = self._like["image"]
        specs["image"] = tf.TensorSpec([batch["image"].shape[0], *image.shape[1:]], image.dtype)
        run = functools.partial(self._run, names)
        kinds = [specs[name].dtype for name in names]
        columns = tf.numpy_function(run, [seed, *(batch[name] for name in names)], kinds)
        return {
            name: tf.ensure_shape(column, specs[name].shape)
            for name, column in zip(names, columns, strict=True)
        }

    def _run(self, names: list[str], seed: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
        batch = dict(zip(names, columns, strict=True))
        if len(batch["id"]):
            call = (in_worker.apply, self._packed, batch, int(seed), self._like)
            batch = self._pool.submit(*call).result()
        else:
            batch["image"] = self._like["image"][:0]
        return [batch[name] for name in names]
