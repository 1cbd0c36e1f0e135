"""COCO JSON: one file, or one for each split.

The driver reads through each file once, and sorts its annotations by image. Workers make the boxes.
"""

import dataclasses
import functools
import pickle
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.indexing.references import Reference, Spool
from shardline.beam_jobs.sources.annotations.coco import coco_boxes, large_json
from shardline.beam_jobs.sources.annotations.coco.coco_annotations import Annotations
from shardline.beam_jobs.sources.annotations.gathering import entries
from shardline.beam_jobs.sources.annotations.gathering.entries import Entry
from shardline.beam_jobs.sources.discovery.names import natural_order, stem
from shardline.beam_jobs.sources.discovery.splits import split_of_file
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import (
    Example,
    LabelError,
    Layout,
    Listing,
    Meanings,
    chunks,
    set_aside,
)
from shardline.beam_jobs.sources.keypoints import in_coco
from shardline.beam_jobs.sources.parsing import declared_size, expecting, label_text
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime import storage
from shardline.tasks.keypoints import Keypoints
from shardline.tasks.masks import Masks
from shardline.tasks.objects.box import Box

NEEDS = 'a JSON file with "images", "annotations" and "categories"'
_SNIFF_BYTES = 1 << 16
_MOST_TRIED = 50
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


class _Rules(NamedTuple):
    """How the annotations of one file are read."""

    names: dict[str, str]
    """Of the categories, by their ids."""
    style: coco_boxes.Style
    with_outlines: bool
    points: dict[str, list[str]]
    """The names of each category's keypoints. Empty if those are not wanted."""


class _Content(NamedTuple):
    pairs: entries.Pairs
    """The entries have no boxes yet."""
    findings: list[Finding]
    rules: dict[str, _Rules]
    annotations: dict[str, Annotations]


class _Image(NamedTuple):
    name: str
    reference: Reference
    said: list[tuple[Entry, list[bytes]]]
    """Each of its entries, with that entry's pickled annotations."""


@dataclass(frozen=True)
class Coco(Layout[_Content]):
    splits: dict[str, str | None]
    """Each COCO file, and the split that its name gives."""
    categories: list[str]
    boxes: dict[str, coco_boxes.Style]
    """How each file writes its boxes."""

    def meanings(self) -> Meanings:
        return {f"a box in {name}": str(style) for name, style in self.boxes.items()}


def detect(tree: Tree) -> Coco | None:
    names = sorted(tree.with_suffix(".json"), key=lambda name: -tree.files[name].size)
    if tree.task == Keypoints.name:
        names = [name for name in names if stem(name).startswith("person_keypoints_")] or names
    names = [name for name in names if not stem(name).startswith(_OTHER_TASKS)] or names
    tried = names if tree.format_is_given else names[:_MOST_TRIED]
    if not any(_looks_like_coco(tree, name) for name in tried):
        return None
    splits = {name: split_of_file(name) for name in sorted(names) if _looks_like_coco(tree, name)}
    said, categories = list[Entry | Finding](), list[str]()
    rules, annotations = dict[str, _Rules](), dict[str, Annotations]()
    for origin, split in splits.items():
        try:
            with expecting("COCO"):
                content = large_json.read(tree.file(origin), "annotations", Annotations)
                declared = content.get("categories", [])
                by_id = {label_text(c["id"]): label_text(c["name"]) for c in declared}
                style = coco_boxes.style_of(content)
                # Without keypoints, the rules are the same whether or not they are wanted.
                is_posed = (own := content.get("annotations")) and own.have_keypoints
                points = in_coco.names_in(declared) if is_posed and tree.wants_points else {}
                rules[origin] = _Rules(by_id, style, tree.data.task == Masks.name, points)
                said += _entries(tree, origin, split, content, style)
                annotations[origin] = own
                categories += (by_id[key] for key in sorted(by_id, key=natural_order))
                del content  # Before the next file is read.
        except LabelError as error:
            raise InputError(f"{origin}: {error}") from None
    pairs = entries.pair(tree, [item for item in said if isinstance(item, Entry)])
    found = [item for item in said if isinstance(item, Finding)]
    return Coco(
        entries.explained(pairs),
        _Content(pairs, found, rules, annotations),
        splits,
        list(dict.fromkeys(categories)),
        {origin: own.style for origin, own in rules.items()},
    )


