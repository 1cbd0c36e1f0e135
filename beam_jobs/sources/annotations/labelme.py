"""LabelMe: a JSON file of shapes for each image. A shape becomes the box around it."""

import json
import math
from typing import Any

from shardline.beam_jobs.sources.annotations import label_files
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, LabelError, Layout, Listing
from shardline.beam_jobs.sources.parsing import declared_size, label_text, number, read_text
from shardline.fileformats.rejects import Finding
from shardline.runtime.storage import File
from shardline.tasks.objects.box import Box

NEEDS = "a .json file for each image"
# A file can hold a copy of its image.
MAX_JSON_BYTES = 256 << 20


def detect(tree: Tree) -> Layout[label_files.Pairs] | None:
    origins = tree.with_suffix(".json")
    heads = (tree.sniff(name, 4096) for name in origins[:50])
    if not any(tree.format_is_given or (b'"shapes"' in h and b'"points"' in h) for h in heads):
        return None
    pairs = label_files.pair(tree, map(label_files.own_name, origins))
    return Layout(label_files.explained(pairs), pairs)


def list_examples(tree: Tree, layout: Layout[label_files.Pairs]) -> Listing:
    return label_files.listing(tree, layout.content, _read, label_files.split_by_folders)


def _read(example: Example, labels: File) -> list[Finding]:
    try:
        content = json.loads(read_text(labels, MAX_JSON_BYTES))
        example.boxes = list(map(_box, content["shapes"]))
    except LabelError:
        raise
    except (ValueError, RecursionError, KeyError, TypeError):
        reason = 'it is not JSON with "shapes" of a label and points. Save it again.'
        raise LabelError(reason) from None
    size = content.get("imageWidth"), content.get("imageHeight")
    example.declared = declared_size(*size) if all(size) else None
    return []


def _box(shape: dict[str, Any]) -> Box:
    label = label_text(shape["label"])
    points = [number(value, "a point") for x, y in shape["points"] for value in (x, y)]
    if shape.get("shape_type") != "circle":
        return Box.around(label, points)
    x, y, *on_rim = points
    radius = math.dist((x, y), on_rim)
    return Box.around(label, [x - radius, y - radius, x + radius, y + radius])
