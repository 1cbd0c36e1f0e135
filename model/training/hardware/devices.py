"""The distribution strategy, and running a network over a split under it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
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
    gpus: int = 0
    """Real ones, on this worker."""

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

    def shares(self, batch: Batch) -> list[Batch]:
        """An equal share of the batch on the device of each of this worker's replicas."""
        parts, shares = {name: tf.split(v, self.local_replicas) for name, v in batch.items()}, []
        for place, device in enumerate(self.strategy.extended.worker_devices):
            with tf.device(device):
                shares.append({name: tf.identity(values[place]) for name, values in parts.items()})
        return shares

    def prefetched(self, batches: Iterable[Batch]) -> Iterator[list[Batch]]:
        """The `shares` of endless batches, each copied while the step before it runs.

        A distributed dataset would do this too, but its iterator takes up to a minute to stop, and
        makes the allocator hand memory back to the system after every step.
        """
        if not self.gpus and self.local_replicas == 1:
            return ([batch] for batch in batches)
        return _one_ahead(map(self.shares, batches))

    def run(self, function: Callable[[Batch], Any], shares: list[Batch]) -> Any:
        """Calls `function` on each of this worker's replicas, with its share."""

        def own(context: tf.distribute.experimental.ValueContext) -> Batch:
            return shares[context.replica_id_in_sync_group % len(shares)]

        distributed = self.strategy.experimental_distribute_values_from_function(own)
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
            results = self.run(
                lambda share: function(share) | {"id": share["id"]}, self.shares(batch)
            )
            return {name: self.strategy.gather(results[name], axis=0) for name in sorted(results)}

        full = batches.map(filled)

        def collect() -> dict[str, np.ndarray]:
            results = joined(map(step, full))
            return {name: values[results["id"] >= 0] for name, values in results.items()}

        return collect


def _one_ahead(items: Iterator[list[Batch]]) -> Iterator[list[Batch]]:
    def fetch() -> list[Batch]:
        with tf.device("CPU"):  # Else TensorFlow would split each batch on the first GPU.
            return next(items)

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(fetch)
        while True:
            ready, coming = coming.result(), thread.submit(fetch)
            yield ready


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
    if gpus:
        # XLA then compiles what it can. `jit_compile` would refuse losses whose shapes vary.
        tf.config.optimizer.set_jit("autoclustering")
    used, (worker, workers) = min(len(gpus), count), _place_in_cluster()
    if workers > 1:
        if not gpus and count > 1:
            raise InputError("With TF_CONFIG each CPU worker is one replica. Leave out --replicas.")
        return Devices(tf.distribute.MultiWorkerMirroredStrategy(), worker, workers, used)
    # NCCL, the default, needs each replica on a GPU of its own.
    reduction = tf.distribute.ReductionToOneDevice() if count > len(gpus) else None
    names = [f"{kind}:{i}" for i in range(count)]
    return Devices(tf.distribute.MirroredStrategy(names, reduction), gpus=used)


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
