"""Drawing each batch from several datasets, by weight."""

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import Unpack

import numpy as np
import tensorflow as tf

from shardline.config import keywords
from shardline.dataset import Dataset, open_dataset
from shardline.errors import InputError
from shardline.loader import mix_leaks
from shardline.loader.loading import Loader
from shardline.loader.options import Options
from shardline.loader.tensors import Batch
from shardline.text import class_key


def mix(
    weights: Mapping[str | os.PathLike[str], float],
    *,
    steps: int | None = None,
    **options: Unpack[keywords.Load],
) -> tf.data.Dataset:
    """Training batches in which each example comes from a dataset chosen by weight.

    Classes that have examples are matched by name and numbered in order of appearance; the result's
    `classes` lists them. An epoch has `steps` batches, by default as many as the datasets' `train`
    splits fill.
    `options` are those of `load`; images take the first dataset's size unless one is given.
    """
    if not weights or not all(0 < weight < math.inf for weight in weights.values()):
        raise InputError("mix needs a weight above 0 for each dataset, as {path: weight}.")
    datasets, settings = [open_dataset(path) for path in weights], Options.of(options)
    if settings.step:
        raise InputError("A mix can start at any epoch, but not at a step within one.")
    _check_compatible(datasets)
    if len(datasets) > 1:
        mix_leaks.check(datasets, settings.fold)
    if images := [dataset.manifest.images for dataset in datasets if dataset.manifest.images]:
        size = settings.image_size or (images[0].height, images[0].width)
        channels = settings.channels or max(info.channels for info in images)
        settings = dataclasses.replace(settings, image_size=size, channels=channels)
    classes: dict[str, str] = {}
    for name in (name for dataset in datasets for name in dataset.manifest.present_classes):
        classes.setdefault(class_key(name), name)
    places = {key: place for place, key in enumerate(classes)}
    most = max(1, *(s.most_objects for d in datasets for s in d.manifest.splits.values()))
    whole_epochs = dataclasses.replace(settings, drop_remainder=False)
    loaders = [Loader(dataset, "train", whole_epochs, most) for dataset in datasets]

    def examples(loader: Loader) -> tf.data.Dataset:
        task, own = loader.parse.task, loader.parse.manifest.classes
        numbers = np.array([places.get(class_key(name), -1) for name in own], np.int32)

        def in_common_terms(batch: Batch) -> Batch:
            batch = batch | task.renumbered(batch, numbers)
            return batch | task.widened(batch, len(classes))

        return loader.epochs(in_common_terms).repeat().unbatch()

    shares = np.array([*weights.values()], float) / sum(weights.values())
    mixed = tf.data.Dataset.sample_from_datasets(
        list(map(examples, loaders)),
        shares.tolist(),
        seed=settings.seed + settings.epoch,
        rerandomize_each_iteration=True,
    )
    steps = steps or sum(loader.steps for loader in loaders)
    batches = mixed.batch(settings.batch_size, drop_remainder=True).take(steps)
    batches = batches.map(loaders[0].parse.as_pair)
    result = batches.apply(tf.data.experimental.assert_cardinality(steps)).prefetch(2)
    result.classes, result._shardline_loaders = list(classes.values()), loaders
    return result


def _check_compatible(datasets: list[Dataset]) -> None:
    first = datasets[0].manifest
    for dataset in datasets:
        if (dataset.manifest.task, dataset.manifest.columns) != (first.task, first.columns):
            raise InputError(
                f"{dataset.path} has another task or other columns than {datasets[0].path}."
            )
        if dataset.manifest.skeleton.names != first.skeleton.names:
            raise InputError(f"{dataset.path} has other points than {datasets[0].path}.")
