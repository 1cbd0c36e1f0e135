"""Users' Python on each example, in worker processes, where the GIL holds nothing back."""

import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
import tensorflow as tf

from shardline.loader.tensors import Batch, from_numpy
from shardline.loader.transform import in_worker
from shardline.runtime import workers


class Transform:
    """`function(image, label) -> (image, label)` as a step of the loader.

    Its workers start at once, and get ready while the rest of the loader is being made.
    """

    def __init__(self, function: Callable[..., Any] | str, contract: in_worker.Contract) -> None:
        is_file = isinstance(function, str)
        packed = os.path.abspath(str(function)) if is_file else cloudpickle.dumps(function)
        self._pool = workers.pool(workers.cores())
        weakref.finalize(self, self._pool.shutdown, kill_workers=True)
        for _ in range(workers.cores()):
            self._pool.submit(in_worker.get_ready, packed)
        self._apply = functools.partial(self._pool.submit, in_worker.apply, packed, contract)
        # Twice the workers, so that each has its next batch waiting.
        self.batches_at_once = 2 * workers.cores()

    def try_on(self, sample: dict[str, np.ndarray]) -> None:
        """Learns from a batch of one the shape that Keras needs to know."""
        self._like = self._apply(sample, 0, None).result()

    def __call__(self, batch: Batch, seed: tf.Tensor) -> Batch:
        # Only the image can change its shape and type.
        specs = {name: tf.TensorSpec.from_tensor(values) for name, values in batch.items()}
        image = self._like["image"]
        specs["image"] = tf.TensorSpec([batch["image"].shape[0], *image.shape[1:]], image.dtype)

        def run(seed: np.ndarray, *columns: np.ndarray) -> Batch:
            arrays = dict(zip(specs, columns, strict=True))
            if not len(arrays["id"]):
                return arrays | {"image": image[:0]}
            return self._apply(arrays, int(seed), self._like).result()

        return from_numpy(run, [seed, *batch.values()], specs, stateful=True)
