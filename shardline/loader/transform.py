"""Users' Python on each example, in worker processes, where the GIL holds nothing back."""

import os
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
import tensorflow as tf

from shardline import workers
from shardline.loader import transform_worker
from shardline.loader.parsing import Batch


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
            self._pool.submit(transform_worker.get_ready, self._packed)
        # Twice the workers, so that each has its next batch waiting.
        self.batches_at_once = 2 * workers.cores()

    def try_on(self, sample: dict[str, np.ndarray]) -> None:
        """Learns from a batch of one the shape that Keras needs to know."""
        call = (transform_worker.apply, self._packed, sample, 0, None)
        self._like, self._names = self._pool.submit(*call).result(), sorted(sample)

    def __call__(self, batch: Batch, seed: tf.Tensor) -> Batch:
        kinds = [tf.as_dtype(self._like[name].dtype) for name in self._names]
        columns = tf.numpy_function(self._run, [seed, *(batch[n] for n in self._names)], kinds)
        return {
            name: tf.ensure_shape(column, [batch[name].shape[0], *self._like[name].shape[1:]])
            for name, column in zip(self._names, columns, strict=True)
        }

    def _run(self, seed: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
        batch = dict(zip(self._names, columns, strict=True))
        if not len(batch["id"]):
            return [self._like[name][:0] for name in self._names]
        call = (transform_worker.apply, self._packed, batch, int(seed), self._like)
        result = self._pool.submit(*call).result()
        return [result[name] for name in self._names]
