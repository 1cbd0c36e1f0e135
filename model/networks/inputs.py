"""What a network takes, and what its body gets of that."""

import math
from typing import Any

import keras
import numpy as np
import pyarrow.compute as pc
from keras import ops

from shardline.dataset import Dataset
from shardline.dataset.manifest import SplitInfo
from shardline.fileformats.record_keys import FEATURE
from shardline.imaging.letterboxing import Size
from shardline.model.serving.card import Design

DTYPES = {"number": "float32", "text": "string"}
_MOST_CATEGORIES = 200
# In standard deviations. Numbers are clipped, so that one wild cell cannot swamp its row.
_CLIP = 6
# In pixels. A thinner image can fall between the rows of a letterbox, and cannot be cropped.
_THINNEST = 2


def size_for(dataset: Dataset, longer_side: float, cell: int = 16) -> Size:
    """The usual shape of the images, with this longer side unless they would then vanish."""
    info = dataset.manifest.images
    assert info
    least_scale = min(1, _THINNEST / min(info.height, info.width))
    scale = max(longer_side / max(info.height, info.width), least_scale)
    if scale == 1:
        return max(info.height, _THINNEST), max(info.width, _THINNEST)
    down, across = (math.ceil(side * scale / cell - 0.01) for side in (info.height, info.width))
    return cell * max(1, down), cell * max(1, across)


def native_side(dataset: Dataset) -> int:
    info = dataset.manifest.images
    return max(info.height, info.width) if info else 0


def training_splits(dataset: Dataset, fold: int) -> list[SplitInfo]:
    return [dataset.manifest.splits[name] for name in dataset.stored_splits("train", fold)]


def of(design: Design) -> Any:
    """uint8 images, or a dict of columns. Those are numbered, as Keras forbids some names."""
    if design.size:
        size = (None, None) if design.tile else design.size
        return keras.Input((*size, design.channels), dtype="uint8", name="images")
    columns = enumerate(design.columns.items())
    return {c: keras.Input((), dtype=DTYPES[kind], name=f"column_{i}") for i, (c, kind) in columns}


def prepared(inputs: Any, dataset: Dataset, fold: int) -> Any:
    """Pixels from 0 to 1, or a vector of normalised numbers and one-hot categories.

    Means, deviations and categories come from `train` alone and are saved in the layers.
    """
    if dataset.manifest.images:
        return keras.layers.Rescaling(1 / 255)(inputs)
    train = dataset.read_index([FEATURE + c for c in inputs], dataset.stored_splits("train", fold))
    numbers = [name for name in inputs if inputs[name].dtype != "string"]
    parts = []
    if numbers:
        values = np.ma.masked_invalid(np.stack([train[FEATURE + n] for n in numbers], axis=1))
        mean, variance = values.mean(0, np.float64).filled(0), values.var(0, np.float64).filled(0)
        scaling = keras.layers.Normalization(
            mean=mean.tolist(), variance=np.where(variance > 0, variance, 1).tolist()
        )
        stacked = ops.stack([inputs[name] for name in numbers], axis=1)
        missing = ops.isnan(stacked)
        parts.append(ops.clip(ops.where(missing, 0.0, scaling(stacked)), -_CLIP, _CLIP))
        if np.ma.is_masked(values):
            parts.append(ops.cast(missing, "float32"))
    for name in (name for name in inputs if name not in numbers):
        counts = pc.value_counts(train[FEATURE + name]).to_pylist()
        common = sorted(counts, key=lambda c: (-c["counts"], c["values"]))[:_MOST_CATEGORIES]
        vocabulary = [c["values"] for c in common]
        lookup = keras.layers.StringLookup(vocabulary=vocabulary, oov_token="\x01")
        parts.append(ops.one_hot(lookup(inputs[name]), len(common) + 1))
    return ops.concatenate(parts, axis=1)
