"""LabelMe: a JSON file of shapes for each image. A shape becomes the box around it."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from shardline.beam_jobs import findings, references
from shardline.beam_jobs.references import Spool
from shardline.beam_jobs.sources import base, label_files
from shardline.beam_jobs.sources.base import Box, Example, Item, LabelError, Listing
from shardline.beam_jobs.sources.text import read_text
from shardline.beam_jobs.sources.tree import Tree
from shardline.errors import InputError

# A file can hold a copy of its image.
MAX_JSON_BYTES = 256 << 20


def recognise(tree: Tree) -> bool:
    heads = (tree.head(name, 4096).replace(b"\0", b"") for name in tree.with_suffix(".json")[:50])
    return any(b'"shapes"' in head and b'"points"' in head for head in heads)


def list_examples(tree: Tree) -> Listing:
    entries, found = [], []
    for origin in tree.with_suffix(".json"):
        try:
            name = tree.own_image(origin[:-5], origin)
        except LabelError as error:
            if not tree.is_left_out(origin):
                found.append(findings.rejected(origin, "label without image", str(error)))
            continue
        splits = [base.split_of_folder(name) or base.split_of_folder(origin)]
        entries.append(base.Labelled(name, tree.images[name], origin, tree.files[origin], splits))
    if not entries:
        raise InputError(f"{tree.source}: no .json file has the name of an image, as LabelMe's do.")
    readers = label_files.readers(tree, entries, _read, lambda name: [base.split_of_folder(name)])
    return Listing(readers, findings=found, lasting=True)


def _read(entries: Sequence[base.Labelled], spool: Spool) -> Iterator[Item]:
    for name, image, origin, labels, (split,) in entries:
        try:
            content = json.loads(read_text(labels, MAX_JSON_BYTES))
            boxes = list(map(_box, content["shapes"]))
        except LabelError as error:
            yield findings.rejected(origin, "unreadable label", str(error))
        except (ValueError, RecursionError, KeyError, TypeError):
            reason = 'it is not JSON with "shapes" of a label and points. Save it again.'
            yield findings.rejected(origin, "unreadable label", reason)
        else:
            size = content.get("imageWidth"), content.get("imageHeight")
            declared = base.declared_size(*size) if all(size) else None
            reference = references.whole(image)
            yield Example(
                name, reference, boxes=boxes, declared=declared, origin=origin, split=split
            )


def _box(shape: dict[str, Any]) -> Box:
    label = base.label_text(shape["label"])
    points = [base.number(value, "a point") for x, y in shape["points"] for value in (x, y)]
    if shape.get("shape_type") != "circle":
        return base.around_points(label, points)
    x, y, *on_rim = points
    radius = math.dist((x, y), on_rim)
    return Box(label, x - radius, y - radius, x + radius, y + radius)
