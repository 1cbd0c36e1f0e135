"""Networks that give boxes, with a class and a score for each."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from keras import ops

from shardline.dataset import Dataset
from shardline.errors import InputError
from shardline.imaging import letterboxing
from shardline.imaging.drawing import Mark, colour_of
from shardline.model.evaluation.outcome import Arrays, Outcome
from shardline.model.label_audit.suspect import Suspect
from shardline.model.networks import backbones, inputs, pretrained
from shardline.model.networks.choosing import Choice, Networks
from shardline.model.networks.frozen import Views
from shardline.model.networks.plan import Plan, TrainingDefaults
from shardline.model.serving.card import Card, Design
from shardline.model.tasks.objects import centres, detector, sizing, suspects, views
from shardline.model.tasks.objects.heads import edges, heatmap, tutorial
from shardline.model.tasks.objects.outcome import ObjectOutcome
from shardline.model.tasks.task import Head, ModelTask
from shardline.runtime import usercode
from shardline.tasks.objects import CORNERS, boxes_of

_NO_OBJECT = -2  # Not the truth's padding of -1, which it would match.
_HEATMAP, _ON_BACKBONE = TrainingDefaults(16, 5e-3, 1500), TrainingDefaults(16, 1e-3, 300)
_TUTORIAL = TrainingDefaults(32, 0.01, 7500, plain_sgd=True, augment=False)
# A pretrained detector ranks well far down its list, and `ap` rewards that.
_LEAST_PREDICTIONS = {"heatmap": 10, "tutorial": 10, "edges": 100}
_TILES_IN_ALL, _LEAST_TILES_EACH = 8000, 16


class Objects(ModelTask):
    networks = Networks(
        from_scratch=["heatmap", "tutorial"],
        pretrained=[pretrained.FROZEN],
        releases=detector.RELEASES,
    )
    heads: ClassVar = {
        "heatmap": Head(heatmap.head, heatmap.loss, heatmap.decode),
        "tutorial": Head(tutorial.head, tutorial.loss, tutorial.decode),
        "edges": Head(edges.head, edges.loss, edges.decode),
    }
    outcome = ObjectOutcome
    needs_feature_map = True

    def plan(self, dataset: Dataset, fold: int, network: str, longer_side: int | None) -> Plan:
        sizer = sizing.Sizer(dataset, fold, longer_side)
        may_pretrain = not sizer.is_too_fine_for_pretrained()
        choice = self.networks.choose(network, dataset, may_pretrain=may_pretrain)
        name = choice.name
        if name == pretrained.FROZEN:
            return detector.plan(_design(dataset, fold, choice, "edges", sizer.pretrained()))
        if name == "tutorial":
            splits = dataset.manifest.splits.values()
            if any(split.most_objects > 1 or split.objects != split.examples for split in splits):
                raise InputError(
                    "The tutorial network needs one object in each image. Use heatmap."
                )
            design = _design(dataset, fold, choice, name, sizer.from_scratch(may_tile=False))
            return Plan(name, design, _TUTORIAL, tutorial.body)
        # The user's function is promised a shape, which a network for tiles does not have.
        sizes = sizer.from_scratch(may_tile=not usercode.is_reference(name))
        stride = heatmap.stride_for(sizes.smallest, sizing.most_objects(dataset, fold) > 1)
        defaults, body = _HEATMAP, partial(heatmap.body, stride=stride, largest=sizes.largest)
        if choice.is_pretrained:
            defaults = _ON_BACKBONE
            body = partial(backbones.backbone, name, stride=max(stride, 4), largest=sizes.largest)
        design = _design(dataset, fold, choice, "heatmap", sizes)
        return _on_tiles(Plan(name, design, defaults, body), dataset, fold)

    def fine_tuning_plan(self, plan: Plan, dataset: Dataset, fold: int) -> Plan:
        fields = _by_data(dataset, fold, plan.design.head)
        fields["most_objects"] = max(fields["most_objects"], plan.design.most_objects)
        if plan.design.head == "tutorial":
            plan = plan._replace(defaults=_TUTORIAL)
        return _on_tiles(plan.with_design(**fields), dataset, fold)

    def truth(self, rows: pa.Table, numbers: np.ndarray) -> Arrays:
        """Padded `boxes` from 0 to 1, `classes` and `crowd`, and the source's `size`."""
        counts = pc.list_value_length(rows["classes"]).to_numpy()
        present = np.arange(max(1, counts.max())) < counts[:, None]
        boxes = np.zeros((*present.shape, 4), np.float32)
        classes, crowd = np.full(present.shape, -1, np.int32), present.copy()
        boxes[present] = boxes_of(rows)
        classes[present] = numbers[pc.list_flatten(rows["classes"]).to_numpy()]
        crowd[present] = pc.list_flatten(rows["crowd"]).to_numpy()
        size = np.stack([rows["source_height"], rows["source_width"]], axis=1, dtype=np.float32)
        return {"boxes": boxes, "classes": classes, "crowd": crowd, "size": size}

    def aligned(
        self, predicted: Arrays, rows: pa.Table, design: Design, numbers: np.ndarray, classes: int
    ) -> Arrays:
        if "size" in predicted:
            boxes = predicted["boxes"] / np.tile(predicted["size"], 2)[:, None]
        else:
            height, width = (rows[side].to_numpy()[:, None] for side in ("height", "width"))
            corners = _in_image(predicted["boxes"], height, width, design)
            boxes = np.stack(corners, axis=-1).clip(0, 1).astype(np.float32)
        labels = np.append(numbers, np.int32(-1))[predicted["classes"]]
        return predicted | {"boxes": boxes, "classes": labels}

    def guesses(self, truth: Arrays, rows: np.ndarray, like: Arrays) -> list[Arrays]:
        """Another image's labels, which suit many objects; the median box, for a centred one."""
        boxes, labels, real = truth["boxes"], truth["classes"], centres.is_real(truth)
        other, most = np.arange(len(rows)), like["classes"].shape[1]
        other[rows] = np.roll(other[rows], rows.sum() // 2)
        ways = [(boxes[other, :most], np.where(real, labels, _NO_OBJECT)[other, :most])]
        if (known := real & rows[:, None]).any():
            box, label = np.median(boxes[known], axis=0), np.bincount(labels[known]).argmax()
            ways.append((np.tile(box, (len(rows), 1, 1)), np.full((len(rows), 1), label, np.int32)))
        return [{"boxes": b, "classes": c, "scores": (c >= 0).astype(np.float32)} for b, c in ways]

    def suspects(self, outcome: Outcome) -> list[Suspect]:
        return suspects.of_outcome(outcome)

    def served(self, decoded: dict[str, Any], card: Card, sides: Any) -> dict[str, Any]:
        """`boxes` [B,K,4], `scores` and `classes` [B,K], with class -1 below `min_confidence`."""
        boxes = ops.clip(decoded["boxes"], 0, 1)
        if sides:
            corners = zip(_in_image(boxes, sides[0], sides[1], card.design), sides * 2, strict=True)
            boxes = ops.stack([ops.clip(corner, 0, 1) * side for corner, side in corners], axis=-1)
        confident = ops.greater_equal(decoded["scores"], card.min_confidence)
        return decoded | {"boxes": boxes, "classes": ops.where(confident, decoded["classes"], -1)}

    def prediction(self, served: Arrays, classes: Sequence[str]) -> dict[str, Any]:
        objects = []
        for k in np.flatnonzero(served["classes"] >= 0):
            ymin, xmin, ymax, xmax = served["boxes"][k].tolist()
            place = {"x": (xmin + xmax) / 2, "y": (ymin + ymax) / 2}
            place |= {"xmin": xmin, "ymin": ymin, "xmax": xmax, "ymax": ymax}
            name, score = classes[served["classes"][k]], round(float(served["scores"][k]), 4)
            rounded = {key: round(value, 2) for key, value in place.items()}
            objects.append({"class": name, "score": score, **rounded})
        return {"objects": objects}

    def marks(self, prediction: dict[str, Any], classes: Sequence[str]) -> list[Mark]:
        sides, marks = [prediction["height"], prediction["width"]] * 2, []
        for one in prediction["objects"]:
            box = [one[corner] / side for corner, side in zip(CORNERS, sides, strict=True)]
            colour = colour_of(classes.index(one["class"]))
            marks.append(Mark(box, f"{one['class']} {one['score']:.2f}", colour))
        return marks


def _design(dataset: Dataset, fold: int, choice: Choice, head: str, sizes: sizing.Sizes) -> Design:
    fields = {"head": head, "size": sizes.input, "box": sizes.usual, "tile": sizes.tile}
    return choice.design(dataset, **fields, **_by_data(dataset, fold, head))


def _by_data(dataset: Dataset, fold: int, head: str) -> dict[str, Any]:
    """The fields of a design that change when its model is trained further on other data."""
    return {
        "most_objects": max(_LEAST_PREDICTIONS[head], 2 * sizing.most_objects(dataset, fold)),
        "headline": dataset.manifest.headlines[0],
        "class_weights": sizing.class_weights(dataset, fold) if head == "edges" else [],
    }


def _on_tiles(plan: Plan, dataset: Dataset, fold: int) -> Plan:
    """The plan with tiles for its views, if its design has them.

    Prediction needs no tiles: the network is convolutional, so one pass over the whole image gives
    the heat maps of all its tiles, already joined.
    """
    size, side = plan.design.size, plan.design.tile
    if not (size and side):
        return plan
    images = sum(split.examples for split in inputs.training_splits(dataset, fold))
    count = max(_LEAST_TILES_EACH, min(_TILES_IN_ALL // images, 2 * math.prod(size) // side**2))
    tiles = Views(count, make=partial(views.tile, side=side))
    defaults = plan.defaults._replace(views=tiles, least_epochs=3)
    return plan._replace(defaults=defaults, variant=f"on tiles of {side} pixels")


def _in_image(boxes: Any, height: Any, width: Any, design: Design) -> list[Any]:
    assert design.size
    corners = [boxes[..., i] for i in range(4)]
    return letterboxing.out_of_letterbox(corners, height, width, design.size)


TASK = Objects()
