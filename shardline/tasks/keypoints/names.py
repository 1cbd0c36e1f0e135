"""The names of a dataset's points: their order, and which is the mirror image of which."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.errors import InputError
from shardline.tasks.task import Skeleton
from shardline.text import class_key

MAX_POINTS = 1000
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")
# A word that may stand for a side: a number, as in `corner2`, or initials, as in `paw_LH`.
_MAYBE_A_SIDE = re.compile(r"\d+|[a-z]|[lr][a-z]|[a-z][lr]")


def of_source(
    listed: Iterable[pa.Table], earlier: Sequence[str], mirrors: Mapping[str, str]
) -> Skeleton:
    """Earlier versions' points keep their places. `mirrors` are the pairs that the source gives."""
    places: dict[str, tuple[str, int]] = {}
    for one in (one for rows in listed for one in _places(rows)):
        place = one["owner_min"] or "", one["place_max"]
        known = places.get(one["name"], place)
        places[one["name"]] = min(place[0], known[0]), max(place[1], known[1])
    by_key: dict[str, str] = {}
    for name in (*earlier, *sorted(places, key=lambda name: (places[name], name))):
        by_key.setdefault(class_key(name), name)
    if len(names := tuple(by_key.values())) > MAX_POINTS:
        raise InputError(
            f"The points have {len(names):,} different names, and up to {MAX_POINTS:,} are "
            "possible. Give the same part of each object the same name."
        )
    if all(mirrors.get(name) in names for name in names):
        return Skeleton(names, tuple(names.index(mirrors[name]) for name in names))
    return Skeleton(names, tuple(mirrored_by_names(names)))


def mirrored_by_names(names: Sequence[str]) -> list[int]:
    """Empty unless the names say left and right, all such pair up, and no other is in doubt."""
    words = [tuple(word.lower() for word in _WORD.findall(_spaced(name))) for name in names]
    if len(names) == 1:
        return [] if _OTHER_SIDE.keys() & words[0] else [0]
    numbers = {own: number for number, own in enumerate(words)}
    mirrored = [numbers.get(tuple(_OTHER_SIDE.get(w, w) for w in own), -1) for own in words]
    middle = [own for number, own in enumerate(words) if mirrored[number] == number]
    is_doubtful = any(_MAYBE_A_SIDE.fullmatch(word) for own in middle for word in own)
    # `lwrist` and `rwrist`
    is_doubtful |= any((f"r{own[0][1:]}", *own[1:]) in numbers for own in middle if _starts_l(own))
    is_sound = -1 not in mirrored and len(middle) < len(numbers) == len(names)
    return mirrored if is_sound and not is_doubtful else []


def _starts_l(words: Sequence[str]) -> bool:
    return bool(words) and words[0].startswith("l")


def _spaced(name: str) -> str:
    """`leftear` as `left ear`."""
    return re.sub(r"(?i)(left|right)", r" \1 ", name)


def _places(listed: pa.Table) -> list[dict[str, Any]]:
    """For each name, the first class that has it and the last place that it has in an object."""
    rows = listed.filter(listed["point_names"].is_valid())
    counts = pc.list_flatten(rows["point_counts"]).to_numpy()
    owner = np.repeat(np.arange(len(counts)), counts)
    points = {
        "name": pc.list_flatten(rows["point_names"]),
        "owner": pc.list_flatten(rows["class_names"]).take(owner),
        "place": np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner],
    }
    asked = [("owner", "min"), ("place", "max")]
    return pa.table(points).group_by("name").aggregate(asked).to_pylist()
