"""From shards to batches, with tf.data."""

import functools
import itertools
import math
import os
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
import pyarrow as pa
import tensorflow as tf

from shardline import __version__
from shardline.config import keywords
from shardline.config.spec import Augment
from shardline.dataset import Dataset, open_dataset
from shardline.errors import InputError
from shardline.loader import order, parsing, raw_pixels
from shardline.loader.augment import augment
from shardline.loader.cache import decoded as cache
from shardline.loader.cache.downloads import ShardCache
from shardline.loader.cache.previews import Previews
from shardline.loader.options import Options
from shardline.loader.shards import LocalShards
from shardline.loader.tensors import Batch
from shardline.loader.transform.in_loader import Transform
from shardline.runtime import hashing, storage, workers

# Shapes a batch for users, whose transform then gets the task's labels unflagged.
Finish = Callable[[Batch], Any]


def load(
    path: str | os.PathLike[str] | Dataset, split: str = "train", **options: Unpack[keywords.Load]
) -> tf.data.Dataset:
    """A split as batches of `(inputs, labels)`, with known cardinality. Each iteration is an epoch.

    Inputs are uint8 images [B,H,W,C], or a dict of columns [B]. Labels are classes [B], or
    `{"boxes": [B,N,4], "classes": [B,N]}`: ymin, xmin, ymax, xmax from 0 to 1, padded with class
    -1. Masks are classes [B,H,W], with -1 where a pixel is ignored or outside the image.
    Keypoints add `points` [B,N,K,2], as y and x from 0 to 1, and `visible` [B,N,K] to the boxes.
    Several labels are [B,C] of 0 and 1, and numbers are [B,T].

    Args:
        path: a dataset, or one of its versions.
        split: `train`, `val` or `test`.
        batch_size: examples in a batch of this worker. Default 32.
        image_size: a side, or (height, width), to letterbox to. Default: the median size.
        channels: 1 or 3. Default: the dataset's.
        shuffle: in an order that the seed and epoch decide. Default: only `train`.
        seed: for the order, the augmentation and the transform.
        augment: True, or an `Augment`.
        transform: `function(image, label) -> (image, label)`, run in worker processes.
        cache: where decoded examples stay between epochs: `auto`, `memory`, `disk` or `none`.
        drop_remainder: leave out a last batch that is not full.
        epoch, step: where the first iteration starts.
        worker, workers: give this worker's part. All get the same number of steps.
        fold: for a dataset with k folds, the one that is `test`.
    """
    loader = Loader(open_dataset(path), split, Options.of(options))
    return loader.epochs(loader.parse.as_pair)


