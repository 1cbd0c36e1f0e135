"""One example from the labels that several files give the same image."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from shardline.beam_jobs.sources.base import TRAINVAL, Box, Example
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.text import fold

# Corners that differ by less than this share of a box's size, or by a pixel, differ by rounding.
_ROUNDING = 0.02
# With these faults in one file, the labels that the other files give an image are incomplete.
_SPOILING = ("unreadable label", "conflicting labels")


def merged(items: Iterable[Example | Finding]) -> Iterator[Example | Finding]:
    """Each image once for each split that it is in, with the boxes of all its files."""
    by_image, rejected = defaultdict(list), set()
    for item in items:
        if isinstance(item, Finding):
            rejected.add(item.file if item.fault in _SPOILING else None)
            yield item
        else:
            by_image[item.name].append(item)
    for name, same in by_image.items():
        if name not in rejected:
            yield from same if len(same) == 1 else _merge(same)


def _merge(same: list[Example]) -> Iterator[Example | Finding]:
    def vagueness(example: Example) -> int:
        return {None: 2, TRAINVAL: 1}.get(example.split, 0)

    # A split's own file says where an image goes, rather than `all.json` or `trainval.csv`.
    clearest = [one for one in same if vagueness(one) == min(map(vagueness, same))]
    name, files = same[0].name, " and ".join(dict.fromkeys(str(one.origin) for one in same))
    drawn = [one for one in same if one.boxes]
    sizes = {one.declared for one in drawn if one.declared and all(one.declared)}
    if len({fold(one.label) for one in clearest if one.label is not None}) > 1:
        yield rejects.rejected(name, "conflicting labels", f"{files} differ on its class.")
    elif any(one.boxes is None for one in same):
        yield from clearest
    elif len(sizes) > 1 or len({one.relative for one in drawn}) > 1:
        reason = f"{files} give its boxes for different sizes or in different units. Keep one."
        yield rejects.rejected(name, "conflicting labels", reason)
    else:
        first = (drawn or same)[0]
        boxes: list[Box] = []
        for one in drawn:
            boxes += _not_among(one.boxes or (), boxes, pixel=0 if first.relative else 1)
        if any(len(one.boxes or ()) < len(boxes) for one in clearest):
            yield rejects.repaired(name, "labelled twice", f"Took the boxes of {files}.")
        for one in {one.split: one for one in reversed(clearest)}.values():
            declared = one.declared or first.declared
            yield dataclasses.replace(one, boxes=boxes, relative=first.relative, declared=declared)


def _not_among(boxes: Sequence[Box], known: Sequence[Box], pixel: float) -> list[Box]:
    """The boxes that repeat none of those known."""

    def repeats(box: Box, other: Box) -> bool:
        slack = max(pixel, _ROUNDING * min(abs(box.xmax - box.xmin), abs(box.ymax - box.ymin)))
        close = all(abs(a - b) <= slack for a, b in zip(box[1:5], other[1:5], strict=True))
        return close and fold(box.label) == fold(other.label)

    exact = set(known)
    unmatched = exact - set(boxes)
    return [b for b in boxes if b not in exact and not any(repeats(b, o) for o in unmatched)]
