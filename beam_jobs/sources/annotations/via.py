"""The JSON of VIA, the VGG Image Annotator: an export of version 1 or 2, or a saved project."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardline.beam_jobs.sources.annotations import shapes
from shardline.beam_jobs.sources.annotations.gathering import exports
from shardline.beam_jobs.sources.annotations.gathering.exports import Described, Labels
from shardline.beam_jobs.sources.discovery.names import plain
from shardline.beam_jobs.sources.discovery.splits import split_of_file
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, LabelError
from shardline.beam_jobs.sources.parsing import is_set, label_text, number
from shardline.tasks.objects.box import Box

NEEDS = 'a JSON file of "regions" for each "filename", as VIA 1 and 2 export it'
Json = Mapping[str, Any]
_CLASS_ATTRIBUTES = ("label", "class", "category", "classname", "labels", "type", "object", "name")

list_examples = exports.list_examples


def detect(tree: Tree) -> exports.Export | None:
    def is_via(name: str) -> bool:
        head = tree.sniff(name, 1 << 16)
        signs = (b'"shape_attributes"', b'"file_attributes"', b'"base64_img_data"')
        return b'"_via_settings"' in head or (
            b'"regions"' in head and any(s in head for s in signs)
        )

    if not (origins := exports.among(tree, tree.with_suffix(".json"), is_via)):
        return None
    return exports.read(tree, origins, "VIA JSON", functools.partial(_images, tree))


def _images(tree: Tree, origin: str) -> Iterator[Described]:
    content = json.loads(tree.text(origin))
    is_project = "_via_settings" in content
    files = _values(content["_via_img_metadata"] if is_project else content)
    regions = [region for file in files for region in _values(file.get("regions")) if region]
    said = [region.get("region_attributes") or {} for region in regions]
    said = said or [file.get("file_attributes") or {} for file in files]
    attribute = _class_attribute(said, tree.data.table.columns.get("label"))
    for file in files:
        example = Example(label_text(file["filename"]), origin=origin, split=split_of_file(origin))
        example.columns = file.get("file_attributes")
        yield Described(example, functools.partial(_labels, file, attribute, bool(regions)))


def _values(items: Any) -> list[Any]:
    """Version 1 numbers its regions in an object, and version 2 lists them."""
    return list(items.values() if isinstance(items, dict) else items or ())


def _class_attribute(said: Sequence[Json], chosen: str | None) -> str | None:
    """Users name their own attributes. None if they filled in none."""
    filled = (name for one in said for name in one if _classes(one[name]))
    names = [name for name in dict.fromkeys(filled) if not shapes.says_crowd({name: True})]
    by_plain = {plain(name): name for name in names}
    for wanted in [plain(chosen)] if chosen else _CLASS_ATTRIBUTES:
        if wanted in by_plain:
            return by_plain[wanted]
    if len(names) > 1 or (chosen and names):
        options = " or ".join(f"--columns label={name}" for name in names[:8])
        raise LabelError(f"it is not clear which attribute is the class. Give {options}.")
    return next(iter(names), None)


def _classes(value: object) -> list[str]:
    """A checkbox attribute has each ticked option as true."""
    ticked = [n for n in value if is_set(value[n])] if isinstance(value, dict) else [value]
    return [name for name in map(label_text, ticked) if name]


def _labels(file: Json, attribute: str | None, has_regions: bool) -> Labels | None:
    if has_regions:
        return Labels([_box(region, attribute) for region in _values(file["regions"]) if region])
    tags = _classes((file.get("file_attributes") or {}).get(attribute))
    return Labels([], tags) if tags else None


def _box(region: Json, attribute: str | None) -> Box:
    shape, said = region["shape_attributes"], region.get("region_attributes") or {}
    names = _classes(said.get(attribute)) if attribute else ["object"]
    if len(names) != 1:
        raise LabelError(f'a region has {len(names)} values for "{attribute}". Give it one.')

    def numbers(*keys: str) -> list[float]:
        return [number(shape.get(key), f'"{key}" of a region') for key in keys]

    if shape["name"] == "rect":
        x, y, width, height = numbers("x", "y", "width", "height")
        box = Box.sized(names[0], x, y, width, height)
    elif shape["name"] in ("polygon", "polyline"):
        points = zip(shape["all_points_x"], shape["all_points_y"], strict=True)
        shaped = shapes.area if shape["name"] == "polygon" else shapes.polygon
        box = shaped(names[0], [number(v, "a point") for point in points for v in point])
    elif shape["name"] == "point":
        box = shapes.polygon(names[0], numbers("cx", "cy"))
    else:
        radii = ("r", "r") if shape["name"] == "circle" else ("rx", "ry")
        x, y, across, down = numbers("cx", "cy", *radii)
        box = shapes.ellipse(names[0], x, y, (across, down), number(shape.get("theta", 0), "theta"))
    box.crowd = shapes.says_crowd(said)
    return box
