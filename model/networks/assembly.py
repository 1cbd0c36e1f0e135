"""Putting a network together: its inputs, a body and the task's head."""

from typing import Any, NamedTuple

import keras

from shardline.config.spec import Train
from shardline.dataset import Dataset
from shardline.errors import InputError
from shardline.model import tasks
from shardline.model.evaluation.class_matching import present_names
from shardline.model.networks import backbones, bodies, inputs
from shardline.model.serving.card import Design
from shardline.runtime import usercode


class Network(NamedTuple):
    name: str
    design: Design
    defaults: bodies.TrainingDefaults
    core: keras.Model
    """Inputs at the design's size to the head's raw outputs."""


def assemble(dataset: Dataset, settings: Train, fold: int) -> Network:
    """A fresh network of the kind that `settings` names."""
    task = tasks.named(dataset.manifest.task)
    name, design, defaults, body = task.plan(dataset, fold, settings.network, settings.input_size)
    given = inputs.of(design)
    prepared = inputs.prepared(given, dataset, fold)
    if usercode.is_reference(name):
        features, is_whole = backbones.users_network(name, design, prepared, task.needs_feature_map)
    else:
        features, is_whole = body(prepared), False
    core = _with_head(keras.Model(given, features, name="body"), design, is_whole)
    return Network(name, design, defaults, core)


def adapt(earlier: keras.Model, name: str, old: Design, dataset: Dataset, fold: int) -> Network:
    """An earlier core with a head for this dataset's classes. Known ones keep their weights."""
    manifest, body = dataset.manifest, earlier.get_layer("body")
    if (old.task, old.columns) != (manifest.task, manifest.columns):
        columns = " with other columns" if old.columns else ""
        raise InputError(
            f"The earlier model is for {old.task} data{columns}, so it cannot be fine-tuned on "
            f"{dataset.path}. Train without --from."
        )
    design = old.model_copy(update={"classes": manifest.present_classes})
    usual = bodies.Plan(name, design, bodies.FINE_TUNING, body)
    _, design, defaults, _ = tasks.named(old.task).fine_tuning_plan(usual, dataset, fold)
    if design.classes == (names := present_names(old.classes, manifest)):
        return Network(name, design, defaults, earlier)
    # Of two classes that are now one, the one that kept its name gives the weights.
    source = {label: i for labels in (names, old.classes) for i, label in enumerate(labels)}
    core, before = _with_head(body, design), {layer.name: layer for layer in earlier.layers}
    for layer in core.layers:
        if layer is not body and layer.weights and layer.name in before:
            weights = before[layer.name].get_weights()
            if layer.name in ("per_class", "vector"):  # The second is the tutorial's name for it.
                pairs = zip(layer.get_weights(), weights, strict=True)
                weights = [_carried_over(*pair, design.classes, source) for pair in pairs]
            layer.set_weights(weights)
    return Network(name, design, defaults, core)


def _carried_over(fresh: Any, learnt: Any, classes: list[str], source: dict[str, int]) -> Any:
    """Fresh weights with the learnt ones of known classes, and of any outputs before those."""
    first = fresh.shape[-1] - len(classes)
    fresh[..., :first] = learnt[..., :first]
    for i, label in enumerate(classes):
        if label in source:
            fresh[..., first + i] = learnt[..., first + source[label]]
    return fresh


def _with_head(body: keras.Model, design: Design, is_whole: bool = False) -> keras.Model:
    given, head = inputs.of(design), tasks.named(design.task).heads[design.head]
    outputs = body(given) if is_whole else head.layers(body(given), design)
    return keras.Model(given, outputs, name="network")
