"""Applying corrections to an index.

Splits are assigned on the source's own labels, with the dropped examples still in, so that no
correction can move any example.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardline.beam_jobs.corrections import finding
from shardline.beam_jobs.indexing.index import Index
from shardline.beam_jobs.writing.placement import Placement
from shardline.config.spec import Data
from shardline.errors import InputError, suggest
from shardline.fileformats import rejects
from shardline.fileformats.corrections import Change, Correction, CorrectionError
from shardline.runtime import hashing, storage
from shardline.splitting import groups
from shardline.splitting.groups import NOWHERE
from shardline.tasks import Task
from shardline.text import class_key

Row = dict[str, Any]
_DROP = Change("drop")


@dataclass(frozen=True)
class Corrected:
    index: Index
    """With the same rows in the same order."""
    dropped: Sequence[int] = ()

    def without_dropped(self, placement: Placement) -> Placement:
        if not self.dropped:
            return placement
        split = placement.split.copy()
        split[list(self.dropped)] = NOWHERE
        if emptied := set(np.unique(placement.split)) - {NOWHERE, *np.unique(split)}:
            raise InputError(
                f"The corrections drop all of {placement.names[min(emptied)]}. Keep some of it, or "
                "leave those examples out with `exclude` and build with --resplit."
            )
        leaked = placement.leaked and int(groups.leaked(placement.group, split).sum())
        return replace(placement, split=split, leaked=leaked)


def apply(corrections: Mapping[int, Correction], index: Index, data: Data, work: str) -> Corrected:
    """The lines are applied from the top, and each that changes something becomes a finding."""
    if not corrections:
        return Corrected(index)
    targets = finding.rows_of(corrections, index, str(data.corrections))
    numbers = sorted({number for numbers in targets.values() for number in numbers})
    rows = dict(zip(numbers, index.take(np.array(numbers, int)).to_pylist(), strict=True))
    classes = {class_key(name): name for name in index.classes}
    for old, new in data.rename.items():
        classes.setdefault(class_key(old), classes.get(class_key(new), new))
    found, changed, dropped, labelled = [], dict[int, Row](), set[int](), dict[int, str]()
    for line, correction in corrections.items():
        try:
            change = _with_known_class(correction.change, classes, index.task)
            for number in (number for number in targets[line] if number not in dropped):
                row = rows[number]
                if change == _DROP:
                    dropped.add(number)
                    found.append(
                        rejects.ignored(row["name"], rejects.DROPPED, "As a correction asks.")
                    )
                    continue
                is_whole = change.action == "label" and not change.box
                if is_whole and labelled.setdefault(number, change.label) != change.label:
                    raise CorrectionError(f'a line above labels it "{labelled[number]}". Keep one.')
                labels, said = index.task.corrected(row, change, index.classes)
                if any(row[name] != value for name, value in labels.items()):
                    changed[number] = rows[number] = row | labels
                    found.append(rejects.repaired(row["name"], rejects.CORRECTED, said))
        except CorrectionError as error:
            raise InputError(f"{data.corrections}:{line}: {correction.example}: {error}") from None
    parts = _rewritten(index, changed, work)
    return Corrected(
        replace(index, parts=parts, findings=[*index.findings, *found]), sorted(dropped)
    )


def _with_known_class(change: Change, classes: Mapping[str, str], task: Task) -> Change:
    """The word `drop` in place of a label is the action, unless a class has that name."""
    key = class_key(change.label)
    says_drop = change.action == "label" and key == "drop" and key not in classes
    if change.action == "drop" or says_drop:
        if change.box:
            raise CorrectionError(
                "`drop` is for a whole example. Clear the box, or write `remove` for just that box."
            )
        return _DROP
    if task.labels_are_amounts:
        return change
    if key and key not in classes:
        hint = suggest(change.label, dict.fromkeys(classes.values()))
        raise CorrectionError(f'there is no class "{change.label}". {hint}')
    return change._replace(label=classes.get(key, ""))


def _rewritten(index: Index, changed: Mapping[int, Row], work: str) -> list[str]:
    """The index's parts, with new ones in place of those that have changed rows."""
    parts = list(index.parts)
    for i, (span, table) in enumerate(index.tables()):
        if not (own := [number for number in changed if span.start <= number < span.stop]):
            continue
        new = pa.Table.from_pylist([changed[number] for number in own], table.schema)
        labels = hashing.of_rows(new.select(index.task.indexed.names))
        signatures = hashing.mix(new["signature"].to_numpy(), labels)
        place = table.schema.get_field_index("signature")
        new = new.set_column(place, table.schema.field(place), [signatures])
        order = np.arange(len(table))
        order[np.subtract(own, span.start)] = len(table) + np.arange(len(own))
        parts[i] = f"{work}/index/{i}-corrected.arrow"
        storage.write_table(parts[i], pa.concat_tables([table, new]).take(order), durable=False)
    return parts
