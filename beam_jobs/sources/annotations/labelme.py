"""LabelMe: a JSON file for each image, with shapes or with flags that give its class."""

import base64
import contextlib
import functools
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardline.beam_jobs.indexing.references import Spool
from shardline.beam_jobs.sources.annotations import shapes
from shardline.beam_jobs.sources.annotations.gathering import label_files
from shardline.beam_jobs.sources.annotations.gathering.label_files import UnlabelledError
from shardline.beam_jobs.sources.discovery.pairing import Unpaired
from shardline.beam_jobs.sources.discovery.splits import split_of_folder
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import (
    Example,
    Item,
    LabelError,
    Layout,
    Listing,
    Meanings,
    chunks,
)
from shardline.beam_jobs.sources.keypoints import grouping
from shardline.beam_jobs.sources.keypoints.values import point
from shardline.beam_jobs.sources.parsing import (
    declared_size,
    expecting,
    is_set,
    label_text,
    number,
    read_text,
)
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.imaging import images
from shardline.runtime.storage import File
from shardline.tasks.masks import BACKGROUND
from shardline.tasks.objects.box import EVERY_CLASS, Box, Patch

NEEDS = "a .json file for each image"
# A file can hold a copy of its image.
MAX_JSON_BYTES = 256 << 20
_START = re.compile(rb'(?s)"shapes".*"(points|imagePath)"|"imageData"\s*:')
# Drawn over other shapes, to cut holes in their masks.
_BACKGROUND = "_background_"


@dataclass(frozen=True)
class LabelMe(Layout[tuple[label_files.Pairs, list[str]]]):
    """Its content also has the files whose image is only inside them."""

    flags: bool
    """Whether the flags are the labels, because no shapes are drawn."""
    a_point_is: grouping.Meaning | None
    """None if points are not the labels."""

    def meanings(self) -> Meanings:
        return {"a point": self.a_point_is}


class _Rules(NamedTuple):
    flags: bool
    a_point_is: grouping.Meaning | None


def detect(tree: Tree) -> LabelMe | None:
    def is_labelme(name: str) -> object:
        return _START.search(tree.sniff(name, 1 << 16))

    origins = tree.with_suffix(".json")
    if not any(tree.format_is_given or is_labelme(name) for name in label_files.sample(origins)):
        return None
    candidates = [name for name in origins if tree.has_image(name[:-5]) or is_labelme(name)]
    has_copy: dict[File, bool] = {}

    def image_in(file: File) -> str:
        content = _load(file)
        has_copy[file] = bool(content.get("imageData"))
        return label_text(content.get("imagePath"))

    pairs = label_files.pair_by_names(tree, candidates or origins, image_in)
    embedded = [
        name
        for name, image in pairs.items()
        if isinstance(image, Unpaired) and has_copy.get(tree.files[name])
    ]
    rules = _rules_of(tree, list(pairs))
    for name in embedded:
        del pairs[name]
    return LabelMe({*label_files.explained(pairs), *embedded}, (pairs, embedded), *rules)


def list_examples(tree: Tree, layout: LabelMe) -> Listing:
    (pairs, embedded), rules = layout.content, _Rules(layout.flags, layout.a_point_is)
    if embedded and not label_files.explained(pairs):
        lost = {name: why for name, why in pairs.items() if isinstance(why, Unpaired)}
        found = [rejects.rejected(n, "label without image", why.reason) for n, why in lost.items()]
        listing = Listing([], findings=found)
    else:
        read, background = functools.partial(_read, rules), None if layout.flags else ()
        listing = label_files.listing(tree, pairs, read, label_files.split_by_folders, background)
    if wanted := [(n, tree.files[n]) for n in embedded if not tree.is_left_out(n)]:
        more = (functools.partial(_embedded, rules, piece) for piece in chunks(wanted))
        listing.readers, listing.lasting = [*listing.readers, *more], False
    return listing


def _rules_of(tree: Tree, origins: list[str]) -> _Rules:
    is_flagged, has_shapes, sample = False, False, []
    for name in label_files.sample(origins):
        with contextlib.suppress(LabelError), expecting("LabelMe"):
            content = _load(tree.files[name])
            is_flagged |= bool(_set_flags(content))
            has_shapes |= bool(content.get("shapes"))
            sample.append(_drawn(content, with_points=True))
    return _Rules(is_flagged and not has_shapes, grouping.meaning_of(tree, sample))


