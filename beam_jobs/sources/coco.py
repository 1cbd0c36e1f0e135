"""COCO JSON: one file, or one for each split."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.sources import base, merging, pairing
from shardline.beam_jobs.sources.base import Box, Example, LabelError, Listing
from shardline.beam_jobs.sources.pairing import Mention, Unpaired
from shardline.beam_jobs.sources.text import stem
from shardline.beam_jobs.sources.tree import Tree
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime import storage

_SNIFF_BYTES = 1 << 16
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


def recognise(tree: Tree) -> bool:
    return any(_looks_like_coco(tree, name) for name in _candidates(tree)[:50])


def _candidates(tree: Tree) -> list[str]:
    names = sorted(tree.with_suffix(".json"), key=lambda name: -tree.files[name].size)
    return [name for name in names if not stem(name).startswith(_OTHER_TASKS)] or names


def _looks_like_coco(tree: Tree, name: str) -> bool:
    path, size, _ = tree.files[name]
    ends = storage.read(path, 0, _SNIFF_BYTES) + storage.read(path, max(0, size - _SNIFF_BYTES))
    ends = ends.replace(b"\0", b"")
    keys = (b'"images"', b'"annotations"', b'"categories"', b'"category_id"', b'"file_name"')
    return sum(key in ends for key in keys) >= 2 and not ends.lstrip().startswith(b"[")


def list_examples(tree: Tree) -> Listing:
    entries: list[tuple[Mention, Example | Finding]] = []
    found: list[Finding] = []
    classes: dict[str, None] = {}
    if not (origins := sorted(n for n in _candidates(tree) if _looks_like_coco(tree, n))):
        raise InputError(
            f'{tree.source} has no JSON file with "images", "annotations" and "categories", so it '
            "is not COCO. Check --format."
        )
    for origin in origins:
        try:
            content = json.loads(tree.text(origin))
            names = {
                base.label_text(c["id"]): base.label_text(c["name"])
                for c in content.get("categories", [])
            }
            for item in _read(tree, origin, content, names):
                found.append(item) if isinstance(item, Finding) else entries.append(item)
            classes |= dict.fromkeys(names[key] for key in sorted(names, key=base.natural_order))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{origin}: not valid JSON ({error}). Export it again.") from None
        except (KeyError, TypeError, AttributeError) as error:
            fault = f"an entry lacks {error}" if isinstance(error, KeyError) else "odd structure"
            raise InputError(f"{origin}: not COCO: {fault}. Export it again.") from None
    items = list(merging.merged(_with_images(tree, entries)))
    examples = [item for item in items if isinstance(item, Example)]
    found += (item for item in items if isinstance(item, Finding))
    # Exports declare categories that nothing has, such as Roboflow's parent of the others.
    used = {box.label for example in examples for box in example.boxes or ()}
    found += tree.unused_images(examples, found)
    return Listing(base.already_read(examples), [c for c in classes if c in used], found)


def _read(
    tree: Tree, origin: str, content: dict[str, Any], names: dict[str, str]
) -> Iterator[tuple[Mention, Example | Finding] | Finding]:
    """Ids count only within their file: they often restart in each split."""
    split = base.split_of_file(origin)
    if not content.get("annotations"):
        yield rejects.ignored(origin, "no annotations", "It lists images but labels none.")
        return
    annotations = defaultdict(list)
    for annotation in content["annotations"]:
        annotations[base.label_text(annotation["image_id"])].append(annotation)
    entries = defaultdict(list)
    for entry in content["images"]:
        entries[base.label_text(entry["id"])].append(entry)
    for image_id in annotations.keys() - entries.keys():
        reason = f'Annotations refer to image id {image_id}, which "images" lacks. Add it.'
        yield rejects.rejected(origin, "label without image", reason)
    for image_id, sharing in entries.items():
        for written, entry in {str(entry["file_name"]): entry for entry in sharing}.items():
            mention = Mention(written, origin, split)
            try:
                if any(other["file_name"] != entry["file_name"] for other in sharing):
                    raise LabelError(f"another image has its id, {image_id}. Give each its own.")
                boxes = [_box(annotation, names) for annotation in annotations.get(image_id, ())]
            except LabelError as error:
                yield mention, rejects.rejected(written, "unreadable label", f"{origin}: {error}")
                continue
            example = Example(written, base.UNREAD, boxes=boxes, origin=origin, split=split)
            if "width" in entry and "height" in entry:
                example.declared = base.declared_size(entry["width"], entry["height"])
            example.columns = entry if tree.split.identity or tree.split.time else None
            yield mention, example


def _with_images(
    tree: Tree, entries: list[tuple[Mention, Example | Finding]]
) -> Iterator[Example | Finding]:
    paired = pairing.pair((mention for mention, _ in entries), tree.images)
    for mention, item in entries:
        if isinstance(name := paired[mention], Unpaired):
            if not tree.is_left_out(mention.written):
                reason = f"{mention.origin}: {name.reason}"
                yield rejects.rejected(mention.written, "label without image", reason)
        elif isinstance(item, Finding):
            yield item._replace(file=name)
        else:
            item.name, item.image = name, references.whole(tree.images[name])
            item.split = item.split or base.split_of_folder(name)
            yield item


def _box(annotation: dict[str, Any], names: dict[str, str]) -> Box:
    what = f"annotation {annotation.get('id', '')}".strip()
    category = base.label_text(annotation.get("category_id"))
    if category not in names:
        raise LabelError(f'{what} has category {category}, which "categories" lacks. Add it.')
    crowd = annotation.get("iscrowd") in (1, "1")
    bbox, polygons = annotation.get("bbox"), annotation.get("segmentation")
    if isinstance(bbox, list) and len(bbox) == 4:
        x, y, width, height = (base.number(value, f"the bbox of {what}") for value in bbox)
        return Box(names[category], x, y, x + width, y + height, crowd)
    if not bbox and isinstance(polygons, list) and polygons and isinstance(polygons[0], list):
        points = [base.number(value, f"a point of {what}") for ring in polygons for value in ring]
        if len(points) >= 6:
            return base.around_points(names[category], points)._replace(crowd=crowd)
    raise LabelError(f"{what} has no bbox of four numbers. Fix the label or remove the object.")
