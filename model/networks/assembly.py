"""Choosing a network for a dataset: a body, a head, and how the two learn best."""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import keras

from shardline import records, usercode
from shardline.dataset import Dataset
from shardline.errors import InputError, suggest
from shardline.model.card import Design
from shardline.model.networks import borrowed, classifier, heatmap, layers, sizing, tutorial
from shardline.spec import Train

HEADS: dict[str, ModuleType] = {"heatmap": heatmap, "tutorial": tutorial, "classes": classifier}
_OWN = {"objects": ("heatmap", "tutorial"), "classification": ("convnet",), "table": ("mlp",)}
_CONVNET_SIDE, _BACKBONE_SIDE = 96, 224


@dataclass(frozen=True)
class Recipe:
    """Defaults for training. The rate is for this batch size."""

    batch_size: int
    learning_rate: float
    steps: int
    """About how many steps a small dataset needs."""
    plain_sgd: bool = False


@dataclass(frozen=True)
class Network:
    name: str
    design: Design
    core: keras.Model
    """Inputs at the design's size to the head's raw outputs."""
    recipe: Recipe


_FINE_TUNING = Recipe(16, 5e-4, 600)
_RECIPES = {
    "heatmap": Recipe(16, 5e-3, 1500),
    "tutorial": Recipe(32, 0.01, 7500, plain_sgd=True),
    "convnet": Recipe(32, 2e-3, 800),
    "mlp": Recipe(64, 5e-3, 600),
}


def assemble(dataset: Dataset, settings: Train, fold: int) -> Network:
    """A fresh network of the kind that `settings` names."""
    manifest, task = dataset.manifest, dataset.manifest.task
    name = _OWN[task][0] if settings.network == "auto" else settings.network
    is_users = usercode.is_reference(name)
    is_backbone = not is_users and name not in _RECIPES
    if (
        name not in _OWN[task]
        and not is_users
        and (not is_backbone or task == "table" or name.isalpha())
    ):
        raise InputError(
            f'"{name}" is not a network for {task} data. {suggest(name, _OWN[task])} A backbone\'s '
            "name or file.py:function can be given too."
        )
    channels = manifest.images and (3 if is_backbone else manifest.images.channels)
    common: dict[str, Any] = {"task": task, "classes": manifest.classes, "channels": channels}
    stride, largest = None, 0.0
    if task == "objects":
        objects = sizing.measure_objects(dataset, fold, settings.input_size)
        most = max(
            info.most_objects
            for info in (manifest.splits[s] for s in dataset.stored_splits("train", fold))
        )
        stride, largest = heatmap.stride_for(objects.smallest, most > 1), objects.largest
        head: Any = "tutorial" if name == "tutorial" else "heatmap"
        design = Design(
            **common,
            head=head,
            size=objects.size,
            box=objects.usual,
            most_objects=_predictions(most),
        )
        if name == "tutorial" and any(
            i.most_objects > 1 or i.objects != i.examples for i in manifest.splits.values()
        ):
            raise InputError(
                "The tutorial network needs exactly one object in each image. Use heatmap."
            )
    elif task == "classification":
        side = min(
            sizing.native_side(dataset), _CONVNET_SIDE if name == "convnet" else _BACKBONE_SIDE
        )
        # A backbone shrinks its input 32 times.
        side = max(side, 64) if is_backbone else side
        design = Design(
            **common, head="classes", size=sizing.input_size(dataset, settings.input_size or side)
        )
    else:
        design = Design(**common, head="classes", columns=dict(manifest.columns))

    is_whole = False
    if task == "table":
        columns = [records.FEATURE + column for column in manifest.columns]
        inputs, prepared = classifier.prepared_columns(
            design, dataset.read_index(columns, dataset.stored_splits("train", fold))
        )
    else:
        inputs, prepared = layers.image_input(design)
    if is_users:
        features, is_whole = borrowed.users_network(name, design, prepared)
    elif is_backbone:
        features = borrowed.backbone(name, prepared, stride and max(stride, 4), largest)
    elif name == "heatmap":
        features = heatmap.body(prepared, stride or 1, largest)
    elif name == "mlp":
        features = classifier.mlp(
            prepared, sum(manifest.splits[s].examples for s in dataset.stored_splits("train", fold))
        )
    else:
        features = {"tutorial": tutorial.body, "convnet": classifier.convnet}[name](prepared)
    core = _with_head(keras.Model(inputs, features, name="body"), design, is_whole)
    return Network(
        name,
        design,
        core,
        _FINE_TUNING if is_backbone else _RECIPES.get(name, _RECIPES[_OWN[task][0]]),
    )


def adapt(earlier: keras.Model, name: str, old: Design, dataset: Dataset, fold: int) -> Network:
    """An earlier core, with its head refitted to this dataset's classes. Known classes keep
    their weights."""
    manifest = dataset.manifest
    if (old.task, old.columns) != (manifest.task, manifest.columns):
        raise InputError(
            f"The earlier model is for {old.task} data{' with other columns' * bool(old.columns)}, "
            f"so it cannot be fine-tuned on {dataset.path}. Train without --from."
        )
    most = max(
        manifest.splits[split].most_objects for split in dataset.stored_splits("train", fold)
    )
    design = old.model_copy(
        update={
            "classes": manifest.classes,
            "most_objects": max(old.most_objects, _predictions(most)),
        }
    )
    recipe = _RECIPES["tutorial"] if old.head == "tutorial" else _FINE_TUNING
    if design.classes == old.classes:
        return Network(name, design, earlier, recipe)
    core = _with_head(earlier.get_layer("body"), design, is_whole=False)
    before = {layer.name: layer for layer in earlier.layers}
    for layer in core.layers:
        if layer.name == "geometry":
            layer.set_weights(before["geometry"].get_weights())
        elif layer.name == "per_class" and "per_class" in before:
            weights = layer.get_weights()
            for fresh, learnt in zip(weights, before["per_class"].get_weights(), strict=True):
                for label in set(design.classes) & set(old.classes):
                    fresh[..., design.classes.index(label)] = learnt[..., old.classes.index(label)]
            layer.set_weights(weights)
    return Network(name, design, core, recipe)


def _predictions(most_objects: int) -> int:
    return max(10, math.ceil(2 * most_objects))


def _with_head(body: keras.Model, design: Design, is_whole: bool) -> keras.Model:
    inputs = classifier.column_inputs(design) if design.columns else layers.image_input(design)[0]
    outputs = body(inputs) if is_whole else HEADS[design.head].head(body(inputs), design)
    return keras.Model(inputs, outputs, name="network")