class Loader:
    """One worker's view of a split. Its batches have room for at least `most_objects`."""

    def __init__(
        self, dataset: Dataset, split: str, options: Options, most_objects: int = 1
    ) -> None:
        self._dataset, self._options = dataset, options
        self._stored = dataset.stored_splits(split, options.fold)
        shards, manifest = dataset.shards(self._stored), dataset.manifest
        total = sum(shard.examples for shard in shards)
        if total < options.workers:
            raise InputError(
                f"{split} has {total} examples, too few for {options.workers} workers."
            )
        self._pieces = order.pieces(shards, options.worker, options.workers)
        self._count = sum(piece.take for piece in self._pieces)
        self._remote = storage.is_remote(dataset.path)
        own = (piece.shard for piece in self._pieces)
        self._shards = ShardCache(dataset) if self._remote else LocalShards(dataset, own)

        shuffle = split == "train" if options.shuffle is None else options.shuffle
        self._seed = options.seed if shuffle else None
        # To keep workers in step, training drops one example at most, and evaluation none.
        share = total // options.workers if shuffle else math.ceil(total / options.workers)
        self.steps = math.ceil(share / options.batch_size)
        if options.drop_remainder:
            self.steps = total // options.workers // options.batch_size
        if options.step > self.steps:
            raise InputError(f"step is {options.step}, but an epoch has {self.steps} steps.")

        info = manifest.images
        if info is None and (options.augment or options.transform):
            raise InputError("augment and transform are for images, not for table rows.")
        sides = np.broadcast_to(options.image_size or ((info.height, info.width) if info else 1), 2)
        most = max(most_objects, *(stored.most_objects for stored in manifest.splits.values()))
        channels = options.channels or (info.channels if info else 0)
        size, previews = (int(sides[0]), int(sides[1])), Previews.of(dataset, self._stored)
        self.parse = parsing.Parser(manifest, size, channels, most, previews)
        if isinstance(options.augment, Augment):
            self.parse.task.check(options.augment)
        contract = self.parse.task.transform_example
        self._transform = Transform(options.transform, contract) if options.transform else None
        self.cache_place, self._raw = "none", self._make_raw_reader()
        self._cache = None if self._raw else self._make_cache()
        if self._transform:
            self._transform.try_on(self._sample())

    @functools.cached_property
    def _parsed(self) -> Any:
        """Traced once, for the cache's layout, the transform's sample and every pass."""
        parse = tf.function(self.parse.__call__, autograph=False)
        with tf.init_scope():
            return parse.get_concrete_function(tf.TensorSpec([None], tf.string))

    # Nothing here branches on a tensor, and AutoGraph would take a second to find that out.
    @tf.autograph.experimental.do_not_convert
    def epochs(self, finish: Finish | None = None) -> tf.data.Dataset:
        """A dataset of which each iteration is the next epoch."""
        options = self._options
        later = zip(itertools.count(options.epoch + 1), itertools.repeat(0))
        positions = itertools.chain([(options.epoch, options.step)], later)

        def begin() -> np.ndarray:
            if self._raw:
                self._raw.rewind()
            is_cached = bool(self._cache and self._cache.is_full())
            return np.array([*next(positions), is_cached], np.int64)

        def one_pass(_: tf.Tensor) -> tf.data.Dataset:
            epoch, step, cached = tf.unstack(tf.numpy_function(begin, [], tf.int64), 3)
            # tf.data's optimizer crashes on a `skip` count that is not its op's first output.
            return self._pass(epoch, tf.identity(step), cached > 0, finish)

        batches = tf.data.Dataset.range(1).flat_map(one_pass)
        # Later iterations of a resumed dataset are longer than its first, so it has no one length.
        if not options.step:
            batches = batches.apply(tf.data.experimental.assert_cardinality(self.steps))
        result = batches.prefetch(2).with_options(self._tf_options())
        result._shardline_loader = self  # TensorFlow holds our Python functions only weakly.
        return result

    def _pass(
        self, epoch: tf.Tensor, step: tf.Tensor, cached: tf.Tensor, finish: Finish | None
    ) -> tf.data.Dataset:
        options, task, at_once = self._options, self.parse.task, workers.cores()

        def batches(
            read: Any, convert: Any, readers: int | None = None, together: int = 1
        ) -> tf.data.Dataset:
            # Records are shuffled and skipped while still cheap, and parsed only by the batch.
            grouped = order.arrange(self._pieces, read, self._seed, epoch, readers=readers)
            grouped = grouped.batch(options.batch_size)
            if math.ceil(self._count / options.batch_size) < self.steps:
                nothing = tf.zeros([0], grouped.element_spec.dtype)
                grouped = grouped.concatenate(tf.data.Dataset.from_tensors(nothing))
            elif together > 1:
                several = grouped.skip(step).rebatch(together * options.batch_size)
                return several.map(convert, at_once, deterministic=True).rebatch(options.batch_size)
            return grouped.skip(step).map(convert, at_once, deterministic=True)

        if raw := self._raw:
            together = raw.records_at_once // options.batch_size
            decoded = batches(self._positions, lambda p: self.parse(*raw.fetch(p)), None, together)
        elif store := self._cache:
            reading = batches(self._records, lambda b: store.store(self._parsed(b)), at_once)
            replaying = batches(self._positions, store.fetch)
            # A count of -1 takes everything and 0 nothing, so exactly one of the two runs.
            replayed = -tf.cast(cached, tf.int64)
            decoded = reading.take(-1 - replayed).concatenate(replaying.take(replayed))
        else:
            decoded = batches(self._records, self._parsed, at_once)
        numbered = decoded.enumerate(step)
        if self.steps * options.batch_size < self._count:
            # Dropped here, not before the cache, which must see every example to fill.
            numbered = numbered.filter(lambda number, _: number < self.steps)

        def vary(number: tf.Tensor, batch: Batch) -> Any:
            size, seed = options.batch_size, order.seed_of(options.seed, epoch, 2 + options.worker)
            if options.drop_remainder:
                batch = {k: tf.ensure_shape(v, [size, *v.shape[1:]]) for k, v in batch.items()}
            if options.augment:
                settings = Augment() if options.augment is True else options.augment
                batch = augment(batch, task, settings, tf.random.fold_in(seed, number), size)
            if self._transform:
                plain = task.unflagged(batch) if finish else {}
                batch = self._transform(batch | plain, seed[0])
            return finish(batch) if finish else batch

        if not (self._transform or options.augment):
            return numbered.map(vary)
        calls = self._transform.batches_at_once if self._transform else at_once
        return numbered.map(vary, calls, deterministic=True)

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
        if not (info and self.parse.is_stored_ready and isinstance(self._shards, LocalShards)):
            return None
        if (
            wants_cache
            or math.prod(shape := (*self.parse.size, info.channels)) < raw_pixels.LEAST_BYTES
        ):
            return None
        return raw_pixels.RawPixels(
            self._shards, self._pieces, self._rows("offset", "length"), shape
        )

    def _make_cache(self) -> cache.Cache | None:
        if self._options.cache == "none" or not self._dataset.manifest.images:
            return None
        spec = tf.nest.map_structure(tf.TensorSpec.from_tensor, self._parsed.structured_outputs)
        size = cache.size_of(spec, self._count)
        needs_decoding = not self.parse.is_stored_ready
        self.cache_place = place = cache.choose(self._options.cache, size, needs_decoding)
        if place == "none":
            return None
        content = [(piece.shard.checksum, *piece[1:]) for piece in self._pieces]
        form = cache.layout(spec, self._count), __version__, tf.__version__
        key = f"{hashing.of_text(content, form):016x}"
        return cache.Cache(
            spec, self._rows("id")["id"].to_numpy(), key if place == "disk" else None
        )

    def _sample(self) -> dict[str, np.ndarray]:
        batch = self._parsed(next(iter(self._records(tf.constant(0, tf.int64))))[None])
        batch |= self.parse.task.unflagged(batch)
        return {name: values.numpy() for name, values in batch.items()}

    def _tf_options(self) -> tf.data.Options:
        settings = tf.data.Options()
        # The tuner's thread sleeps in steps that double, and a pass cannot end before it wakes.
        settings.autotune.enabled = False
        # Rewriting the graph anew for each pass takes longer than a small cached pass does.
        settings.experimental_optimization.apply_default_optimizations = False
        # A strategy cannot shard by the files, which are hidden from it, and must not shard a part.
        policy = tf.data.experimental.AutoShardPolicy[
            "OFF" if self._options.workers > 1 else "DATA"
        ]
        settings.experimental_distribute.auto_shard_policy = policy
        waiting = self._transform.batches_at_once if self._transform else 0
        waiting += 3 * order.SHARDS_AT_ONCE if self._remote else 0
        if waiting:
            # Threads that wait for Python must not be the ones that the training step needs.
            settings.threading.private_threadpool_size = workers.cores() + waiting
        return settings
