"""Numbering the classes, so that one class has one name and keeps its number."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shardline.beam_jobs.sources.base import natural_order
from shardline.beam_jobs.sources.text import fold
from shardline.errors import InputError, suggest
from shardline.fileformats import rejects as findings
from shardline.fileformats.rejects import Finding


class Classes(NamedTuple):
    names: list[str]
    numbers: dict[str, int]
    """For each spelling in the source."""
    findings: list[Finding]


def key(name: str) -> str:
    """A class name as it is compared."""
    return fold(" ".join(name.split()))


def number(
    counts: Counter[str], declared: Sequence[str], earlier: Sequence[str], rename: Mapping[str, str]
) -> Classes:
    """Earlier versions' classes come first, then those declared, then the rest in natural order."""
    loosely = {key(old): new for old, new in rename.items()}
    present = {key(name) for name in (*counts, *declared)}
    for old in rename:
        if key(old) not in present:
            raise InputError(f'rename: there is no class "{old}". {suggest(old, sorted(counts))}')

    def renamed(name: str) -> str:
        # An exact entry comes first, so that `a` and `A` can be kept apart on request.
        return rename.get(name) or loosely.get(key(name), name)

    spellings = defaultdict(list)
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        spellings[key(renamed(name))].append(name)
    chosen: dict[str, str] = {}
    commonest = sorted((renamed(names[0]) for names in spellings.values()), key=natural_order)
    for name in (*earlier, *map(renamed, declared), *commonest):
        chosen.setdefault(key(name), " ".join(name.split()))
    places = {name: place for place, name in enumerate(chosen)}
    found = [
        findings.repaired(
            f'class "{name}"',
            "class spelt in several ways",
            f'Took its {counts[name]:,} label(s) as "{chosen[same]}". If it is another class, '
            "use `rename`.",
        )
        for same, names in spellings.items()
        for name in names
        if len(names) > 1 and name != chosen[same] and renamed(name) == name
    ]
    numbers = {name: places[key(renamed(name))] for name in counts}
    return Classes(list(chosen.values()), numbers, found)
