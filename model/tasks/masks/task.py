"""A network with a score for each class at each pixel."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from keras import ops

from shardline.dataset import Dataset
from shardline.imaging import letterboxing
from shardline.imaging.drawing import Mark
from shardline.imaging.letterboxing import Size
from shardline.model.evaluation.outcome import Arrays
from shardline.model.networks import backbones, pretrained, resnet
from shardline.model.networks.choosing import Networks
from shardline.model.networks.frozen import Views
from shardline.model.networks.plan import Plan, TrainingDefaults
from shardline.model.serving.card import Card, Design
from shardline.model.tasks.masks import segmenter
from shardline.model.tasks.masks.outcome import MaskOutcome, under_pixels
from shardline.model.tasks.task import Head, ModelTask
from shardline.tasks.masks import converters, region_mark, regions_of, stored

_FROZEN = pretrained.FROZEN_RESNET
# Pixels of the input: the fewest for a pretrained body, and the most.
_FEWEST, _MOST_ON_CPU, _MOST_ON_GPU, _MOST_END_TO_END = 160**2, 384**2, 512**2, 224**2
# Frozen features take about 20 bytes for each of the input's pixels.
_MOST_KEPT_PIXELS = 200_000_000
_VIEWS = 4


class Masks(ModelTask):
    networks = Networks(from_scratch=["unet"], pretrained=[_FROZEN], releases=[resnet.RELEASE])
    heads: ClassVar = {"pixels": Head(segmenter.head, segmenter.loss, segmenter.decode)}
    outcome = MaskOutcome
    needs_feature_map = True
    images_at_once = 4

    def plan(self, dataset: Dataset, fold: int, network: str, longer_side: int | None) -> Plan:
        name, is_pretrained = choice = self.networks.choose(network, dataset)
        most = _MOST_ON_CPU if name == _FROZEN else _MOST_END_TO_END
        most = _MOST_ON_GPU if pretrained.has_gpu() else most
        # Sized to all splits, so that folds have one input and share their features.
        sizes = dataset.read_index(["height", "width"])
        size = _input_size(sizes, longer_side, _FEWEST if is_pretrained else 0, most)
        rows = dataset.read_index(splits=dataset.stored_splits("train", fold))
        _, classes, shares = regions_of(rows)
        totals = np.bincount(classes, shares, len(dataset.classes)) / shares.sum()
        by_name = dict(zip(dataset.classes, totals.tolist(), strict=True))
        design = choice.design(dataset, head="pixels", size=size, shares=by_name)
        if name == _FROZEN:
            return _frozen_plan(design, size, len(rows))
        if is_pretrained:
            body = partial(backbones.backbone, name, stride=4, largest=max(size))
            return Plan(name, design, TrainingDefaults(8, 5e-4, 600), body)
        return Plan(name, design, TrainingDefaults(8, 5e-3, 800), segmenter.unet)

    def truth(self, rows: pa.Table, numbers: np.ndarray) -> Arrays:
        """The masks stay compressed, each with the table that gives its values their `numbers`."""
        table = np.full(stored.IGNORED + 1, -1, np.int32)
        table[: len(numbers)] = numbers
        owner, classes, shares = regions_of(rows)
        by_class = np.zeros((len(rows), numbers.max() + 1))
        np.add.at(by_class, (owner, numbers[classes]), shares)
        tables = np.broadcast_to(table, (len(rows), len(table)))
        return {"png": rows["mask"].to_numpy(), "numbers": tables, "shares": by_class}

    def aligned(
        self, predicted: Arrays, rows: pa.Table, design: Design, numbers: np.ndarray, classes: int
    ) -> Arrays:
        masks, small = np.empty(len(rows), object), numbers.astype(np.int16)
        for i, mask in enumerate(predicted["mask"]):
            masks[i] = small[_unpadded(mask)]
        return predicted | {"mask": masks}

    def guesses(self, truth: Arrays, rows: np.ndarray, like: Arrays) -> list[Arrays]:
        """The commonest class everywhere."""
        return [{"mask": np.full((len(rows), 1, 1), truth["shares"][rows].sum(axis=0).argmax())}]

    def served(self, decoded: dict[str, Any], card: Card, sides: Any) -> dict[str, Any]:
        """`mask` [B,H,W] at the images' own size. Smaller ones in a batch are padded with -1."""
        if sides is None:
            return decoded
        size = card.design.size
        assert size
        scale = letterboxing.fit(sides[0], sides[1], size)
        down, across = (_picker(side, scale, n) for side, n in zip(sides, size, strict=True))
        mask = ops.matmul(down, ops.cast(decoded["mask"] + 1, "float32"))
        mask = ops.matmul(mask, ops.transpose(across, (0, 2, 1)))
        return {"mask": ops.cast(mask + 0.5, "int32") - 1}

    def prediction(self, served: Arrays, classes: Sequence[str]) -> dict[str, Any]:
        mask = _unpadded(served["mask"])
        regions = [
            {
                "class": classes[label],
                "pixels": count,
                "share": round(count / mask.size, 6),
                "segmentation": converters.as_runs(mask == label),
            }
            for label, count in enumerate(np.bincount(mask.ravel()).tolist())
            if count
        ]
        return {"regions": regions}

    def marks(self, prediction: dict[str, Any], classes: Sequence[str]) -> list[Mark]:
        runs = {classes.index(one["class"]): one["segmentation"] for one in prediction["regions"]}
        return [
            region_mark(converters.from_runs(one["counts"], *one["size"]), label, classes)
            for label, one in runs.items()
            if label
        ]


def _unpadded(mask: np.ndarray) -> np.ndarray:
    return mask[: (mask[:, 0] >= 0).sum(), : (mask[0] >= 0).sum()]


def _input_size(rows: pa.Table, longer_side: int | None, fewest: int, most: int) -> Size:
    """Room for nine images in ten at their own scale, within the fewest and the most pixels."""
    sides = np.quantile([rows["height"], rows["width"]], 0.9, axis=1)
    most = max(fewest, min(most, _MOST_KEPT_PIXELS // len(rows)))
    scale = math.sqrt(np.clip(sides.prod(), fewest, most) / sides.prod())
    scale = longer_side / sides.max() if longer_side else scale
    down, across = (segmenter.STRIDE * max(1, round(s * scale / segmenter.STRIDE)) for s in sides)
    return down, across


def _frozen_plan(design: Design, size: Size, examples: int) -> Plan:
    affordable = _MOST_KEPT_PIXELS // math.prod(size)
    crop = partial(segmenter.cropped, 128 if min(size) > 256 else 96)
    views = Views(_VIEWS, min(affordable, 1000), vary=crop) if examples <= affordable else None
    steps = 3000 if pretrained.has_gpu() else 600
    defaults = TrainingDefaults(8, 5e-3, steps, weight_decay=0.05, views=views)
    return Plan(_FROZEN, design, defaults, segmenter.pretrained_body, segmenter.neck)


def _picker(side: Any, scale: Any, length: int) -> Any:
    """[B,longest side,length] with a 1 at the letterbox's pixel for each of an image's own."""
    # A functional model cannot make a range whose length varies, but a count has that length.
    ones = ops.ones_like(ops.bincount(ops.cast(side[:, 0], "int32") - 1), "float32")
    centres = ops.expand_dims(ops.cumsum(ones, axis=0) - 0.5, 0)
    under = ops.cast(ops.clip(under_pixels(centres, side, scale, length), 0, length - 1), "int32")
    return ops.one_hot(under, length) * ops.expand_dims(ops.cast(centres < side, "float32"), -1)


TASK = Masks()
