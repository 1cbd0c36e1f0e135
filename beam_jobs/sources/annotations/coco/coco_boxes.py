"""The box of a COCO annotation, and files that write their boxes in some other way."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from shardline.beam_jobs.sources.annotations import run_lengths, shapes
from shardline.beam_jobs.sources.interface import LabelError
from shardline.beam_jobs.sources.parsing import declared_size, label_text, number
from shardline.tasks.objects.box import Box, Patch

Order = Literal["x, y, width, height", "two corners", "centre, width, height"]
_SIZED, _CORNERS, _CENTRED = _ORDERS = get_args(Order)
# Detectron2's `bbox_mode`, by number and by name.
_MODES: dict[str, Order] = {
    **dict.fromkeys(("0", "2", "XYXY_ABS", "XYXY_REL"), _CORNERS),
    **dict.fromkeys(("1", "3", "XYWH_ABS", "XYWH_REL"), _SIZED),
}
_SAMPLE = 100
_FEWEST_TO_JUDGE = 4
_SLACK = 0.02


@dataclass(frozen=True)
class Style:
    order: Order = _SIZED
    relative: bool = False

    def __str__(self) -> str:
        return f"{self.order}, in {'shares of the image' if self.relative else 'pixels'}"


class _Sampled(NamedTuple):
    values: list[float]
    size: tuple[float, float]
    """The image's width and height, or zeros."""
    outline: Box | None
    area: float
    mode: Order | None


def box_of(annotation: Mapping[str, Any], label: str, style: Style, what: str) -> Box:
    bbox, outline = annotation.get("bbox"), annotation.get("segmentation")
    given = bbox if isinstance(bbox, list) and (any(bbox) or not outline) else ()
    values = [number(value, f"the bbox of {what}") for value in given]
    if len(values) == 4:
        box = _in_order(label, values, _mode(annotation) or style.order)
    elif len(values) == 5 and _mode_name(annotation) in ("4", "XYWHA_ABS"):
        box = shapes.turned(shapes.centred(label, *values[:4]), -math.radians(values[4]))
    elif not values and not style.relative and (around := _outline(label, outline, what)):
        box = around
    else:
        raise LabelError(f"{what} has no bbox of four numbers. Fix the label or remove the object.")
    box.crowd = annotation.get("iscrowd") in (1, "1") or annotation.get("ignore") in (1, "1")
    if isinstance(attributes := annotation.get("attributes"), dict):
        box.crowd |= shapes.says_crowd(attributes)
        # CVAT writes a turned rectangle as it was before the turn, and other shapes as they are.
        if attributes.get("rotation") and not outline:
            angle = number(attributes["rotation"], f"the rotation of {what}")
            return shapes.turned(box, math.radians(angle))
    return box


def outline_of(annotation: Mapping[str, Any], what: str) -> list[list[float] | Patch]:
    segmentation = annotation.get("segmentation")
    if isinstance(segmentation, dict) and segmentation:
        return [Patch(functools.partial(run_lengths.coco_pixels, segmentation))]
    rings = _rings(segmentation, what)
    if any(len(ring) % 2 for ring in rings):
        raise LabelError(f"a point of {what} lacks its y. Fix the label or remove the object.")
    return [ring for ring in rings if len(ring) >= 6]


def style_of(content: Mapping[str, Any]) -> Style:
    """COCO's own, unless the file's modes, outlines, areas or image sizes show another."""
    if not (boxes := list(_sample(content))):
        return Style()
    relative = 0 < max(value for box in boxes for value in box.values) <= 1 + _SLACK
    if len(modes := {box.mode for box in boxes}) == 1 and (mode := modes.pop()):
        return Style(mode, relative)

    def most(agrees: Callable[[_Sampled, Order], bool]) -> list[Order]:
        return [o for o in _ORDERS if 2 * sum(agrees(box, o) for box in boxes) > len(boxes)]

    if orders := most(_matches_outline):
        return Style(orders[0], relative)
    if most(_matches_area) == [_CORNERS]:
        return Style(_CORNERS, relative)
    outside = {o: sum(_leaves_image(box, o, relative) for box in boxes) for o in _ORDERS}
    fitting = [order for order in _ORDERS if not outside[order]]
    if not fitting or outside[_SIZED] < max(_FEWEST_TO_JUDGE, len(boxes) / 4):
        return Style(_SIZED, relative)
    if len(fitting) > 1:
        raise LabelError(
            f"many boxes leave their images if they are {_SIZED}, as COCO has them. They may be "
            f"{_CORNERS}, or {_CENTRED}. Write them as COCO does."
        )
    return Style(fitting[0], relative)


def _sample(content: Mapping[str, Any]) -> Iterator[_Sampled]:
    annotations = content.get("annotations") or []
    images = {str(image["id"]): image for image in content["images"]} if annotations else {}
    for one in annotations[:: max(1, len(annotations) // _SAMPLE)]:
        if isinstance(bbox := one.get("bbox"), list) and len(bbox) == 4 and any(bbox):
            image, outline = images.get(str(one["image_id"]), {}), one.get("segmentation")
            with contextlib.suppress(LabelError):  # Its image is rejected when it is read.
                yield _Sampled(
                    [number(value, "") for value in bbox],
                    declared_size(image.get("width"), image.get("height")),
                    _outline("", outline, "") if isinstance(outline, list) else None,
                    number(one.get("area") or 0, ""),
                    _mode(one),
                )


def _mode_name(annotation: Mapping[str, Any]) -> str:
    return label_text(annotation.get("bbox_mode")).rpartition(".")[2].upper()


def _mode(annotation: Mapping[str, Any]) -> Order | None:
    return _MODES.get(_mode_name(annotation)) if "bbox_mode" in annotation else None


def _in_order(label: str, values: Sequence[float], order: Order) -> Box:
    a, b, c, d = values
    if order == _SIZED:
        return Box.sized(label, a, b, c, d)
    if order == _CORNERS:
        return Box(label=label, ymin=b, xmin=a, ymax=d, xmax=c)
    return shapes.centred(label, a, b, c, d)


def _outline(label: str, segmentation: Any, what: str) -> Box | None:
    if isinstance(segmentation, dict) and segmentation:
        return run_lengths.coco_box(label, segmentation)
    points = [value for ring in _rings(segmentation, what) for value in ring]
    return shapes.polygon(label, points) if len(points) >= 6 else None


def _rings(segmentation: Any, what: str) -> list[list[float]]:
    if not (isinstance(segmentation, list) and segmentation):
        return []
    rings = segmentation if isinstance(segmentation[0], list) else [segmentation]
    return [[number(value, f"a point of {what}") for value in ring] for ring in rings]


def _matches_outline(box: _Sampled, order: Order) -> bool:
    if not box.outline:
        return False
    slack = max(box.outline.xmax - box.outline.xmin, box.outline.ymax - box.outline.ymin) / 10
    return math.dist(_in_order("", box.values, order).corners, box.outline.corners) <= slack


def _matches_area(box: _Sampled, order: Order) -> bool:
    ymin, xmin, ymax, xmax = _in_order("", box.values, order).corners
    return math.isclose((xmax - xmin) * (ymax - ymin), box.area, rel_tol=_SLACK)


def _leaves_image(box: _Sampled, order: Order, relative: bool) -> bool:
    width, height = (1, 1) if relative else box.size
    if not (width and height):
        return False
    ymin, xmin, ymax, xmax = _in_order("", box.values, order).corners
    spans = (xmin / width, xmax / width), (ymin / height, ymax / height)
    return not all(-_SLACK <= start <= stop <= 1 + _SLACK for start, stop in spans)
