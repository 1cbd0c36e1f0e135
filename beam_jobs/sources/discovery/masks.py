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
_FOLDERS = r"segmentation(?:class|object)(?:aug|png)?|(?:train|val|test)?ann(?:ot)?|gtfine|manual"
# Those of CamVid, Cityscapes, DRIVE and CHASE among them.
_ENDINGS = rf"(?:bin_)?(?:{_WORDS})|(?<=_)mask_\d|lab|l|gtfine_[a-z]+|manual\d|1stho|2ndho"
_IN_FOLDER = re.compile(rf"(?i)(?<![a-z])(?:{_WORDS}|{_FOLDERS})(?![a-z])")
_IN_NAME = re.compile(rf"(?i)(?<![^/])(?:{_WORDS})[ _.-]|[ _.-](?:{_ENDINGS})(?=\.\w+$)")
_PLAIN_AFFIX = re.compile(r"^(image|img)[ _.-]|[ _.-](image|img|sat|leftimg8bit|training|test)$")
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


def among(files: Mapping[str, File], *, by_looks_alone: bool, by_names_alone: bool) -> set[str]:
    """The masks among image files.

    With `by_looks_alone`, one of two folders side by side can be masks without its name saying so.
    With `by_names_alone`, those that are named so need not look like masks.
    """
    sets = defaultdict[_Set, list[str]](list)
    for name in files:
        sets[_Set(name.rpartition("/")[0], suffix(name), bool(_IN_NAME.search(name)))].append(name)
    hints = {one: one.hints() for one in sets}
    masks = set[str]()
    if any(hints.values()):
        # Of the images that share a key, the one whose name and folders hint least is no mask.
        least = {
            key_of(n): hints[s] for s in sorted(sets, key=lambda s: -hints[s]) for n in sets[s]
        }
        for one in filter(hints.get, sets):
            sample = _sample(sets[one])
            named = [files[name] for name in sample if least[key_of(name)] < hints[one]]
            # The majority decides, because one mask may be damaged or have few flat areas.
            if 2 * sum(by_names_alone or _looks(file)[1] for file in named) > len(sample):
                masks.update(sets[one])
    for one, others in _neighbours([s for s in sets if sets[s][0] not in masks], by_looks_alone):
        by_key = {key_of(name): name for other in others for name in sets[other]}
        if len(sets[one]) < min(_SAMPLES, len(by_key)):
            continue  # A drawing saved in two formats is no set of masks.
        sample = _sample(sets[one])
        pairs = [(files[n], files[by_key[key_of(n)]]) for n in sample if key_of(n) in by_key]
        if 2 * len(pairs) > len(sample) and 2 * sum(_is_mask(*p) for p in pairs) > len(sample):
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


def key_of(name: str) -> str:
    """What an image and its mask have in common: the name without words such as `_mask`."""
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
