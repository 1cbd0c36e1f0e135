"""Which mask file belongs to which image."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from shardline.beam_jobs.sources.discovery.masks import key_of

# Masks of classes are preferred to masks that number the objects or are only for looking at.
_SECOND_BEST = re.compile(r"(?i)object|instance|colou?r|visuali[sz]|overlay|2nd|manual2")
_SPLIT = re.compile(r"(?i)train|val|test")


class Pairs(NamedTuple):
    masks: dict[str, list[str]]
    """By image. It should have one."""
    strays: list[str]
    """Masks that have no image, or several that fit equally well."""


def pair(images: Iterable[str], masks: Iterable[str]) -> Pairs:
    """Of images with the mask's name, it belongs to the one whose path is most like its own."""
    by_key, by_image, strays = defaultdict(list), defaultdict(list), []
    for name in images:
        by_key[key_of(name)].append(name)
    # Where each of many folders has an `image.png`, only those nearby are looked at.
    by_folder = defaultdict(list)
    for key, names in by_key.items():
        for name in names if len(names) > 1 else ():
            for folder in _folders(name):
                by_folder[key, folder].append(name)
    for mask in sorted(masks):
        key = key_of(mask)
        groups = (by_folder[key, f] for f in _folders(mask) if (key, f) in by_folder)
        if image := _likeliest(mask, min(groups, key=len, default=by_key.get(key, []))):
            by_image[image].append(mask)
        else:
            strays.append(mask)
    return Pairs({image: _best(found) for image, found in sorted(by_image.items())}, strays)


def _folders(name: str) -> set[str]:
    """With the splits that they begin with, so that `trainannot` is like `train`."""
    folders = name.split("/")[:-1]
    return {*folders, *(found[0].lower() for found in map(_SPLIT.match, folders) if found)}


def _likeliest(mask: str, images: Collection[str]) -> str | None:
    if len(images) < 2:
        return next(iter(images), None)
    own = _folders(mask)
    nearness = {name: (len(own & _folders(name)), -len(own ^ _folders(name))) for name in images}
    first, second = sorted(nearness, key=nearness.__getitem__, reverse=True)[:2]
    return first if nearness[first] > nearness[second] else None


def _best(masks: list[str]) -> list[str]:
    doubts = [len(_SECOND_BEST.findall(name)) for name in masks]
    return [name for name, count in zip(masks, doubts, strict=True) if count == min(doubts)]
