"""A split as a frozen body sees it: features and labels, computed once and served in batches."""

import functools
import math
import tempfile
from collections.abc import Callable, Iterator

import keras
import numpy as np
import tensorflow as tf

from shardline.config.spec import Train
from shardline.dataset import Dataset
from shardline.errors import InputError
from shardline.loader.augment import augment
from shardline.loader.cache import cache_folder, decoded
from shardline.loader.loading import Loader
from shardline.loader.options import Options
from shardline.loader.tensors import Batch
from shardline.model.evaluation.split_reader import SplitReader, explained
from shardline.model.networks import frozen, inputs, pretrained
from shardline.model.networks.frozen import Views
from shardline.model.training.extraction import Extractor
from shardline.model.training.hardware.devices import Devices
from shardline.progress import Progress
from shardline.splitting import groups

_IMAGES_AT_ONCE = 32
_VALUES_TO_STANDARDISE_ON = 1 << 24


class Features:
    """This worker's part of a split. `columns` has a row for each view of each example.

    Without a body, the views' own pixels are kept.
    """

    def __init__(
        self,
        body: keras.Model | None,
        split: SplitReader,
        settings: Train,
        devices: Devices,
        views: Views,
    ) -> None:
        self._devices, self._seed, self._vary = devices, settings.seed, views.vary
        extract = Extractor(body, remember=settings.cache != "none") if body else None
        most = math.ceil(len(split.rows) / devices.workers) * views.count
        job = "Computing the features" if body else "Cutting the tiles"
        progress, done = Progress(f"{job} of {split.name}", most), 0
        self.columns: dict[str, np.ndarray] = {}
        with explained(split.dataset):
            for batch in _views(split, settings, devices, views):
                outputs = extract(batch.pop("image")) if extract else []
                batch |= {f"{frozen.FEATURES}{i}": values for i, values in enumerate(outputs)}
                self.columns = self.columns or _allocated(batch, most)
                for name, values in batch.items():
                    self.columns[name][done : done + len(values)] = values
                done += len(batch["id"])
                progress.update(min(done, most - 1))
        progress.update(most)
        self.columns = {name: values[:done] for name, values in self.columns.items()}
        self._count, self._most = done, most

    def in_order(self, batch_size: int) -> tf.data.Dataset:
        """Every row once. Workers get equally many batches, so a last one may be empty."""

        def rows(step: int) -> np.ndarray:
            return np.arange(step * batch_size, min((step + 1) * batch_size, self._count))

        steps = tf.data.Dataset.range(math.ceil(self._most / batch_size))
        return _plain(steps.map(lambda step: self._batch(rows, step, None)))

    def shuffled(self, batch_size: int, steps: int, first_step: int) -> tf.data.Dataset:
        """Training batches without end, from a step that counts on over epochs of `steps`."""
        worker = self._devices.worker

        @functools.lru_cache(1)
        def order(epoch: int) -> np.ndarray:
            shuffled = np.random.default_rng([self._seed, epoch, worker]).permutation(self._count)
            return np.resize(shuffled, (steps, batch_size))

        def batch(step: tf.Tensor) -> Batch:
            plain = self._batch(lambda n: order(n // steps)[n % steps], step, batch_size)
            seed = tf.stack([np.int64(self._seed), step * self._devices.workers + worker])
            return self._vary(plain, seed) if self._vary else plain

        return _plain(tf.data.Dataset.counter(first_step).map(batch))

    def standardise(self, neck: keras.Model) -> None:
        """Gives the neck's `frozen.standardised` layer, if it has one, this split's statistics."""
        if not any(layer.name == frozen.STANDARDISED for layer in neck.layers):
            return
        layer, features = neck.get_layer(frozen.STANDARDISED), frozen.features_in(self.columns)
        most = max(_IMAGES_AT_ONCE, _VALUES_TO_STANDARDISE_ON // sum(f[0].size for f in features))
        rows = np.arange(0, self._count, math.ceil(self._count / most))
        before = keras.Model(neck.inputs, layer.input)
        some = np.array_split(rows, math.ceil(len(rows) / _IMAGES_AT_ONCE))
        values = np.concatenate([before([np.float32(f[r]) for f in features]) for r in some])
        values = values.reshape(-1, values.shape[-1])
        mean = self._devices.mean(values.mean(axis=0))
        layer.set_weights([mean, self._devices.mean(np.square(values - mean).mean(axis=0))])

    def _batch(
        self, rows_of: Callable[[int], np.ndarray], step: tf.Tensor, size: int | None
    ) -> Batch:
        def fetch(number: np.ndarray) -> list[np.ndarray]:
            rows = rows_of(int(number))
            return [values.take(rows, axis=0) for values in self.columns.values()]

        kinds = [tf.as_dtype(values.dtype) for values in self.columns.values()]
        fetched = tf.numpy_function(fetch, [step], kinds, stateful=False)
        batch = {}
        for (name, column), values in zip(self.columns.items(), fetched, strict=True):
            batch[name] = tf.ensure_shape(values, [size, *column.shape[1:]])
            if name.startswith(frozen.FEATURES):
                batch[name] = tf.cast(batch[name], tf.float32)
        return batch


def of_dataset(dataset: Dataset, settings: Train) -> np.ndarray:
    """[N,D] what the default classifier's body makes of each image, in the order of the index.

    Features that a training has computed are found on disk, and the other way round.
    """
    size = pretrained.size_for(dataset, settings.input_size)
    images = keras.Input((*size, 3), dtype="uint8")
    body = keras.Model(images, pretrained.summary(inputs.prepared(images, dataset, 0)))
    extract, ids, parts = Extractor(body, remember=settings.cache != "none"), [], []
    options = Options(image_size=size, channels=3, shuffle=False, cache="none")
    progress = Progress("Computing features", len(dataset.index))
    with explained(dataset):
        for split in dataset.manifest.splits:
            for batch in Loader(dataset, split, options).epochs().as_numpy_iterator():
                ids.extend(batch["id"])
                parts.extend(extract(batch["image"]))
                progress.update(len(ids))
    places = groups.look_up(np.array(ids), dataset.index["id"].to_numpy())
    return np.concatenate(parts, dtype=np.float32)[places]


def _plain(batches: tf.data.Dataset) -> tf.data.Dataset:
    """Without tf.data's tuning and rewriting, which take longer than a pass over features does."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    return batches.prefetch(2).with_options(options)


def _views(split: SplitReader, settings: Train, devices: Devices, views: Views) -> Iterator[Batch]:
    """Batches of all views. The user's transform, if there is one, comes before each."""
    transform = settings.transform if split.name == "train" else None
    loader = split.loader(
        devices,
        batch_size=1 if split.design.tile else _IMAGES_AT_ONCE,
        shuffle=False,
        cache="none",
        transform=transform,
        seed=settings.seed,
    )

    if views.augmentation:
        loader.parse.task.check(views.augmentation)

    def view(example: Batch, number: tf.Tensor) -> Batch:
        # Seeded by the example alone, so that other folds and seeds find its features on disk.
        seed = tf.stack([example["id"][0], tf.cast(number, tf.int64)])
        if views.make:
            return views.make(example, views.augmentation, seed)
        return augment(example, loader.parse.task, settings.augmentation, seed, 1)

    def changed(example: Batch) -> tf.data.Dataset:
        numbers = tf.data.Dataset.range(0 if views.make else 1, views.count)
        return numbers.map(functools.partial(view, example))

    # Clipped, the plain views have all the entries that augmented ones have.
    parts = [] if views.make else [loader.epochs().map(lambda b: b | loader.parse.task.clipped(b))]
    if views.make or views.count > 1:
        parts.append(loader.epochs().rebatch(1).flat_map(changed).rebatch(_IMAGES_AT_ONCE))
    for batches in parts:
        yield from (batch for batch in batches.as_numpy_iterator() if len(batch["id"]))


def _allocated(sample: Batch, count: int) -> dict[str, np.ndarray]:
    """Room for `count` rows like the sample's: in memory if they fit, else in nameless files."""
    size = count * sum(values[0].nbytes for values in sample.values())
    place = decoded.choose("auto", size, needs_decoding=True)
    if place == "none":
        raise InputError(
            f"The features need {size / 1e9:.1f} GB, more than there is room for in memory or in "
            f"{cache_folder.folder()}. Lower --input-size, or set SHARDLINE_CACHE to a larger disk."
        )

    def column(values: np.ndarray) -> np.ndarray:
        shape = (count, *values.shape[1:])
        if place == "memory":
            return np.empty(shape, values.dtype)
        with tempfile.TemporaryFile(dir=cache_folder.folder()) as file:
            return np.memmap(file, values.dtype, "w+", shape=shape)

    return {name: column(values) for name, values in sample.items()}
