"""LabelMe: a JSON file of shapes for each image. A shape becomes the box around it."""

import json
import math
from typing import Any

from shardline.beam_jobs.sources import base, label_files
from shardline.beam_jobs.sources.base import Box, Example, LabelError, Listing
from shardline.beam_jobs.sources.text import read_text
from shardline.beam_jobs.sources.tree import Tree
from shardline.errors import InputError
from shardline.fileformats.rejects import Finding
from shardline.runtime.storage import File

# A file can hold a copy of its image.
MAX_JSON_BYTES = 256 << 20


def recognise(tree: Tree) -> bool:
    heads = (tree.head(name, 4096).replace(b"\0", b"") for name in tree.with_suffix(".json")[:50])
    return any(b'"shapes"' in head and b'"points"' in head for head in heads)


def list_examples(tree: Tree) -> Listing:
    if not (origins := tree.with_suffix(".json")):
        raise InputError(f"{tree.source} has no .json files, so it is not LabelMe. Check --format.")

    def splits_of(name: str, origin: str) -> list[str | None]:
        return [base.split_of_folder(name) or base.split_of_folder(origin)]

    return label_files.listing(tree, label_files.by_own_name(tree, origins), _read, splits_of)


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
    example.declared = base.declared_size(*size) if all(size) else None
    return []


def _box(shape: dict[str, Any]) -> Box:
    label = base.label_text(shape["label"])
    points = [base.number(value, "a point") for x, y in shape["points"] for value in (x, y)]
    if shape.get("shape_type") != "circle":
        return base.around_points(label, points)
    x, y, *on_rim = points
    radius = math.dist((x, y), on_rim)
    return Box(label, x - radius, y - radius, x + radius, y + radius)
