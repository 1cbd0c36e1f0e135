"""Numbering the classes, so that one class has one name and keeps its number."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.beam_jobs.sources.discovery.names import natural_order
from shardline.errors import InputError, suggest
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.tasks.objects.box import EVERY_CLASS
from shardline.text import class_key


class Classes(NamedTuple):
    names: list[str]
    numbers: dict[str, int]
    """For each spelling in the source."""
    findings: list[Finding]

    def numbers_of(self, spellings: pa.ChunkedArray) -> np.ndarray:
        """-1 for a null."""
        places = pc.index_in(spellings, pa.array(self.numbers.keys(), pa.string()))
        return np.array([*self.numbers.values(), -1], np.int32)[places.fill_null(-1).to_numpy()]


def number(
    counts: Counter[str], declared: Sequence[str], earlier: Sequence[str], rename: Mapping[str, str]
) -> Classes:
    """Earlier versions' classes come first, then those declared, then the rest in natural order."""
    declared = [name for name in declared if name != EVERY_CLASS]
    loosely = {class_key(old): new for old, new in rename.items()}
    present = {class_key(name) for name in (*counts, *declared)}
    for old in rename:
        if class_key(old) not in present:
            raise InputError(f'rename: there is no class "{old}". {suggest(old, sorted(counts))}')

    def renamed(name: str) -> str:
        # An exact entry comes first, so that `a` and `A` can be kept apart on request.
        return rename.get(name) or loosely.get(class_key(name), name)

    spellings = defaultdict(list)
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        spellings[class_key(renamed(name))].append(name)
    # Two earlier classes can have one key, if an earlier release told them apart. Both stay.
    ordered, places = list(earlier), {class_key(n): i for i, n in reversed([*enumerate(earlier)])}
    commonest = sorted((renamed(names[0]) for names in spellings.values()), key=natural_order)
    for name in (*map(renamed, declared), *commonest):
        if places.setdefault(class_key(name), len(ordered)) == len(ordered):
            ordered.append(" ".join(name.split()))
    chosen = {key: ordered[place] for key, place in places.items()}
    found = [
        rejects.repaired(
            f'class "{name}"',
            "class spelt in several ways",
            f'Took its {counts[name]:,} label(s) as "{chosen[same]}". If it is another class, '
            "use `rename`.",
        )
        for same, names in spellings.items()
        for name in names
        if len(names) > 1 and name != chosen[same] and renamed(name) == name
    ]
    numbers = {name: places[class_key(renamed(name))] for name in counts}
    return Classes(ordered, numbers, found)
