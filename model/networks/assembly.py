"""Choosing a network for a dataset: a body, a head, and how the two learn best."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import keras

from shardline.config.spec import Train
from shardline.dataset import Dataset
from shardline.errors import InputError, suggest
from shardline.fileformats import record_keys
from shardline.model.evaluation.class_matching import present_names
from shardline.model.networks import backbones, classifier, layers
from shardline.model.serving.card import Design
from shardline.model.tasks.objects import heatmap, sizing, tutorial
from shardline.runtime import usercode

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
_LOCATING_ON_BACKBONE = Recipe(16, 1e-3, 300)
_RECIPES = {
    "heatmap": Recipe(16, 5e-3, 1500),
    "tutorial": Recipe(32, 0.01, 7500, plain_sgd=True),
    "convnet": Recipe(32, 2e-3, 800),
    "mlp": Recipe(64, 5e-3, 600),
}


def assemble(dataset: Dataset, settings: Train, fold: int) -> Network:
    """A fresh network of the kind that `settings` names."""
    task = dataset.manifest.task
    name = _OWN[task][0] if settings.network == "auto" else settings.network
    could_be_backbone = task != "table" and not name.isalpha()
    if name not in _OWN[task] and not usercode.is_reference(name) and not could_be_backbone:
        raise InputError(
            f'"{name}" is not a network for {task} data. {suggest(name, _OWN[task])} A backbone\'s '
            "name or file.py:function can be given too."
        )
    if task == "table":
        return _for_rows(dataset, name, fold)
    make = _for_objects if task == "objects" else _for_classes
    return make(dataset, name, fold, settings.input_size)


def _for_objects(dataset: Dataset, name: str, fold: int, longer_side: int | None) -> Network:
    splits = dataset.manifest.splits.values()
    if name == "tutorial" and any(s.most_objects > 1 or s.objects != s.examples for s in splits):
        raise InputError(
            "The tutorial network needs exactly one object in each image. Use heatmap."
        )
    objects, most = sizing.measure_objects(dataset, fold, longer_side), _most_objects(dataset, fold)
    stride = heatmap.stride_for(objects.smallest, most > 1)
    design = _design(
        dataset,
        name,
        head="tutorial" if name == "tutorial" else "heatmap",
        size=objects.size,
        box=objects.usual,
        most_objects=_predictions(most),
    )

    def body(pixels: Any) -> Any:
        if _is_backbone(name):
            return backbones.backbone(name, pixels, max(stride, 4), objects.largest)
        if name == "tutorial":
            return tutorial.body(pixels)
        return heatmap.body(pixels, stride, objects.largest)

    recipe = (
        _LOCATING_ON_BACKBONE if _is_backbone(name) else _RECIPES.get(name, _RECIPES["heatmap"])
    )
    return _network(name, design, layers.image_input(design), body, recipe)


def _for_classes(dataset: Dataset, name: str, fold: int, longer_side: int | None) -> Network:
    side = min(sizing.native_side(dataset), _CONVNET_SIDE if name == "convnet" else _BACKBONE_SIDE)
    body: Callable[[Any], Any] = classifier.convnet
    recipe = _RECIPES["convnet"]
    if _is_backbone(name):
        # A backbone shrinks its input 32 times.
        side, body, recipe = (
            max(side, 64),
            functools.partial(backbones.backbone, name),
            _FINE_TUNING,
        )
    size = sizing.input_size(dataset, longer_side or side)
    design = _design(dataset, name, head="classes", size=size)
    return _network(name, design, layers.image_input(design), body, recipe)


def _for_rows(dataset: Dataset, name: str, fold: int) -> Network:
    design = _design(dataset, name, head="classes", columns=dict(dataset.manifest.columns))
    columns = [record_keys.FEATURE + column for column in design.columns]
    train = dataset.read_index(columns, dataset.stored_splits("train", fold))
    body = functools.partial(classifier.mlp, examples=len(train))
    return _network(name, design, classifier.prepared_columns(design, train), body, _RECIPES["mlp"])


def _is_backbone(name: str) -> bool:
    return name not in _RECIPES and not usercode.is_reference(name)


def _design(dataset: Dataset, name: str, **fields: Any) -> Design:
    manifest, channels = dataset.manifest, None
    if manifest.images:
        channels = 3 if _is_backbone(name) else manifest.images.channels
    return Design(task=manifest.task, classes=manifest.present_classes, channels=channels, **fields)


def _network(
    name: str, design: Design, start: tuple[Any, Any], body: Callable[[Any], Any], recipe: Recipe
) -> Network:
    """`start` is the inputs and what a body takes of them. The user's function replaces `body`."""
    inputs, prepared = start
    if usercode.is_reference(name):
        features, is_whole = backbones.users_network(name, design, prepared)
    else:
        features, is_whole = body(prepared), False
    core = _with_head(keras.Model(inputs, features, name="body"), design, is_whole)
    return Network(name, design, core, recipe)


def adapt(earlier: keras.Model, name: str, old: Design, dataset: Dataset, fold: int) -> Network:
    """An earlier core with a head for this dataset's classes. Known ones keep their weights."""
    manifest = dataset.manifest
    if (old.task, old.columns) != (manifest.task, manifest.columns):
        raise InputError(
            f"The earlier model is for {old.task} data{' with other columns' * bool(old.columns)}, "
            f"so it cannot be fine-tuned on {dataset.path}. Train without --from."
        )
    design = old.model_copy(
        update={
            "classes": manifest.present_classes,
            "most_objects": max(old.most_objects, _predictions(_most_objects(dataset, fold))),
        }
    )
    recipe = _RECIPES["tutorial"] if old.head == "tutorial" else _FINE_TUNING
    names = present_names(old.classes, manifest)
    if design.classes == names:
        return Network(name, design, earlier, recipe)
    # Of two classes that are now one, the one that kept its name gives the weights.
    source = {label: i for i, label in enumerate(names)} | {
        label: i for i, label in enumerate(old.classes)
    }
    core = _with_head(earlier.get_layer("body"), design, is_whole=False)
    before = {layer.name: layer for layer in earlier.layers}
    for layer in core.layers:
        if layer.name == "geometry":
            layer.set_weights(before["geometry"].get_weights())
        elif layer.name in ("per_class", "vector") and layer.name in before:
            weights = layer.get_weights()
            for fresh, learnt in zip(weights, before[layer.name].get_weights(), strict=True):
                # The tutorial's head has y and x before its classes.
                first = fresh.shape[-1] - len(design.classes)
                fresh[..., :first] = learnt[..., :first]
                for i, label in enumerate(design.classes):
                    if label in source:
                        fresh[..., first + i] = learnt[..., first + source[label]]
            layer.set_weights(weights)
    return Network(name, design, core, recipe)


def _most_objects(dataset: Dataset, fold: int) -> int:
    return max(
        dataset.manifest.splits[s].most_objects for s in dataset.stored_splits("train", fold)
    )


def _predictions(most_objects: int) -> int:
    return max(10, 2 * most_objects)


def _with_head(body: keras.Model, design: Design, is_whole: bool) -> keras.Model:
    inputs = classifier.column_inputs(design) if design.columns else layers.image_input(design)[0]
    outputs = body(inputs) if is_whole else HEADS[design.head].head(body(inputs), design)
    return keras.Model(inputs, outputs, name="network")
