"""Results that cannot be right, whatever the format that they were read from."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.beam_jobs.indexing.index import Index
from shardline.config.spec import SPLITS, Data
from shardline.dataset import Dataset
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime import storage
from shardline.tasks import Task
from shardline.text import class_key

# What stands in the place of a label that is withheld.
_PLACEHOLDER = re.compile(r"-1|\?|none|unknown|un_?labell?ed|(test_?)?(images?|imgs?)|test|data")
_JSON = re.compile(r"""(?s)\s*(\{\s*["'].*\}|\[\s*[\[{"'].*\]|\[[-\d.\s]+,[-\d.,\s]+\])\s*""")
_FEWEST_CLASSES = 5
_HELD_OUT = range(1, len(SPLITS))


class _Result(NamedTuple):
    task: Task
    classes: Sequence[str]
    tables: Callable[[], Iterable[pa.Table]]
    findings: Sequence[Finding]


def check(index: Index, earlier: Dataset | None, data: Data) -> None:
    """Raises for a fault that the earlier version did not have already."""
    if data.trust or index.listing.render:
        return
    now = _Result(index.task, index.classes, lambda: (t for _, t in index.tables()), index.findings)
    faults = dict(_faults(now))
    if faults and earlier:
        manifest, tables = earlier.manifest, [earlier.read_index()]
        before = _Result(manifest.asked, manifest.classes, lambda: tables, earlier.findings())
        for kind, _ in _faults(before):
            faults.pop(kind, None)
    for cause in faults.values():
        raise InputError(
            f"{data.source}, read as {index.layout.format}, cannot be right: {cause} Nothing was "
            "published. If it is right after all, add --trust."
        )


def without_withheld(
    listed: Sequence[str], task: Task, known: Sequence[str], folder: str
) -> tuple[list[str], list[Finding]]:
    """The files of listed rows, without held-out rows whose label is a placeholder such as -1.

    A label is none if training has it, if it is one of the `known` classes, or if it is a word
    among the real labels of its split, as `unknown` can be. Changed files are written to `folder`.
    """
    by_split: dict[int, set[str]] = {}
    for rows in map(storage.read_table, listed):
        owner, names = task.class_names(rows)
        split = rows["source_split"].fill_null(0).to_numpy().clip(0)[owner]
        for number in np.unique(split).tolist():
            by_split.setdefault(number, set()).update(
                names.filter(split == number).unique().drop_null().to_pylist()
            )
    real = set(map(class_key, (*by_split.get(0, ()), *known)))
    withheld = [
        name
        for names in (by_split.get(number, ()) for number in _HELD_OUT if 0 in by_split)
        for name in names
        if (key := class_key(name)) not in real and _PLACEHOLDER.fullmatch(key)
        if key == "-1" or len(names) == 1
    ]
    kept, found = list(listed), list[Finding]()
    for i, rows in enumerate(map(storage.read_table, listed) if withheld else ()):
        owner, names = task.class_names(rows)
        gone = np.isin(np.arange(len(rows)), owner[np.asarray(pc.is_in(names, pa.array(withheld)))])
        reason = f'Its label, "{withheld[0]}", is no class in train, so the real one is withheld.'
        found += (rejects.unlabelled(n, reason) for n in rows["name"].filter(gone).to_pylist())
        kept[i] = f"{folder}/{i}.arrow"
        storage.write_table(kept[i], rows.filter(~gone), durable=False)
    return kept, found


def _faults(result: _Result) -> Iterator[tuple[str, str]]:
    """The kind of each, and its cause and remedy."""
    counts = np.zeros((len(SPLITS), len(result.classes)), np.int64)
    for rows in result.tables():
        owner, classes = result.task.labels(rows)
        split = rows["source_split"].to_numpy()[owner]
        for number in range(len(SPLITS)):
            inside = split == number if number else ~np.isin(split, _HELD_OUT)
            counts[number] += np.bincount(classes[inside], minlength=len(result.classes))

    def names(chosen: np.ndarray) -> list[str]:
        return [result.classes[number] for number in np.flatnonzero(chosen)]

    present = names(counts.any(axis=0))
    if text := next(filter(_JSON.fullmatch, present), None):
        yield (
            "json",
            (
                f"a class is called {text[:80]}, which is a structure and not a name. Export the "
                "labels as COCO, or name the column of classes with --columns label=NAME."
            ),
        )
    yield from result.task.implausible(result.tables(), result.findings, present)
    if len(present) >= _FEWEST_CLASSES and len(present) > 0.8 * counts.sum():
        yield (
            "classes",
            (
                f"{counts.sum():,} labels have {len(present):,} different classes, such as "
                f"{_some(present)}, so they are names or amounts. Say where the classes are, with "
                "--columns label=NAME or --class-from."
            ),
        )
    for number in _HELD_OUT if counts[0].any() else ():
        lacking = (counts[number] > 0) & (counts[0] == 0)
        if 2 * counts[number, lacking].sum() > counts[number].sum():
            yield (
                SPLITS[number],
                (
                    f"most labels in {SPLITS[number]} have classes that train lacks: "
                    f"{_some(names(lacking))}, where train has {_some(names(counts[0]))}. "
                    "Match them with --rename OLD=NEW, or leave the split out with --exclude."
                ),
            )


def _some(classes: Sequence[str]) -> str:
    return ", ".join(f'"{name[:40]}"' for name in classes[:3])
