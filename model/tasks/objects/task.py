"""Networks that give boxes, with a class and a score for each."""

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
from shardline.model.evaluation.outcome import Arrays
from shardline.model.networks import backbones, bodies
from shardline.model.networks.plan import Plan, TrainingDefaults
from shardline.model.serving.card import Card, Design
from shardline.model.tasks.objects import centres, heatmap, sizing, tutorial
from shardline.model.tasks.objects.outcome import ObjectOutcome
from shardline.model.tasks.task import Head, ModelTask
from shardline.tasks.objects import CORNERS, boxes_of

_NO_OBJECT = -2  # Not the truth's padding of -1, which it would match.
_HEATMAP, _ON_BACKBONE = TrainingDefaults(16, 5e-3, 1500), TrainingDefaults(16, 1e-3, 300)
_TUTORIAL = TrainingDefaults(32, 0.01, 7500, plain_sgd=True, augment=False)


class Objects(ModelTask):
    heads: ClassVar = {
        "heatmap": Head(heatmap.head, heatmap.loss, heatmap.decode),
        "tutorial": Head(tutorial.head, tutorial.loss, tutorial.decode),
    }
    outcome = ObjectOutcome
    needs_feature_map = True

    def plan(self, dataset: Dataset, fold: int, network: str, longer_side: int | None) -> Plan:
        name, splits = bodies.choose(network, list(self.heads), dataset), dataset.manifest.splits
        is_single = all(s.most_objects <= 1 and s.objects == s.examples for s in splits.values())
        if name == "tutorial" and not is_single:
            raise InputError("The tutorial network needs one object in each image. Use heatmap.")
        sizes, most = sizing.measure(dataset, fold, longer_side), sizing.most_objects(dataset, fold)
        stride = heatmap.stride_for(sizes.smallest, most > 1)
        head = "tutorial" if name == "tutorial" else "heatmap"
        fields = {"size": sizes.input, "box": sizes.usual, "most_objects": max(10, 2 * most)}
        design = bodies.design_for(
            dataset, name, head=head, headline=dataset.manifest.headlines[0], **fields
        )
        if name == "tutorial":
            return Plan(name, design, _TUTORIAL, tutorial.body)
        if backbones.is_backbone(name):
            body = partial(backbones.backbone, name, stride=max(stride, 4), largest=sizes.largest)
            return Plan(name, design, _ON_BACKBONE, body)
        body = partial(heatmap.body, stride=stride, largest=sizes.largest)
        return Plan(name, design, _HEATMAP, body)

    def fine_tuning_plan(self, plan: Plan, dataset: Dataset, fold: int) -> Plan:
        most = max(plan.design.most_objects, 2 * sizing.most_objects(dataset, fold))
        design = plan.design.model_copy(
            update={"most_objects": most, "headline": dataset.manifest.headlines[0]}
        )
        defaults = _TUTORIAL if design.head == "tutorial" else plan.defaults
        return plan._replace(design=design, defaults=defaults)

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


def _in_image(boxes: Any, height: Any, width: Any, design: Design) -> list[Any]:
    assert design.size
    corners = [boxes[..., i] for i in range(4)]
    return letterboxing.out_of_letterbox(corners, height, width, design.size)


TASK = Objects()
