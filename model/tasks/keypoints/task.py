"""Networks that give objects, and a place and a score for each of their points."""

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
from shardline.imaging.drawing import Mark
from shardline.model.evaluation.outcome import Arrays
from shardline.model.networks import backbones, inputs, pretrained
from shardline.model.networks.choosing import Networks
from shardline.model.networks.plan import Plan, TrainingDefaults
from shardline.model.serving.card import Card, Design
from shardline.model.tasks.keypoints import by_data, frozen_network, lone, several
from shardline.model.tasks.keypoints.outcome import PointOutcome
from shardline.model.tasks.objects import detector, sizing
from shardline.model.tasks.objects.heads import heatmap
from shardline.model.tasks.objects.task import TASK as OBJECTS
from shardline.model.tasks.task import Head, ModelTask
from shardline.tasks.keypoints import point_marks
from shardline.tasks.keypoints.keys import points_of
from shardline.text import class_key

_LONE, _SEVERAL = "lone", "several"
_STRIDE = 4
# In pixels. A network sees at least this far around a point, however small the objects are.
_LEAST_VIEW = 64
_LEAST_PREDICTIONS, _MOST_NAMED_POINTS = 5, 8


class Keypoints(ModelTask):
    networks = Networks(
        from_scratch=["heatmap"], pretrained=[pretrained.FROZEN], releases=detector.RELEASES
    )
    heads: ClassVar = {
        _LONE: Head(lone.head, lone.loss, lone.decode),
        _SEVERAL: Head(several.head, several.loss, several.decode),
    }
    outcome = PointOutcome
    needs_feature_map = True

    def __init__(self, points: Sequence[str] = ()) -> None:
        self._points = points

    def for_design(self, design: Design) -> ModelTask:
        return Keypoints(design.points)

    def plan(self, dataset: Dataset, fold: int, network: str, longer_side: int | None) -> Plan:
        name, is_pretrained = choice = self.networks.choose(network, dataset)
        side = by_data.input_side(dataset)
        side = side if name == pretrained.FROZEN else min(side, inputs.native_side(dataset))
        sizes = sizing.Sizer(dataset, fold, longer_side or side).pretrained()
        most = by_data.most_objects(dataset)
        design = choice.design(
            dataset,
            head=_LONE if most == 1 else _SEVERAL,
            size=sizes.input,
            box=sizes.usual,
            most_objects=1 if most == 1 else max(_LEAST_PREDICTIONS, 2 * most),
            points=dataset.manifest.skeleton.names,
            points_of_classes=by_data.points_of_classes(dataset, fold),
        )
        if name == pretrained.FROZEN:
            return frozen_network.plan(design)
        if is_pretrained:
            body = partial(backbones.backbone, name, stride=_STRIDE, largest=sizes.largest)
            return Plan(name, design, TrainingDefaults(8, 1e-3, 600), body)
        body = partial(heatmap.body, stride=_STRIDE, largest=max(sizes.largest, _LEAST_VIEW))
        return Plan(name, design, TrainingDefaults(8, 5e-3, 1200), body)

    def fine_tuning_plan(self, plan: Plan, dataset: Dataset, fold: int) -> Plan:
        design, most = plan.design, by_data.most_objects(dataset)
        if [*map(class_key, design.points)] != [*map(class_key, dataset.manifest.skeleton.names)]:
            cause = f"has other points, or has them in another order ({', '.join(design.points)})"
        elif design.head == _LONE and most > 1:
            cause = "finds only one object in an image"
        else:
            if design.head == _SEVERAL:
                plan = plan.with_design(most_objects=max(design.most_objects, 2 * most))
            return plan.with_design(points_of_classes=by_data.points_of_classes(dataset, fold))
        raise InputError(
            f"The earlier model {cause}, so it cannot be fine-tuned on {dataset.path}. Train "
            "without --from."
        )

    def truth(self, rows: pa.Table, numbers: np.ndarray) -> Arrays:
        """That of objects, with padded `points` and `visible`. A crowd has none."""
        truth, (own, visibility) = OBJECTS.truth(rows, numbers), points_of(rows)
        counts = pc.list_value_length(rows["classes"]).to_numpy()
        present = np.arange(truth["classes"].shape[1]) < counts[:, None]
        points = np.zeros((*present.shape, *own.shape[1:]), np.float32)
        visible = np.zeros(points.shape[:-1], bool)
        points[present], visible[present] = own, visibility > 0
        return truth | {"points": points, "visible": visible & ~truth["crowd"][..., None]}

    def aligned(
        self, predicted: Arrays, rows: pa.Table, design: Design, numbers: np.ndarray, classes: int
    ) -> Arrays:
        """Points are matched by name. One that the model lacks lies nowhere."""
        points, wanted = predicted["points"], rows["point_names"][0].as_py()
        if "size" in predicted:
            points = points / predicted["size"][:, None, None]
        else:
            height, width = (rows[side].to_numpy()[:, None, None] for side in ("height", "width"))
            points = np.stack(_in_image(points, height, width, design), axis=-1).clip(0, 1)
        known = {class_key(name): k for k, name in enumerate(design.points)}
        order = np.array([known.get(class_key(name), -1) for name in wanted])
        if (order < 0).all():
            raise InputError(
                f"The model knows the points {', '.join(design.points[:5])}, and the dataset has "
                f"{', '.join(wanted[:5])}. Give them the same names."
            )
        return OBJECTS.aligned(predicted, rows, design, numbers, classes) | {
            "points": np.where(order[:, None] < 0, np.nan, points[:, :, order]),
            "point_scores": predicted["point_scores"][:, :, order],
        }

    def guesses(self, truth: Arrays, rows: np.ndarray, like: Arrays) -> list[Arrays]:
        """Another image's objects, which suit many; each point's median place, for a lone one."""
        other, most = np.arange(len(rows)), like["classes"].shape[1]
        other[rows] = np.roll(other[rows], rows.sum() // 2)
        ways = [{name: truth[name][other, :most] for name in ("boxes", "classes", "points")}]
        if (known := truth["visible"].any(axis=2) & rows[:, None]).any():
            hidden = np.repeat(~truth["visible"][known][..., None], 2, axis=2)
            points = np.ma.array(truth["points"][known], mask=hidden)
            usual = {
                "boxes": np.median(truth["boxes"][known], axis=0),
                "classes": np.bincount(truth["classes"][known]).argmax(),
                "points": np.ma.median(points, axis=0).filled(0),
            }
            ways.append(
                {n: np.broadcast_to(v, (len(rows), 1, *np.shape(v))) for n, v in usual.items()}
            )
        return [
            way | {"scores": 1.0 * (way["classes"] >= 0), "point_scores": way["points"][..., 0] * 0}
            for way in ways
        ]

    def served(self, decoded: dict[str, Any], card: Card, sides: Any) -> dict[str, Any]:
        """Those of objects, with `points` [B,N,K,2] and `point_scores` [B,N,K].

        A point that the object's class does not have scores 0.
        """
        points = decoded["points"]
        if sides:
            height, width = (ops.expand_dims(side, -1) for side in sides)
            y, x = (ops.clip(v, 0, 1) for v in _in_image(points, height, width, card.design))
            points = ops.stack([y * height, x * width], axis=-1)
        is_own = ops.take(card.design.points_by_class(), decoded["classes"], axis=0)
        own = {
            "points": points,
            "point_scores": ops.maximum(decoded["point_scores"], 1e-4) * is_own,
        }
        return OBJECTS.served(decoded, card, sides) | own

    def prediction(self, served: Arrays, classes: Sequence[str]) -> dict[str, Any]:
        objects = OBJECTS.prediction(served, classes)["objects"]
        for one, n in zip(objects, np.flatnonzero(served["classes"] >= 0), strict=True):
            own = zip(
                self._points,
                served["points"][n].tolist(),
                served["point_scores"][n].tolist(),
                strict=True,
            )
            one["points"] = [
                {"name": name, "x": round(x, 2), "y": round(y, 2), "score": round(score, 4)}
                for name, (y, x), score in own
                if score
            ]
        return {"objects": objects}

    def marks(self, prediction: dict[str, Any], classes: Sequence[str]) -> list[Mark]:
        objects, sides = prediction["objects"], (prediction["height"], prediction["width"])
        marks = OBJECTS.marks(prediction, classes) if len(objects) * len(classes) > 1 else []
        is_named = sum(len(one["points"]) for one in objects) <= _MOST_NAMED_POINTS
        for points in (one["points"] for one in objects):
            places = [np.divide((point["y"], point["x"]), sides) for point in points]
            texts = {k: point["name"] if is_named else "" for k, point in enumerate(points)}
            marks += point_marks(places, texts, None)
        return marks


def _in_image(points: Any, height: Any, width: Any, design: Design) -> list[Any]:
    assert design.size
    corners = [points[..., 0], points[..., 1]] * 2
    return letterboxing.out_of_letterbox(corners, height, width, design.size)[:2]


TASK = Keypoints()
