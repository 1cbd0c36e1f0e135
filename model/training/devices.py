"""The distribution strategy, and running a network over a split under it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from shardline.errors import InputError
from shardline.loader.tensors import Batch, joined, padded

_LOGICAL_GPU_MEGABYTES = 2048


@dataclass(frozen=True)
class Devices:
    strategy: tf.distribute.Strategy
    worker: int = 0
    workers: int = 1

    @property
    def replicas(self) -> int:
        """Over all workers."""
        return self.strategy.num_replicas_in_sync

    @property
    def local_replicas(self) -> int:
        return self.replicas // self.workers

    @property
    def is_chief(self) -> bool:
        return self.worker == 0

    def wait_for_all(self) -> None:
        """Returns once every worker is here. One that left early would take the others down."""
        self.mean(np.ones(1, np.float32))

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The mean of what each worker gives."""
        if self.workers == 1:
            return values
        each = self.strategy.run(lambda: tf.constant(values))
        return self.strategy.reduce("MEAN", each, axis=None).numpy()

    def run(self, function: Callable[[Batch], Any], batch: Batch) -> Any:
        """Calls `function` on each of this worker's replicas, with an equal share of the batch.

        A distributed dataset would do the sharing too, but its iterator takes up to a minute to
        stop, and makes the allocator hand memory back to the system after every step.
        """
        count = self.local_replicas
        shares = {name: tf.split(values, count) for name, values in batch.items()}

        def share(context: tf.distribute.experimental.ValueContext) -> Batch:
            place = context.replica_id_in_sync_group % count
            return {name: parts[place] for name, parts in shares.items()}

        distributed = self.strategy.experimental_distribute_values_from_function(share)
        return self.strategy.run(function, (distributed,))

    def collector(
        self,
        function: Callable[[Batch], dict[str, Any]],
        batches: tf.data.Dataset,
        size: int,
        fillers: Mapping[str, int],
    ) -> Callable[[], dict[str, np.ndarray]]:
        """A call that runs `function` on every example of every worker's batches exactly once.

        A short last batch is padded to `size`, so that each replica has a full share, and the
        padding is taken out of the results by its id of -1.
        """
        fillers = {"id": -1, **fillers}

        def filled(batch: Batch) -> Batch:
            return {n: padded(v, size, axis=0, filler=fillers.get(n)) for n, v in batch.items()}

        @tf.function(autograph=False)
        def step(batch: Any) -> Any:
            results = self.run(lambda share: function(share) | {"id": share["id"]}, batch)
            return {name: self.strategy.gather(results[name], axis=0) for name in sorted(results)}

        full = batches.map(filled)

        def collect() -> dict[str, np.ndarray]:
            results = joined(map(step, full))
            return {name: values[results["id"] >= 0] for name, values in results.items()}

        return collect


def set_up(replicas: int | None) -> Devices:
    """All visible GPUs, else the CPU, on each machine that TF_CONFIG names.

    It must come before any other use of TensorFlow in the process.
    """
    gpus = tf.config.list_physical_devices("GPU")
    kind, count = ("GPU", replicas or len(gpus)) if gpus else ("CPU", replicas or 1)
    if count > max(len(gpus), 1):
        first = tf.config.list_physical_devices(kind)[0]
        memory = {"memory_limit": _LOGICAL_GPU_MEGABYTES} if gpus else {}
        parts = [tf.config.LogicalDeviceConfiguration(**memory)] * (count - len(gpus[1:]))
        tf.config.set_logical_device_configuration(first, parts)
    elif gpus:
        tf.config.set_visible_devices(gpus[:count], "GPU")
    worker, workers = _place_in_cluster()
    if workers > 1:
        if not gpus and count > 1:
            raise InputError("With TF_CONFIG each CPU worker is one replica. Leave out --replicas.")
        return Devices(tf.distribute.MultiWorkerMirroredStrategy(), worker, workers)
    # NCCL, the default, needs each replica on a GPU of its own.
    reduction = tf.distribute.ReductionToOneDevice() if count > len(gpus) else None
    return Devices(tf.distribute.MirroredStrategy([f"{kind}:{i}" for i in range(count)], reduction))


def _place_in_cluster() -> tuple[int, int]:
    if not os.environ.get("TF_CONFIG"):  # The resolver refuses an empty one.
        return 0, 1
    try:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        if not (jobs := resolver.cluster_spec().as_dict()):
            return 0, 1
        members = [(job, i) for job in ("chief", "worker") for i in range(len(jobs.get(job, ())))]
        return members.index((resolver.task_type, resolver.task_id)), len(members)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            'TF_CONFIG must be JSON such as {"cluster": {"worker": ["a:2222", "b:2222"]}, '
            '"task": {"type": "worker", "index": 0}}, with a task that is in the cluster.'
        ) from None


def precision(wanted: str) -> str:
    """The dtype policy for `auto`: bfloat16 from compute capability 8, float16 from 7."""
    if wanted != "auto":
        return wanted
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    oldest = min((d.get("compute_capability", (0,))[0] for d in details), default=0)
    return "mixed_bfloat16" if oldest >= 8 else "mixed_float16" if oldest >= 7 else "float32"
