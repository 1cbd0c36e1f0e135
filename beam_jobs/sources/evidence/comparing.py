"""Whether two readings give the same images the same labels."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardline import tasks
from shardline.beam_jobs.indexing import probe
from shardline.beam_jobs.sources.evidence.reading import Reading
from shardline.beam_jobs.sources.interface import Example
from shardline.config.spec import MAX_SIDE
from shardline.imaging import videos
from shardline.tasks import Task
from shardline.text import class_key

# Each is decoded, because its size tells pixels from shares.
_COMPARED = 60


def task_of(reading: Reading) -> Task | None:
    first = next(reading.examples(), None)
    return next((task for task in tasks.ALL if getattr(first, task.field, None) is not None), None)


def classes_of(reading: Reading) -> set[str]:
    """The classes of a sample of its examples."""
    task = task_of(reading)
    return set(_classes(task, _listed(task, [*reading.sample.values()]))) - {""} if task else set()


def has_only_numbers(reading: Reading) -> bool:
    return all(name.isdecimal() for name in classes_of(reading))


def differences(one: Reading, other: Reading) -> tuple[list[str], int]:
    """The images of a sample on which they differ, and the size of that sample."""
    names = sorted(one.sample.keys() & other.sample.keys())
    names, task = names[:: len(names) // _COMPARED + 1], task_of(one)
    if not names or task is None or task is not task_of(other):
        return names, len(names)
    facts = _facts([one.sample[name] for name in names])
    sound = np.flatnonzero(facts["error"].is_null())
    names, facts = [names[row] for row in sound], facts.take(sound)
    tables = [_listed(task, [r.sample[name] for name in names], facts) for r in (one, other)]
    classes = [_classes(task, table) for table in tables]
    numbers = {name: n for n, name in enumerate({*classes[0], *classes[1]} - {""})}
    if has_only_numbers(one) != has_only_numbers(other):
        numbered, named = (0, 1) if has_only_numbers(one) else (1, 0)
        meant = _names_of_numbers(task, tables[numbered], tables[named])
        classes[numbered] = [meant.get(name, name) for name in classes[numbered]]
    numbered_labels = (np.array([numbers.get(name, -1) for name in c], np.int32) for c in classes)
    a, b = (
        task.validate(table, labels, len(numbers))[0].to_pylist()
        for table, labels in zip(tables, numbered_labels, strict=True)
    )
    return [n for n, *rows in zip(names, a, b, strict=True) if task.disagree(*rows)], len(names)


def _facts(examples: Sequence[Example]) -> pa.Table:
    """Videos are not decoded for this. Any size serves to compare labels of one unit."""
    if any(videos.is_video(example.image.path) for example in examples):
        facts = {"height": MAX_SIDE, "width": MAX_SIDE, "orientation": 1}
        return pa.Table.from_pylist([facts] * len(examples), probe.FACTS)
    wanted = [example.image._replace(key=0)._asdict() for example in examples]
    return probe.probe_images(pa.Table.from_pylist(wanted), probe.Keep())


def _listed(task: Task, examples: Sequence[Example], facts: pa.Table | None = None) -> pa.Table:
    """As much of a listed row as a task needs."""
    labels = pa.table(task.to_listed([getattr(e, task.field) for e in examples]), task.listed)
    if facts is None:
        return labels
    columns: dict[str, Any] = {
        "name": pa.array([e.name for e in examples], pa.string()),
        "origin": pa.array([e.origin for e in examples], pa.string()),
        "relative": pa.array([e.relative for e in examples], pa.bool_()),
    }
    for i, side in enumerate(("declared_width", "declared_height")):
        columns[side] = pa.array([e.declared and e.declared[i] for e in examples], pa.float64())
    return pa.table(columns | {n: t[n] for t in (labels, facts) for n in t.column_names})


def _classes(task: Task, listed: pa.Table) -> list[str]:
    return [class_key(name or "") for name in task.class_names(listed)[1].to_pylist()]


def _names_of_numbers(task: Task, numbered: pa.Table, named: pa.Table) -> dict[str, str]:
    """For each class number, the name that its labels have most often. No name is used twice."""
    votes = Counter[tuple[str, str]]()
    for row in range(len(named)):
        both = (_classes(task, table.slice(row, 1)) for table in (numbered, named))
        votes.update(zip(*both, strict=False))
    meant: dict[str, str] = {}
    for (number, name), _ in votes.most_common():
        if name not in meant.values():
            meant.setdefault(number, name)
    return meant
