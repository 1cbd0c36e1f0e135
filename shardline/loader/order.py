"""Which records a worker reads, in an order that depends on the seed and epoch alone."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from shardline.dataset.manifest import Shard
from shardline.runtime import hashing

# Fixed, not tuned to the machine, because they decide the order.
SHARDS_AT_ONCE = 16
_SHUFFLE_EXAMPLES = 2048
_SHUFFLE_BYTES = 256 << 20


class Piece(NamedTuple):
    """Consecutive records of one shard."""

    shard: Shard
    skip: int
    take: int


def pieces(shards: Sequence[Shard], worker: int, workers: int) -> list[Piece]:
    """A worker's part. The parts are disjoint and differ in size by one example at most."""
    if workers > 1:
        # So that the shards of one addition, which may be of one class, do not go to one worker.
        shards = sorted(shards, key=lambda shard: hashing.of_text(shard.checksum))
    total = sum(shard.examples for shard in shards)
    first, last = total * worker // workers, total * (worker + 1) // workers
    result, start = [], 0
    for shard in shards:
        skip, stop = max(first - start, 0), min(last - start, shard.examples)
        if stop > skip:
            result.append(Piece(shard, skip, stop - skip))
        start += shard.examples
    return result


def seed_of(seed: int, epoch: tf.Tensor, purpose: int) -> tf.Tensor:
    """A stateless seed [2] for one use in one epoch."""
    return tf.random.fold_in(tf.stack([tf.constant(seed, tf.int64), epoch]), purpose)


def arrange(
    parts: Sequence[Piece],
    read: Callable[[tf.Tensor], tf.data.Dataset],
    seed: int | None,
    epoch: tf.Tensor,
    *,
    readers: int | None,
) -> tf.data.Dataset:
    """The elements that `read` gives for each piece's number, interleaved and, if seeded, shuffled.

    `readers` is how many pieces are read in parallel. It does not change the order.
    """
    numbers = tf.range(len(parts), dtype=tf.int64)
    if seed is not None:
        numbers = tf.argsort(tf.random.stateless_uniform([len(parts)], seed_of(seed, epoch, 0)))
    cycle = min(SHARDS_AT_ONCE, len(parts))
    elements = tf.data.Dataset.from_tensor_slices(numbers).interleave(
        read,
        cycle_length=cycle,
        num_parallel_calls=readers and min(readers, cycle),
        deterministic=True if readers else None,
    )
    if seed is None:
        return elements
    record_bytes = np.mean([part.shard.bytes / part.shard.examples for part in parts])
    size = max(64, min(_SHUFFLE_EXAMPLES, int(_SHUFFLE_BYTES / record_bytes)))
    first, second = tf.unstack(tf.cast(seed_of(seed, epoch, 1), tf.int64), 2)
    # `Dataset.shuffle` would mix in the global seed, which users set for other reasons.
    shuffled = tf.raw_ops.ShuffleDataset(
        input_dataset=tf.data.experimental.to_variant(elements),
        buffer_size=size,
        seed=first,
        seed2=second,
        reshuffle_each_iteration=False,
        output_types=[elements.element_spec.dtype],
        output_shapes=[[]],
    )
    return tf.data.experimental.from_variant(shuffled, elements.element_spec)
