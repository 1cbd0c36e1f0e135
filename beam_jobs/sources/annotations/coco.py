"""COCO JSON: one file, or one for each split."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shardline.beam_jobs.sources.annotations import entries
from shardline.beam_jobs.sources.annotations.entries import Entry
from shardline.beam_jobs.sources.discovery.names import natural_order, stem
from shardline.beam_jobs.sources.discovery.splits import split_of_file
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, LabelError, Layout, Listing, already_read
from shardline.beam_jobs.sources.parsing import declared_size, label_text, number
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime import storage
from shardline.tasks.objects.box import Box

NEEDS = 'a JSON file with "images", "annotations" and "categories"'
_SNIFF_BYTES = 1 << 16
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


@dataclass(frozen=True)
class Coco(Layout[tuple[entries.Pairs, list[Finding]]]):
    splits: dict[str, str | None]
    """Each COCO file, and the split that its name gives."""
    categories: list[str]


def detect(tree: Tree) -> Coco | None:
    names = sorted(tree.with_suffix(".json"), key=lambda name: -tree.files[name].size)
    names = [name for name in names if not stem(name).startswith(_OTHER_TASKS)] or names
    if not any(
        _looks_like_coco(tree, name) for name in names[: None if tree.format_is_given else 50]
    ):
        return None
    splits = {name: split_of_file(name) for name in sorted(names) if _looks_like_coco(tree, name)}
    said, categories = list[Entry | Finding](), list[str]()
    for origin, split in splits.items():
        try:
            content = json.loads(tree.text(origin))
            by_id = {
                label_text(c["id"]): label_text(c["name"]) for c in content.get("categories", [])
            }
            said += _read(tree, origin, split, content, by_id)
            categories += (by_id[key] for key in sorted(by_id, key=natural_order))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{origin}: not valid JSON ({error}). Export it again.") from None
        except (KeyError, TypeError, AttributeError) as error:
            fault = f"an entry lacks {error}" if isinstance(error, KeyError) else "odd structure"
            raise InputError(f"{origin}: not COCO: {fault}. Export it again.") from None
    pairs = entries.pair(tree, [item for item in said if isinstance(item, Entry)])
    found = [item for item in said if isinstance(item, Finding)]
    return Coco(entries.explained(pairs), (pairs, found), splits, list(dict.fromkeys(categories)))


def list_examples(tree: Tree, layout: Coco) -> Listing:
    pairs, faults = layout.content
    examples, found = entries.examples(tree, pairs)
    # Exports declare categories that nothing has, such as Roboflow's parent of the others.
    used = {box.label for example in examples for box in example.boxes or ()}
    classes = [name for name in layout.categories if name in used]
    return Listing(already_read(examples), classes, faults + found)


def _looks_like_coco(tree: Tree, name: str) -> bool:
    path, size, _ = tree.files[name]
    ends = storage.read(path, 0, _SNIFF_BYTES) + storage.read(path, max(0, size - _SNIFF_BYTES))
    ends = ends.replace(b"\0", b"")
    keys = (b'"images"', b'"annotations"', b'"categories"', b'"category_id"', b'"file_name"')
    return sum(key in ends for key in keys) >= 2 and not ends.lstrip().startswith(b"[")


def _read(
    tree: Tree, origin: str, split: str | None, content: dict[str, Any], names: dict[str, str]
) -> Iterator[Entry | Finding]:
    """Ids count only within their file: they often restart in each split."""
    if not content.get("annotations"):
        yield rejects.ignored(origin, "no annotations", "It lists images but labels none.")
        return
    annotations, images = defaultdict(list), defaultdict[str, dict[str, Any]](dict)
    for annotation in content["annotations"]:
        annotations[label_text(annotation["image_id"])].append(annotation)
    for image in content["images"]:
        images[label_text(image["id"])][str(image["file_name"])] = image
    for image_id in annotations.keys() - images.keys():
        reason = f'Annotations refer to image id {image_id}, which "images" lacks. Add it.'
        yield rejects.rejected(origin, "label without image", reason)
    for image_id, sharing in images.items():
        for written, image in sharing.items():
            example = Example(written, origin=origin, split=split)
            if "width" in image and "height" in image:
                example.declared = declared_size(image["width"], image["height"])
            example.columns = image if tree.split.identity or tree.split.time else None
            try:
                if len(sharing) > 1:
                    raise LabelError(f"another image has its id, {image_id}. Give each its own.")
                example.boxes = [_box(one, names) for one in annotations.get(image_id, ())]
                yield Entry(written, example)
            except LabelError as error:
                yield Entry(written, example, f"{origin}: {error}")


def _box(annotation: dict[str, Any], names: dict[str, str]) -> Box:
    what = f"annotation {annotation.get('id', '')}".strip()
    category = label_text(annotation.get("category_id"))
    if category not in names:
        raise LabelError(f'{what} has category {category}, which "categories" lacks. Add it.')
    crowd = annotation.get("iscrowd") in (1, "1")
    bbox, polygons = annotation.get("bbox"), annotation.get("segmentation")
    if isinstance(bbox, list) and len(bbox) == 4:
        x, y, width, height = (number(value, f"the bbox of {what}") for value in bbox)
        return Box.sized(names[category], x, y, width, height, crowd)
    if not bbox and isinstance(polygons, list) and polygons and isinstance(polygons[0], list):
        points = [number(value, f"a point of {what}") for ring in polygons for value in ring]
        if len(points) >= 6:
            return Box.around(names[category], points, crowd)
    raise LabelError(f"{what} has no bbox of four numbers. Fix the label or remove the object.")
