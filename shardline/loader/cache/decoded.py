"""Decoded examples, kept between epochs in memory or on disk.

`Dataset.cache()` replays one fixed order. This cache gives any example by its position, so a cached
pass has exactly the order that an uncached one would.
"""

import contextlib
import os
import threading
import uuid
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import tensorflow as tf
import xxhash

from shardline.errors import InputError
from shardline.loader.cache import cache_folder
from shardline.loader.tensors import Batch, from_numpy
from shardline.runtime import storage

_SHARE_OF_MEMORY = 0.25
_CHECKSUM_BYTES = 16
_CGROUP_FILES = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)


def available_memory(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Bytes that this process can still take, within its container's limit if it has one."""
    available = psutil.virtual_memory().available
    for limit, statistics, used in _CGROUP_FILES:
        with contextlib.suppress(OSError, ValueError, KeyError):  # "max" means no limit.
            usage = dict(line.split() for line in (cgroup / statistics).read_text().splitlines())
            available = min(available, int((cgroup / limit).read_text()) - int(usage[used]))
    return available


def layout(spec: Mapping[str, tf.TensorSpec], count: int) -> dict[str, tuple[int, np.dtype]]:
    """For each part of such batches, its bytes for `count` examples and its type for one."""
    parts = sorted(spec.items())
    kinds = {name: np.dtype((s.dtype.as_numpy_dtype, tuple(s.shape[1:]))) for name, s in parts}
    return {name: (-(-count * kind.itemsize // 64) * 64, kind) for name, kind in kinds.items()}


def size_of(spec: Mapping[str, tf.TensorSpec], count: int) -> int:
    return sum(size for size, _ in layout(spec, count).values())


def choose(wanted: str, size: int, needs_decoding: bool) -> str:
    """Where a cache of `size` bytes goes: `memory`, `disk` or `none`."""
    if wanted == "memory" and size > available_memory():
        raise InputError(f"The cache needs {size / 1e9:.1f} GB, more than is free. Use disk.")
    if wanted != "auto":
        return wanted
    if size <= _SHARE_OF_MEMORY * available_memory():
        return "memory"
    return "disk" if needs_decoding and size <= cache_folder.limit() else "none"


class Cache:
    """Fills as batches pass through `store`; once `is_full`, `fetch` replaces reading.

    With a `key`, it lives on disk. The file gets its name only when it is whole, and the key
    covers all that decides its content, so it is never half-written or stale. It ends with a
    checksum; a file that fails it is filled again from the shards.
    """

    def __init__(self, spec: Mapping[str, tf.TensorSpec], ids: np.ndarray, key: str | None) -> None:
        self._count = count = len(ids)
        self._spec, self._names, self._size = spec, sorted(spec), size_of(spec, count)
        self._by_id = np.argsort(ids)
        self._sorted_ids = ids[self._by_id]
        self._path = key and os.path.join(cache_folder.folder(), f"{key}.decoded")
        self._lock = threading.Lock()
        self._filled = np.zeros(count, bool)
        self._missing = count
        self._bytes: Any = None
        if self._path:
            with contextlib.suppress(FileNotFoundError, ValueError):
                memory = np.memmap(self._path, mode="r", shape=self._size + _CHECKSUM_BYTES)
                if memory[self._size :].tobytes() == self._checksum(memory):
                    self._use(memory)
                    self._missing = 0
                    os.utime(self._path)

    def is_full(self) -> bool:
        return not self._missing

    def store(self, batch: Batch) -> Batch:
        stored = tf.numpy_function(self._store, [batch[name] for name in self._names], tf.bool)
        with tf.control_dependencies([stored]):
            return batch | {"id": tf.identity(batch["id"])}

    def fetch(self, positions: tf.Tensor) -> Batch:
        def take(positions: np.ndarray) -> Batch:
            return {name: column.take(positions, axis=0) for name, column in self._columns.items()}

        return from_numpy(take, [positions], self._spec, stateful=False)

    def _store(self, *columns: np.ndarray) -> bool:
        batch = dict(zip(self._names, columns, strict=True))
        with self._lock:
            if self.is_full():
                return True
            if self._bytes is None:
                self._allocate()
        positions = self._by_id[np.searchsorted(self._sorted_ids, batch["id"])]
        for name, values in batch.items():
            self._columns[name][positions] = values
        with self._lock:
            missing = self._missing - int((~self._filled[positions]).sum())
            self._filled[positions] = True
            if self._missing and not missing and self._path:
                self._bytes.data[self._size :] = self._checksum(self._bytes)
                self._bytes.flush()
                with contextlib.suppress(FileNotFoundError):  # Evicted, but still ours to read.
                    os.replace(self._bytes.filename, self._path)
            self._missing = missing
        return True

    def _checksum(self, memory: np.ndarray) -> bytes:
        """It covers the name too, so that another cache's content does not pass for this one's."""
        digest = xxhash.xxh3_128(os.path.basename(self._path or "").encode())
        digest.update(memory.data[: self._size])
        return digest.digest()

    def _allocate(self) -> None:
        if not self._path:
            self._use(np.empty(self._size, np.uint8))
            return
        cache_folder.make_room(size := self._size + _CHECKSUM_BYTES)
        unfinished = f"{self._path}.{uuid.uuid4().hex[:8]}.tmp"
        weakref.finalize(self, storage.remove, unfinished)
        with open(unfinished, "w+b") as stream:
            # On a full disk this raises, where a write to the mapping would kill the process.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(stream.fileno(), 0, size)
            self._use(np.memmap(stream, mode="w+", shape=size))

    def _use(self, memory: np.ndarray) -> None:
        self._columns, start = {}, 0
        for name, (size, kind) in layout(self._spec, self._count).items():
            self._columns[name] = np.frombuffer(memory.data, kind, self._count, start)
            start += size
        self._bytes = memory
