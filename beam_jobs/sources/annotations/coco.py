"""COCO JSON: one file, or one for each split."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shardline.beam_jobs.sources.annotations import coco_boxes, entries
from shardline.beam_jobs.sources.annotations.entries import Entry
from shardline.beam_jobs.sources.discovery.names import natural_order, stem
from shardline.beam_jobs.sources.discovery.splits import split_of_file
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, LabelError, Layout, Listing, already_read
from shardline.beam_jobs.sources.parsing import declared_size, expecting, label_text
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime import storage
from shardline.tasks.masks import Masks
from shardline.tasks.objects.box import Box

NEEDS = 'a JSON file with "images", "annotations" and "categories"'
_SNIFF_BYTES = 1 << 16
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


@dataclass(frozen=True)
class Coco(Layout[tuple[entries.Pairs, list[Finding]]]):
    splits: dict[str, str | None]
    """Each COCO file, and the split that its name gives."""
    categories: list[str]
    boxes: dict[str, coco_boxes.Style]
    """How each file writes its boxes."""

    def meanings(self) -> dict[str, Any]:
        return {f"a box in {name}": str(style) for name, style in self.boxes.items()}


def detect(tree: Tree) -> Coco | None:
    names = sorted(tree.with_suffix(".json"), key=lambda name: -tree.files[name].size)
    names = [name for name in names if not stem(name).startswith(_OTHER_TASKS)] or names
    if not any(
        _looks_like_coco(tree, name) for name in names[: None if tree.format_is_given else 50]
    ):
        return None
    splits = {name: split_of_file(name) for name in sorted(names) if _looks_like_coco(tree, name)}
    said, categories = list[Entry | Finding](), list[str]()
    styles = {}
    for origin, split in splits.items():
        try:
            with expecting("COCO"):
                content = json.loads(tree.text(origin))
                declared = content.get("categories", [])
                by_id = {label_text(c["id"]): label_text(c["name"]) for c in declared}
                styles[origin] = coco_boxes.style_of(content)
                said += _read(tree, origin, split, content, by_id, styles[origin])
                categories += (by_id[key] for key in sorted(by_id, key=natural_order))
        except LabelError as error:
            raise InputError(f"{origin}: {error}") from None
    pairs = entries.pair(tree, [item for item in said if isinstance(item, Entry)])
    found = [item for item in said if isinstance(item, Finding)]
    categories = list(dict.fromkeys(categories))
    return Coco(entries.explained(pairs), (pairs, found), splits, categories, styles)


def list_examples(tree: Tree, layout: Coco) -> Listing:
    pairs, faults = layout.content
    examples, found = entries.examples(tree, pairs)
    # Exports declare categories that nothing has, such as Roboflow's parent of the others.
    used = {box.label for example in examples for box in example.boxes or ()}
    classes = [name for name in layout.categories if name in used]
    notes = [
        f"The boxes in {origin} are not as COCO has them. Read them as {style}."
        for origin, style in layout.boxes.items()
        if style != coco_boxes.Style()
    ]
    return Listing(already_read(examples), classes, faults + found, notes)


def _looks_like_coco(tree: Tree, name: str) -> bool:
    path, size, _ = tree.files[name]
    ends = storage.read(path, 0, _SNIFF_BYTES) + storage.read(path, max(0, size - _SNIFF_BYTES))
    ends = ends.replace(b"\0", b"")
    keys = (b'"images"', b'"annotations"', b'"categories"', b'"category_id"', b'"file_name"')
    return sum(key in ends for key in keys) >= 2 and not ends.lstrip().startswith(b"[")


def _read(
    tree: Tree,
    origin: str,
    split: str | None,
    content: dict[str, Any],
    names: dict[str, str],
    style: coco_boxes.Style,
) -> Iterator[Entry | Finding]:
    """Ids count only within their file: they often restart in each split."""
    if not content.get("annotations"):
        yield rejects.ignored(origin, "no annotations", "It lists images but labels none.")
        return
    annotations, images = defaultdict(list), defaultdict[str, dict[str, Any]](dict)
    with_outlines = tree.data.task == Masks.name  # They are most of a large file.
    for annotation in content["annotations"]:
        annotations[label_text(annotation["image_id"])].append(annotation)
    for image in content["images"]:
        images[label_text(image["id"])][label_text(image["file_name"])] = image
    for image_id in annotations.keys() - images.keys():
        reason = f'Annotations refer to image id {image_id}, which "images" lacks. Add it.'
        yield rejects.rejected(origin, "label without image", reason)
    for image_id, sharing in images.items():
        for written, image in sharing.items():
            example = Example(written, relative=style.relative, origin=origin, split=split)
            if "width" in image and "height" in image:
                example.declared = declared_size(image["width"], image["height"])
            example.columns = image if tree.split.identity or tree.split.time else None
            try:
                if len(sharing) > 1:
                    raise LabelError(f"another image has its id, {image_id}. Give each its own.")
                own = annotations.get(image_id, ())
                example.boxes = [_box(one, names, style, with_outlines) for one in own]
                yield Entry(written, example)
            except LabelError as error:
                yield Entry(written, example, f"{origin}: {error}")


def _box(
    annotation: dict[str, Any], names: dict[str, str], style: coco_boxes.Style, with_outline: bool
) -> Box:
    what = f"annotation {annotation.get('id', '')}".strip()
    category = label_text(annotation.get("category_id"))
    if category not in names:
        raise LabelError(f'{what} has category {category}, which "categories" lacks. Add it.')
    box = coco_boxes.box_of(annotation, names[category], style, what)
    if with_outline:
        box.outline = coco_boxes.outline_of(annotation, what)
    return box
