"""Reading raw pixels from their shards straight into a batch.

TensorFlow's own reader and parser copy each image several times. The index says where each record
lies, and its pixels come last, so one system call can put them in their place.
"""

import math
import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import tensorflow as tf

from shardline.fileformats import records, tfrecord
from shardline.fileformats.record_keys import RAW
from shardline.loader.order import Piece
from shardline.loader.shards import LocalShards

# Smaller images are read faster by TensorFlow, as they do not repay a call from Python each.
LEAST_BYTES = 8 << 10
# Enough to repay the call and the parsing, and few enough to stay in the processor's cache.
_BYTES_AT_ONCE = 5 << 20
# A disk is fastest on long reads in order, so the system is told to read ahead in each shard. It
# shortens any one request to a size of its own.
_AHEAD_BYTES, _REQUEST_BYTES = 8 << 20, 256 << 10


class RawPixels:
    """Gives any records by their positions. `places` has the `offset` and `length` of each."""

    def __init__(
        self, shards: LocalShards, pieces: Sequence[Piece], places: pa.Table, shape: Sequence[int]
    ) -> None:
        self._shards, self._pieces, self._shape = shards, pieces, shape
        self._offsets, self._lengths = (places[name].to_numpy() for name in ("offset", "length"))
        self._starts = np.cumsum([0, *(piece.take for piece in pieces)])[:-1]
        self.records_at_once = _BYTES_AT_ONCE // math.prod(shape)
        self.rewind()

    def rewind(self) -> None:
        """For a new pass: by now the system may have dropped what it read ahead."""
        self._requested = self._offsets[self._starts].tolist()

    def fetch(self, positions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The records without their pixels, and the pixels."""
        rest, pixels = tf.numpy_function(self._read, [positions], [tf.string, tf.uint8], False)
        return tf.ensure_shape(rest, [None]), tf.ensure_shape(pixels, [None, *self._shape])

    def _read(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size, rest = math.prod(self._shape), []
        pixels = _aligned(len(positions) * size).reshape(-1, size)
        numbers = np.searchsorted(self._starts, positions, "right") - 1
        places = (
            part.tolist() for part in (numbers, self._offsets[positions], self._lengths[positions])
        )
        for tail, number, offset, length in zip(pixels, *places, strict=True):
            shard = self._pieces[number].shard
            descriptor = self._shards.open(shard)
            try:
                if offset + _AHEAD_BYTES // 2 > self._requested[number]:
                    self._read_ahead(descriptor, number, offset)
                head = tfrecord.read_apart(descriptor, offset, length, tail)
            finally:
                self._shards.close(shard, descriptor)
            if head is None:
                raise self._shards.damaged(shard)
            rest.append(records.without_tail(head, RAW, size))
        return np.array(rest, object), pixels.reshape(-1, *self._shape)

    def _read_ahead(self, descriptor: int, number: int, offset: int) -> None:
        start, self._requested[number] = self._requested[number], offset + _AHEAD_BYTES
        end = min(offset + _AHEAD_BYTES, self._pieces[number].shard.bytes)
        if hasattr(os, "posix_fadvise"):
            for at in range(max(start, offset - _AHEAD_BYTES), end, _REQUEST_BYTES):
                os.posix_fadvise(descriptor, at, _REQUEST_BYTES, os.POSIX_FADV_WILLNEED)


def _aligned(size: int) -> np.ndarray:
    """Bytes that start at a multiple of 64, which TensorFlow takes over without a copy."""
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size]
