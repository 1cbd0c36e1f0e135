"""From shards to batches, with tf.data."""

import itertools
import math
import os
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
import tensorflow as tf

from shardline.config import keywords
from shardline.config.spec import Augment
from shardline.dataset import Dataset, open_dataset
from shardline.errors import InputError
from shardline.loader import order, parsing, passes
from shardline.loader.augment import augment
from shardline.loader.cache.previews import Previews
from shardline.loader.options import Options
from shardline.loader.reading import Reader
from shardline.loader.tensors import Batch
from shardline.loader.transform.in_loader import Transform
from shardline.runtime import workers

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
        self._options, manifest = options, dataset.manifest
        stored = dataset.stored_splits(split, options.fold)
        total = sum(shard.examples for shard in dataset.shards(stored))
        if total < options.workers:
            raise InputError(
                f"{split} has {total} examples, too few for {options.workers} workers."
            )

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
        most = max(most_objects, *(one.most_objects for one in manifest.splits.values()))
        channels = options.channels or (info.channels if info else 0)
        size, previews = (int(sides[0]), int(sides[1])), Previews.of(dataset, stored)
        self.parse = parsing.Parser(manifest, size, channels, most, previews)
        if isinstance(options.augment, Augment):
            self.parse.task.check(options.augment)
        contract = self.parse.task.transform_example
        self._transform = Transform(options.transform, contract) if options.transform else None
        self.reader = Reader(dataset, stored, self.parse, options)
        if self._transform:
            self._transform.try_on(self.reader.sample())

    # Nothing here branches on a tensor, and AutoGraph would take a second to find that out.
    @tf.autograph.experimental.do_not_convert
    def epochs(self, finish: Finish | None = None) -> tf.data.Dataset:
        """A dataset of which each iteration is the next epoch."""
        options = self._options
        later = zip(itertools.count(options.epoch + 1), itertools.repeat(0))
        positions = itertools.chain([(options.epoch, options.step)], later)

        def begin() -> np.ndarray:
            return np.array([*next(positions), self.reader.begin_pass()], np.int64)

        def one_pass() -> tf.data.Dataset:
            epoch, step, cached = tf.unstack(tf.numpy_function(begin, [], tf.int64), 3)
            # tf.data's optimizer crashes on a `skip` count that is not its op's first output.
            return self._pass(epoch, tf.identity(step), cached > 0, finish)

        batches, traced = passes.made_anew(one_pass)
        # Later iterations of a resumed dataset are longer than its first, so it has no one length.
        if not options.step:
            batches = batches.apply(tf.data.experimental.assert_cardinality(self.steps))
        result = batches.prefetch(2).with_options(self._tf_options())
        result._shardline_loader = self, traced  # TensorFlow holds our functions only weakly.
        return result

    def _pass(
        self, epoch: tf.Tensor, step: tf.Tensor, cached: tf.Tensor, finish: Finish | None
    ) -> tf.data.Dataset:
        options, task = self._options, self.parse.task
        decoded = self.reader.batches(self._seed, epoch, step, cached, self.steps)
        numbered = decoded.enumerate(step)
        if self.steps * options.batch_size < self.reader.examples:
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
        calls = self._transform.batches_at_once if self._transform else workers.cores()
        return numbered.map(vary, calls, deterministic=True)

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
        waiting += 3 * order.SHARDS_AT_ONCE if self.reader.is_remote else 0
        if waiting:
            # Threads that wait for Python must not be the ones that the training step needs.
            settings.threading.private_threadpool_size = workers.cores() + waiting
        return settings
