"""Which images are the masks of others.

Names alone do not say: `with_mask` can be a class. So a few pictures of each folder are looked at.
"""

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
    hints = {one: one.hints() for one in sets}
    masks = set[str]()
    if any(hints.values()):
        # Of the images that share a key, the one whose name and folders hint least is no mask.
        least = {_key(n): hints[s] for s in sorted(sets, key=lambda s: -hints[s]) for n in sets[s]}
        for one in filter(hints.get, sets):
            sample = _sample(sets[one])
            named = [files[name] for name in sample if least[_key(name)] < hints[one]]
            if 2 * len(named) > len(sample) and all(_looks(file)[1] for file in named):
                masks.update(sets[one])
    for one, others in _neighbours([s for s in sets if sets[s][0] not in masks], by_looks_alone):
        by_key = {_key(name): name for other in others for name in sets[other]}
        sample = _sample(sets[one])
        pairs = [(files[n], files[by_key[_key(n)]]) for n in sample if _key(n) in by_key]
        if 2 * len(pairs) > len(sample) and all(_is_mask(*pair) for pair in pairs):
            masks.update(sets[one])
    return masks


def _neighbours(sets: Collection[_Set], by_looks_alone: bool) -> Iterator[tuple[_Set, list[_Set]]]:
    """The sets that could be masks whatever their names, each with those that could be theirs."""
    in_folder, beside = defaultdict(list), defaultdict(list)
    for one in sets:
        in_folder[one.folder].append(one)
        beside[posixpath.dirname(one.folder)].append(one)
    for one in (one for one in sets if one.ending not in (".jpg", ".jpeg")):
        near = beside[posixpath.dirname(one.folder)]
        near = near if by_looks_alone and len(near) == 2 else in_folder[one.folder]
        if others := [other for other in near if other != one]:
            yield one, others


def _sample(names: list[str]) -> list[str]:
    return names[:: len(names) // _SAMPLES + 1]


def _key(name: str) -> str:
    return _PLAIN_AFFIX.sub("", stem(_IN_NAME.sub("", name)))


def _is_mask(mask: File, image: File) -> bool:
    size, is_flat = _looks(mask)
    return is_flat and _looks(image) == (size, False)


def _looks(file: File) -> tuple[tuple[int, ...], bool]:
    """A picture's size, and whether it consists of areas of one value."""
    try:
        with images.opened(storage.read(file.path, 0, min(file.size, images.MAX_FILE_BYTES))) as im:
            pixels = np.atleast_3d(np.asarray(im))[:: im.height // 256 + 1]
            same = (pixels[:, 1:] == pixels[:, :-1]).all(axis=2)
            return im.size, bool(same.sum() > _FLAT * same.size)
    except (images.ImageError, PermissionError):
        return (), False