def list_examples(tree: Tree, layout: Coco) -> Listing:
    pairs, faults, rules, annotations = layout.content
    grouped, found = entries.by_image(tree, pairs)

    def image(name: str) -> _Image:
        said = [
            (e, annotations[str(e.example.origin)].pickled_of(e.image_id)) for e in grouped[name]
        ]
        return _Image(name, references.whole(tree.images[name]), said)

    def classes_named(entry: Entry) -> set[str | None]:
        origin = str(entry.example.origin)
        ids = annotations[origin].category_ids_of(entry.image_id)
        return set(map(rules[origin].names.get, ids))

    readers = [
        set_aside(functools.partial(_read, rules, list(map(image, names))), tree.work)
        for names in chunks(list(grouped))
    ]
    # Exports declare categories that nothing has, such as Roboflow's parent of the others. One
    # sound example shows that a category is used, so few images are read here.
    used: set[str | None] = {None}
    for name, same in grouped.items():
        if any(classes_named(entry) - used for entry in same):
            examples = (one for one in _examples(rules, image(name)) if isinstance(one, Example))
            used |= {box.label for example in examples for box in example.boxes or ()}
    classes = [name for name in layout.categories if name in used]
    notes = [
        f"The boxes in {origin} are not as COCO has them. Read them as {style}."
        for origin, style in layout.boxes.items()
        if style != coco_boxes.Style()
    ]
    return Listing(readers, classes, faults + found, notes)


def _looks_like_coco(tree: Tree, name: str) -> bool:
    path, size, _ = tree.files[name]
    ends = storage.read(path, 0, _SNIFF_BYTES) + storage.read(path, max(0, size - _SNIFF_BYTES))
    ends = ends.replace(b"\0", b"")
    keys = (b'"images"', b'"annotations"', b'"categories"', b'"category_id"', b'"file_name"')
    return sum(key in ends for key in keys) >= 2 and not ends.lstrip().startswith(b"[")


def _entries(
    tree: Tree, origin: str, split: str | None, content: dict[str, Any], style: coco_boxes.Style
) -> Iterator[Entry | Finding]:
    """Ids count only within their file: they often restart in each split."""
    if not content.get("annotations"):
        yield rejects.ignored(origin, "no annotations", "It lists images but labels none.")
        return
    images = defaultdict[str, dict[str, Any]](dict)
    for image in content["images"]:
        images[label_text(image["id"])][label_text(image["file_name"])] = image
    for image_id in content["annotations"].image_ids - images.keys():
        reason = f'Annotations refer to image id {image_id}, which "images" lacks. Add it.'
        yield rejects.rejected(origin, "label without image", reason)
    for image_id, sharing in images.items():
        fault = None
        if len(sharing) > 1:
            fault = f"{origin}: another image has its id, {image_id}. Give each its own."
        for written, image in sharing.items():
            example = Example(written, relative=style.relative, origin=origin, split=split)
            if "width" in image and "height" in image:
                example.declared = declared_size(image["width"], image["height"])
            example.columns = image if tree.split.identity or tree.split.time else None
            yield Entry(written, example, fault, image_id)


def _read(
    rules: Mapping[str, _Rules], images: Sequence[_Image], spool: Spool
) -> Iterator[Example | Finding]:
    for image in images:
        yield from _examples(rules, image)


def _examples(rules: Mapping[str, _Rules], image: _Image) -> Iterator[Example | Finding]:
    same = [_with_boxes(one, own, rules[str(one.example.origin)]) for one, own in image.said]
    yield from entries.of_image(image.name, image.reference, same)


def _with_boxes(entry: Entry, annotations: Sequence[bytes], rules: _Rules) -> Entry:
    try:
        with expecting("COCO"):
            boxes = [_box(pickle.loads(one), rules) for one in annotations]
    except LabelError as error:
        return entry._replace(fault=entry.fault or f"{entry.example.origin}: {error}")
    return entry._replace(example=dataclasses.replace(entry.example, boxes=boxes))


def _box(annotation: dict[str, Any], rules: _Rules) -> Box:
    what = f"annotation {annotation.get('id', '')}".strip()
    category = label_text(annotation.get("category_id"))
    if category not in rules.names:
        raise LabelError(f'{what} has category {category}, which "categories" lacks. Add it.')
    points = in_coco.points_of(annotation, rules.points[category], what) if rules.points else {}
    if points and not annotation.get("bbox"):
        return Box.of_points(rules.names[category], points)
    box = coco_boxes.box_of(annotation, rules.names[category], rules.style, what)
    box.points = points
    if rules.with_outlines:
        box.outline = coco_boxes.outline_of(annotation, what)
    return box
