"""Which images are the masks of others.

Names alone do not say: `with_mask` can be a class. So a few pictures of each folder are looked at.
"""

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from shardline.beam_jobs.sources.discovery.names import stem, suffix
from shardline.imaging import images
from shardline.runtime import storage
from shardline.runtime.storage import File

_WORDS = r"masks?|labels?|annotations?|gt|ground.?truths?|seg|segmentations?|trimaps?"
_IN_FOLDER = re.compile(rf"(?i)(?<![a-z])(?:{_WORDS}|segmentation(?:class|object))(?![a-z])")
_IN_NAME = re.compile(rf"(?i)(?<![^/])(?:{_WORDS})[ _.-]|[ _.-](?:{_WORDS})(?=\.\w+$)")
_PLAIN_AFFIX = re.compile(r"^(image|img)[ _.-]|[ _.-](image|img|sat)$")
_SAMPLES = 3
# A picture is taken as areas of one value if this share of its pixels equal their neighbour.
_FLAT = 0.8


class _Set(NamedTuple):
    """Images that are all masks, or none."""

    folder: str
    ending: str
    is_marked: bool
    """Whether their own names say so, as 7_mask.png does."""

    def hints(self) -> int:
        return len(_IN_FOLDER.findall(self.folder)) + self.is_marked


def among(files: Mapping[str, File], *, by_looks_alone: bool) -> set[str]:
    """The masks among image files.

    With `by_looks_alone`, one of two folders side by side can be masks without its name saying so.
    """
    sets = defaultdict[_Set, list[str]](list)
    for name in files:
        sets[_Set(name.rpartition("/")[0], suffix(name), bool(_IN_NAME.search(name)))].append(name)
    by_key = functools.cache(lambda one: {_key(name): name for name in sets[one]})
    masks = set[str]()
    for one, partners in _suspects(sets, by_looks_alone):
        sample = sets[one][:: len(sets[one]) // _SAMPLES + 1]
        shown = [
            next((by_key(p)[key] for p in partners if key in by_key(p)), None)
            for key in map(_key, sample)
        ]
        pairs = [(files[a], files[b]) for a, b in zip(sample, shown, strict=True) if b]
        if 2 * len(pairs) > len(sample) and all(_is_mask(*p, one.hints() > 0) for p in pairs):
            masks.update(sets[one])
    return masks


def _suspects(sets: Collection[_Set], by_looks_alone: bool) -> Iterator[tuple[_Set, list[_Set]]]:
    """The sets that could be masks, each with the sets that could hold their images."""
    in_folder, beside = defaultdict(list), defaultdict(list)
    hints = {one: one.hints() for one in sets}
    for one in sets:
        in_folder[one.folder].append(one)
        beside[posixpath.dirname(one.folder)].append(one)
    for one in sets:
        if hints[one]:
            near = (*in_folder[one.folder], *beside[posixpath.dirname(one.folder)], *sets)
            yield one, [other for other in near if hints[other] < hints[one]]
        elif one.ending not in (".jpg", ".jpeg"):
            near_by = beside[posixpath.dirname(one.folder)]
            others = near_by if by_looks_alone and len(near_by) == 2 else in_folder[one.folder]
            if partners := [other for other in others if other != one]:
                yield one, partners


def _key(name: str) -> str:
    return _PLAIN_AFFIX.sub("", stem(_IN_NAME.sub("", name)))


def _is_mask(mask: File, image: File, is_named_so: bool) -> bool:
    size, is_flat = _looks(mask)
    return is_flat and (is_named_so or _looks(image) == (size, False))


def _looks(file: File) -> tuple[tuple[int, ...], bool]:
    """A picture's size, and whether it consists of areas of one value."""
    try:
        with images.opened(storage.read(file.path, 0, min(file.size, images.MAX_FILE_BYTES))) as im:
            pixels = np.atleast_3d(im)[:: im.height // 256 + 1]
            same = (pixels[:, 1:] == pixels[:, :-1]).all(axis=2)
            return im.size, bool(same.sum() > _FLAT * same.size)
    except (images.ImageError, PermissionError):
        return (), False
