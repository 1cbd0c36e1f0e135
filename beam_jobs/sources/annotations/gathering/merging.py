"""One example from the labels that several files give the same image."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from shardline.beam_jobs.sources import label_texts
from shardline.beam_jobs.sources.discovery.splits import TRAINVAL
from shardline.beam_jobs.sources.interface import Example
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.tasks.objects.box import Box
from shardline.text import class_key

# Corners that differ by less than this share of a box's size, or by a pixel, differ by rounding.
_ROUNDING = 0.02


def merged(same: list[Example]) -> Iterator[Example | Finding]:
    """One image once for each split that it is in, with the boxes of all its files."""

    def vagueness(example: Example) -> int:
        return {None: 2, TRAINVAL: 1}.get(example.split, 0)

    # A split's own file says where an image goes, rather than `all.json` or `trainval.csv`.
    clearest = [one for one in same if vagueness(one) == min(map(vagueness, same))]
    clearest = _without_restated(clearest)
    name, files = same[0].name, " and ".join(dict.fromkeys(str(one.origin) for one in same))
    by_split = {one.split: one for one in reversed(clearest)}.values()
    drawn = [one for one in same if one.boxes]
    sizes = {one.declared for one in drawn if one.declared and all(one.declared)}
    if len(labels := set(filter(None, map(_as_a_whole, clearest)))) > 1:
        reason = f"{files} gives it {len(labels)} different labels. Keep one."
        yield rejects.rejected(name, "conflicting labels", reason)
    elif any(one.boxes is None for one in same):
        if labels and len(by_split) < len(clearest):
            yield rejects.repaired(name, "listed twice", f"{files} has it twice.")
        yield from clearest if any(one.boxes for one in clearest) else by_split
    elif len(sizes) > 1 or len({one.relative for one in drawn}) > 1:
        reason = f"{files} give its boxes for different sizes or in different units. Keep one."
        yield rejects.rejected(name, "conflicting labels", reason)
    else:
        first = (drawn or same)[0]
        boxes: list[Box] = []
        # Of two boxes in one place the first is kept, so those with keypoints come first.
        for one in sorted(drawn, key=lambda one: not any(box.points for box in one.boxes or ())):
            boxes += _not_among(one.boxes or (), boxes, pixel=0 if first.relative else 1)
        if any(len(one.boxes or ()) < len(boxes) for one in clearest):
            yield rejects.repaired(name, "labelled twice", f"Took the boxes of {files}.")
        for one in by_split:
            declared = one.declared or first.declared
            yield dataclasses.replace(one, boxes=boxes, relative=first.relative, declared=declared)


def _without_restated(same: list[Example]) -> list[Example]:
    """Leaves out labels such as `sea,sunset` that only repeat another file's columns of classes."""
    if not (known := [set(one.tags) for one in same if one.tags]):
        return same
    labels = (one.label or "" for one in same)
    cut = (label_texts.parts(label, label_texts.separator_of([label])) for label in labels)
    return [one for one, names in zip(same, cut, strict=True) if set(names) not in known]


def _as_a_whole(example: Example) -> str | None:
    """What labels the whole image, as it is compared."""
    if example.targets is not None:
        return str(sorted(example.targets.items()))
    names = example.tags if example.label is None else [example.label]
    return None if names is None else str(sorted(set(map(class_key, names))))


def _not_among(boxes: Sequence[Box], known: Sequence[Box], pixel: float) -> list[Box]:
    """The boxes that repeat none of those known."""

    if not known:
        return list(boxes)
    if boxes == known:
        return []
    corners = np.array([box.corners for box in known])
    labels = np.array([class_key(box.label) for box in known])

    def is_new(box: Box) -> bool:
        slack = max(pixel, _ROUNDING * min(abs(box.xmax - box.xmin), abs(box.ymax - box.ymin)))
        close = np.abs(corners - box.corners).max(axis=1) <= slack
        return class_key(box.label) not in labels[close]

    return list(filter(is_new, boxes))
