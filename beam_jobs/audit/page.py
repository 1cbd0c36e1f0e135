"""The audit's page: every group that leaks, with its images side by side."""

import functools
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from shardline.beam_jobs.audit import summary
from shardline.beam_jobs.audit.tracing import IDENTITY, KINDS, Found, Pairs
from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.indexing.index import Index
from shardline.imaging import aligning, drawing
from shardline.reports import pages
from shardline.splitting import groups

# These keep the page under about 15 MB.
MOST_LEAKS, MOST_PICTURED_LEAKS, MOST_OTHER_PAIRS = 10_000, 500, 50
_SIDE, _QUALITY = 240, 70


class Figure(NamedTuple):
    picture: str | None
    caption: str


class Shown(NamedTuple):
    kind: str
    figures: list[Figure]


class Group(NamedTuple):
    kinds: list[str]
    examples: dict[str | None, int]
    """In each split."""
    leaks: list[Shown]


def render(index: Index, found: Found, result: dict[str, Any]) -> str:
    others = {"Conflicting labels": found.conflicts, "Copies within a split": found.within}
    return pages.render(
        "audit.html",
        result=result,
        splits=[
            [name, split["examples"], split["leaked"], ", ".join(split["missing_classes"])]
            for name, split in result["splits"].items()
        ],
        pairs=[[kind, *counts.values()] for kind, counts in result["pairs"].items()],
        groups=_groups(index, found),
        others={
            title: (
                len(pairs.rows),
                _shown(index, _closest(pairs), np.ones(MOST_OTHER_PAIRS, bool)),
            )
            for title, pairs in others.items()
        },
        most_leaks=MOST_LEAKS,
        most_pictured=MOST_PICTURED_LEAKS,
    )


def _closest(pairs: Pairs) -> Pairs:
    return pairs.take(np.argsort(pairs.kinds, kind="stable")[:MOST_OTHER_PAIRS])


def _groups(index: Index, found: Found) -> list[Group]:
    """The largest first. Within the limits, the groups take turns to show a leak."""
    leaks = found.leaks.take(np.argsort(found.leaks.kinds, kind="stable"))
    group = found.group[leaks.rows[:, 0]]
    order = np.lexsort((group, -np.bincount(group)[group]))
    leaks, group = leaks.take(order), group[order]
    turn = np.argsort(np.argsort(groups.occurrences(group), kind="stable"))
    leaks, group, turn = leaks.take(kept := turn < MOST_LEAKS), group[kept], turn[kept]
    members: dict[int, list[Shown]] = {}
    for number, shown in zip(
        group.tolist(), _shown(index, leaks, turn < MOST_PICTURED_LEAKS), strict=True
    ):
        members.setdefault(number, []).append(shown)
    by_group, split = np.argsort(found.group, kind="stable"), index.column("source_split")
    starts = np.append(0, np.bincount(found.group).cumsum())
    return [
        Group(
            [kind for kind, _ in Counter(one.kind for one in shown).most_common()],
            summary.by_split(split[by_group[starts[number] : starts[number + 1]]]),
            shown,
        )
        for number, shown in members.items()
    ]


def _shown(index: Index, pairs: Pairs, pictured: np.ndarray) -> list[Shown]:
    numbers, places = groups.number(pairs.rows.ravel())
    rows, shown = index.take(numbers).to_pylist(), []

    @functools.lru_cache(maxsize=64)
    def tile(place: int) -> Image.Image:
        (content,) = references.read_checked([row := rows[place]])
        image = references.source_image(row, content, index.scale.levels, at_least=_SIDE // 2)
        return drawing.tile(image, index.task.marks(row, index.classes))

    def caption(row: dict[str, Any]) -> str:
        label = f" ({text})" if (text := index.task.caption(row, index.classes)) else ""
        return f"{summary.split_name(row['source_split']) or 'no split'}: {row['name']}{label}"

    for i, (ends, kind) in enumerate(zip(places.reshape(-1, 2).tolist(), pairs.kinds, strict=True)):
        pictures: list[str | None] = [None, None]
        if pictured[i] and not index.features:
            tiles = tile(ends[0]), tile(ends[1])
            if kind < IDENTITY:
                tiles = aligning.side_by_side(*tiles, pairs.maps[i], _SIDE)
            pictures = [drawing.data_uri(one, "jpeg", _QUALITY) for one in tiles]
        figures = [Figure(p, caption(rows[end])) for p, end in zip(pictures, ends, strict=True)]
        shown.append(Shown(KINDS[kind], figures))
    return shown
