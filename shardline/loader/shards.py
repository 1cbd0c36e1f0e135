"""Local shards that stay readable when their version is pruned."""

import os
import threading
import weakref
from collections.abc import Iterable

import tensorflow as tf

from shardline.dataset import REPAIR_HINT, Dataset
from shardline.dataset.manifest import Shard
from shardline.errors import CheckError, InputError

# All loaders together take at most a quarter of the files that the process may have open.
_SPARE_FILES = threading.Semaphore(max(0, os.sysconf("SC_OPEN_MAX") // 4))


class LocalShards:
    """Holds the shards open, because an open file outlives its name."""

    def __init__(self, dataset: Dataset, shards: Iterable[Shard]) -> None:
        self._dataset, self._held = dataset, dict[str, int]()
        weakref.finalize(self, _close, self._held)
        for shard in shards:
            if not dataset.is_in_place(shard):
                raise self._missing(shard)
            if _SPARE_FILES.acquire(blocking=False):
                self._held[shard.name] = os.open(dataset.file(shard), os.O_RDONLY)

    def path(self, shard: Shard) -> str:
        if os.path.exists(path := self._dataset.file(shard)):
            return path
        if (descriptor := self._held.get(shard.name)) is None:
            raise self._missing(shard)
        os.lseek(descriptor, 0, os.SEEK_SET)
        return f"/dev/fd/{descriptor}"

    def open(self, shard: Shard) -> int:
        """A descriptor to read from at given offsets, and then to `close`."""
        return self._held.get(shard.name) or os.open(self.path(shard), os.O_RDONLY)

    def close(self, shard: Shard, descriptor: int) -> None:
        if shard.name not in self._held:
            os.close(descriptor)

    def damaged(self, shard: Shard) -> CheckError:
        return CheckError(f"{self._dataset.file(shard)} is missing or damaged. {REPAIR_HINT}")

    def _missing(self, shard: Shard) -> CheckError:
        self._dataset.check_not_pruned()
        return CheckError(f"{self._dataset.file(shard)} is missing or cut short. {REPAIR_HINT}")


def _close(held: dict[str, int]) -> None:
    for descriptor in held.values():
        os.close(descriptor)
        _SPARE_FILES.release()


def raise_cause(error: tf.errors.OpError) -> None:
    """Raises the Shardline error that TensorFlow wrapped inside tf.data, if there is one."""
    for kind in (InputError, CheckError):
        if (start := error.message.find(prefix := f"{kind.__name__}: ")) >= 0:
            raise kind(error.message[start + len(prefix) :].splitlines()[0]) from None