def _load(file: File) -> dict[str, Any]:
    with expecting("LabelMe"):
        return {**json.loads(read_text(file, MAX_JSON_BYTES))}


def _embedded(rules: _Rules, piece: list[tuple[str, File]], spool: Spool) -> Iterator[Item]:
    for name, file in piece:
        example = Example(name, origin=name, split=split_of_folder(name))
        try:
            found = _fill(rules, example, content := _load(file))
            with expecting("LabelMe"):
                example.image = spool.add(base64.b64decode(content["imageData"]))
            yield from (*found, example)
        except UnlabelledError as error:
            yield rejects.ignored(name, "unlabelled", str(error))
        except LabelError as error:
            yield rejects.rejected(name, "unreadable label", str(error))


def _read(rules: _Rules, example: Example, file: File) -> list[Finding]:
    return _fill(rules, example, _load(file))


def _fill(rules: _Rules, example: Example, content: Mapping[str, Any]) -> list[Finding]:
    if rules.flags:
        example.take_classes(_classes(content))
        return []
    with expecting("LabelMe"):
        meaning = rules.a_point_is
        drawn = _drawn(content, with_points=bool(meaning))
        example.boxes = grouping.objects(drawn, meaning) if meaning else shapes.joined(drawn.boxes)
        holes = (shape for shape in content["shapes"] if shape["label"] == _BACKGROUND)
        example.holes = [_box(shape | {"label": BACKGROUND}) for shape in holes]
    size = content.get("imageWidth"), content.get("imageHeight")
    example.declared = declared_size(*size) if all(size) else None
    if EVERY_CLASS in (said := _set_flags(content)):
        raise UnlabelledError(f"It is flagged {EVERY_CLASS}.")
    reason = f"Took the shapes as its labels, and not the flags: {', '.join(said)}."
    return [rejects.ignored(str(example.origin), "flags beside shapes", reason)] if said else []


def _drawn(content: Mapping[str, Any], *, with_points: bool) -> grouping.Drawn:
    drawn = grouping.Drawn([], [])
    for shape in (shape for shape in content["shapes"] if shape["label"] != _BACKGROUND):
        group = label_text(shape.get("group_id")) or None
        if with_points and shape.get("shape_type") == "point":
            name, ((x, y),) = label_text(shape["label"]), shape["points"]
            drawn.loose.append(grouping.Loose(group, {name: point(x, y, what=f'"{name}"')}))
        else:
            drawn.boxes.append((group, _box(shape)))
    return drawn


def _set_flags(content: Mapping[str, Any]) -> list[str]:
    flags = content.get("flags")
    return [label_text(n) for n in flags if is_set(flags[n])] if isinstance(flags, dict) else []


def _classes(content: Mapping[str, Any]) -> list[str]:
    said = _set_flags(content)
    if content.get("shapes"):
        raise LabelError("it has shapes, and the other files have only flags. Keep one kind.")
    if not said or EVERY_CLASS in said:
        raise UnlabelledError(f"It is flagged {EVERY_CLASS}." if said else "No flag is set.")
    return said


def _box(shape: Mapping[str, Any]) -> Box:
    """Rectangles, turned ones, polygons, lines and points all list their corners."""
    label, kind = label_text(shape["label"]), shape.get("shape_type")
    points = [number(value, "a point") for x, y in shape["points"] for value in (x, y)]
    box = shapes.polygon(label, points)
    if kind == "circle":
        radius = math.dist(points[:2], points[2:])
        box = shapes.ellipse(label, points[0], points[1], (radius, radius))
        box.outline = [shapes.ring(box)]
    elif kind == "mask":  # Its points are its first and its last pixel.
        box.xmax, box.ymax = box.xmax + 1, box.ymax + 1
        pixels = functools.partial(_painted, shape.get("mask", ""))
        box.outline = [Patch(pixels, (round(box.ymin), round(box.xmin)))]
    elif kind == "rectangle" and len(points) == 4:
        box.outline = [[points[i] for i in (0, 1, 2, 1, 2, 3, 0, 3)]]
    elif kind not in ("line", "linestrip", "point", "points"):
        box.outline = [points]
    box.crowd = shapes.says_crowd(shape.get("flags") or {})
    return box


def _painted(text: str) -> np.ndarray:
    with expecting("LabelMe"):
        return np.asarray(images.decode(base64.b64decode(text)).convert("L")) > 0
