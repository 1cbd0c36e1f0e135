"""A worker's examples as decoded batches: from the records, from a cache, or as raw pixels."""

import functools
import itertools
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from shardline import __version__
from shardline.dataset import Dataset
from shardline.loader import order, raw_pixels
from shardline.loader.cache import decoded as cache
from shardline.loader.cache.downloads import ShardCache
from shardline.loader.options import Options
from shardline.loader.parsing import Parser
from shardline.loader.shards import LocalShards
from shardline.runtime import hashing, storage, workers


class Reader:
    """Reads a worker's part of the `stored` splits. All three ways give the same batches."""

    def __init__(
        self, dataset: Dataset, stored: Sequence[str], parse: Parser, options: Options
    ) -> None:
        self._dataset, self._stored, self._parse, self._options = dataset, stored, parse, options
        self._pieces = order.pieces(dataset.shards(stored), options.worker, options.workers)
        self.examples = sum(piece.take for piece in self._pieces)
        own = (piece.shard for piece in self._pieces)
        self.is_remote = storage.is_remote(dataset.path)
        self._shards = ShardCache(dataset) if self.is_remote else LocalShards(dataset, own)
        self.cache_place, self._raw = "none", self._make_raw_reader()
        self._cache = None if self._raw else self._make_cache()

    def begin_pass(self) -> bool:
        """Returns whether the cache can serve it."""
        if self._raw:
            self._raw.rewind()
        return bool(self._cache and self._cache.is_full())

    def batches(
        self, seed: int | None, epoch: tf.Tensor, step: tf.Tensor, cached: tf.Tensor, steps: int
    ) -> tf.data.Dataset:
        """A pass from `step` on. It ends with an empty batch if it would fall short of `steps`."""
        size, at_once = self._options.batch_size, workers.cores()

        def batches(
            read: Any, convert: Any, readers: int | None = None, together: int = 1
        ) -> tf.data.Dataset:
            # Records are shuffled and skipped while still cheap, and parsed only by the batch.
            grouped = order.arrange(self._pieces, read, seed, epoch, readers=readers).batch(size)
            if math.ceil(self.examples / size) < steps:
                nothing = tf.zeros([0], grouped.element_spec.dtype)
                grouped = grouped.concatenate(tf.data.Dataset.from_tensors(nothing))
            elif together > 1:
                several = grouped.skip(step).rebatch(together * size)
                return several.map(convert, at_once, deterministic=True).rebatch(size)
            return grouped.skip(step).map(convert, at_once, deterministic=True)

        if raw := self._raw:
            together = raw.records_at_once // size
            return batches(self._positions, lambda p: self._parse(*raw.fetch(p)), None, together)
        if not (store := self._cache):
            return batches(self._records, self._parsed, at_once)
        reading = batches(self._records, lambda b: store.store(self._parsed(b)), at_once)
        replaying = batches(self._positions, store.fetch)
        # A count of -1 takes everything and 0 nothing, so exactly one of the two runs.
        replayed = -tf.cast(cached, tf.int64)
        return reading.take(-1 - replayed).concatenate(replaying.take(replayed))

    @functools.cached_property
    def _parsed(self) -> Any:
        """Traced once, for the cache's layout, the transform's sample and every pass."""
        parse = tf.function(self._parse.__call__, autograph=False)
        with tf.init_scope():
            return parse.get_concrete_function(tf.TensorSpec([None], tf.string))

    def _records(self, number: tf.Tensor) -> tf.data.Dataset:
        path = tf.numpy_function(
            lambda i: os.fsencode(self._shards.path(self._pieces[i].shard)), [number], tf.string
        )
        records = tf.data.TFRecordDataset(tf.ensure_shape(path, []))
        if self._options.workers > 1:
            spans = tf.constant([piece[1:] for piece in self._pieces], tf.int64)[number]
            return records.skip(spans[0]).take(spans[1])
        return records

    def _positions(self, number: tf.Tensor) -> tf.data.Dataset:
        edges = tf.constant([0, *itertools.accumulate(p.take for p in self._pieces)], tf.int64)
        return tf.data.Dataset.range(edges[number], edges[number + 1])

    def _rows(self, *columns: str) -> pa.Table:
        """Columns of the index, with a row for each position that `_positions` gives."""
        rows = self._dataset.read_index([*columns, "shard"], self._stored)
        numbers = {shard.name: i for i, shard in enumerate(self._dataset.shards())}
        starts = np.searchsorted(rows["shard"], [numbers[p.shard.name] for p in self._pieces])
        spans = zip(starts, self._pieces, strict=True)
        return pa.concat_tables([rows.slice(start + p.skip, p.take) for start, p in spans])

    def _make_raw_reader(self) -> raw_pixels.RawPixels | None:
        """Where local shards hold the very pixels that are wanted, a cache would gain little."""
        info, wants_cache = self._dataset.manifest.images, self._options.cache in ("memory", "disk")
        if not (info and self._parse.is_stored_ready and isinstance(self._shards, LocalShards)):
            return None
        shape = *self._parse.size, info.channels
        if wants_cache or math.prod(shape) < raw_pixels.LEAST_BYTES:
            return None
        return raw_pixels.RawPixels(
            self._shards, self._pieces, self._rows("offset", "length"), shape
        )

    def _make_cache(self) -> cache.Cache | None:
        if self._options.cache == "none" or not self._dataset.manifest.images:
            return None
        spec = tf.nest.map_structure(tf.TensorSpec.from_tensor, self._parsed.structured_outputs)
        size = cache.size_of(spec, self.examples)
        needs_decoding = not self._parse.is_stored_ready
        place = cache.choose(self._options.cache, size, needs_decoding)
        self.cache_place = place
        if place == "none":
            return None
        content = [(piece.shard.checksum, *piece[1:]) for piece in self._pieces]
        form = cache.layout(spec, self.examples), __version__, tf.__version__
        key = f"{hashing.of_text(content, form):016x}"
        return cache.Cache(
            spec, self._rows("id")["id"].to_numpy(), key if place == "disk" else None
        )

    def sample(self) -> dict[str, np.ndarray]:
        """The first example, as a batch of one."""
        batch = self._parsed(next(iter(self._records(tf.constant(0, tf.int64))))[None])
        batch |= self._parse.task.unflagged(batch)
        return {name: values.numpy() for name, values in batch.items()}
