"""Putting a network together: its inputs, a body and the task's head."""

from typing import Any, NamedTuple

import keras

from shardline.dataset import Dataset
from shardline.errors import InputError
from shardline.model import tasks
from shardline.model.evaluation.class_matching import present_names
from shardline.model.networks import backbones, frozen, inputs
from shardline.model.networks.plan import FINE_TUNING, Plan
from shardline.model.serving.card import Design
from shardline.runtime import usercode


class Network(NamedTuple):
    plan: Plan
    core: keras.Model
    """Inputs at the design's size to the head's raw outputs."""

    @property
    def design(self) -> Design:
        return self.plan.design


def assemble(plan: Plan, dataset: Dataset, fold: int, rival: Network | None = None) -> Network:
    """A fresh network. It shares the body of `rival`, if that is the same frozen one."""
    plan, is_whole = plan.with_design(is_frozen=bool(plan.neck)), False
    if rival and plan.neck and plan.body is rival.plan.body:
        body = rival.core.get_layer("body")
    else:
        given = inputs.of(plan.design)
        prepared = inputs.prepared(given, dataset, fold)
        if usercode.is_reference(plan.name):
            needs_map = tasks.named(plan.design.task).needs_feature_map
            features, is_whole = backbones.users_network(
                plan.name, plan.design, prepared, needs_map
            )
        else:
            features = plan.body(prepared)
        body = keras.Model(given, features, name="body")
    neck = None
    if plan.neck:
        features = frozen.inputs_for(body, plan.defaults.views)
        neck = keras.Model(features, plan.neck(features), name="neck")
    return Network(plan, _with_head(body, neck, plan.design, is_whole))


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
    task, defaults, neck = tasks.named(old.task), FINE_TUNING, None
    if old.is_frozen:
        neck = earlier.get_layer("head").get_layer("neck")
        defaults = task.plan(dataset, fold, name, max(body.input.shape[1:3])).defaults
    plan = task.fine_tuning_plan(Plan(name, design, defaults, body, neck), dataset, fold)
    design = plan.design
    if design.classes == (names := present_names(old.classes, manifest)):
        return Network(plan, earlier)
    # Of two classes that are now one, the one that kept its name gives the weights.
    source = {label: i for labels in (names, old.classes) for i, label in enumerate(labels)}
    core = _with_head(body, neck, design)
    before = {layer.name: layer for layer in frozen.learning_part(earlier).layers}
    for layer in frozen.learning_part(core).layers:
        if layer not in (body, neck) and layer.weights and layer.name in before:
            weights = before[layer.name].get_weights()
            if layer.name in ("per_class", "vector"):  # The second is the tutorial's name for it.
                pairs = zip(layer.get_weights(), weights, strict=True)
                weights = [_carried_over(*pair, design.classes, source) for pair in pairs]
            layer.set_weights(weights)
    return Network(plan, core)


def _carried_over(fresh: Any, learnt: Any, classes: list[str], source: dict[str, int]) -> Any:
    """Fresh weights with the learnt ones of known classes, and of any outputs before those."""
    first = fresh.shape[-1] - len(classes)
    fresh[..., :first] = learnt[..., :first]
    for i, label in enumerate(classes):
        if label in source:
            fresh[..., first + i] = learnt[..., first + source[label]]
    return fresh


def _with_head(
    body: keras.Model, neck: keras.Model | None, design: Design, is_whole: bool = False
) -> keras.Model:
    """With a neck, the body is frozen, and all that follows it is one model named `head`."""
    given, head = inputs.of(design), tasks.named(design.task).heads[design.head]
    if neck:
        body.trainable = False
        features = [keras.Input(tensor.shape[1:]) for tensor in neck.inputs]
        rest = keras.Model(features, head.layers(neck(features), design), name="head")
        outputs = rest(keras.tree.flatten(body(given)))
    else:
        outputs = body(given) if is_whole else head.layers(body(given), design)
    return keras.Model(given, outputs, name="network")
