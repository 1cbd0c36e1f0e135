"""The index of a source: a small checked row for each example.

The rows stay in parts on the driver's own disk, which are mapped: only the columns used are read.
The driver holds one part, or a few narrow columns of all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from shardline.beam_jobs.indexing.levels import Scale
from shardline.beam_jobs.sources.interface import Layout, Listing
from shardline.fileformats.rejects import Finding
from shardline.runtime import storage
from shardline.splitting import exports
from shardline.tasks import Task
from shardline.tasks.task import Labels


@dataclass(frozen=True)
class Index:
    parts: Sequence[str]
    layout: Layout[Any]
    listing: Listing
    task: Task
    features: dict[str, Literal["number", "text"]]
    """For table rows, each column as `number` or `text`. Images have none."""
    classes: list[str]
    findings: Sequence[Finding]
    examples: int
    scale: Scale = Scale()  # noqa: RUF009

    @property
    def task_name(self) -> str:
        return str(self.task.name_for_tables) if self.features else self.task.name

    def tables(self) -> Iterator[tuple[slice, pa.Table]]:
        """Each part, with the rows of the whole that it holds."""
        start = 0
        for table in map(storage.read_table, self.parts):
            yield slice(start, start := start + len(table)), table

    def column(self, name: str) -> np.ndarray:
        return read_column(self.parts, name)

    def is_identified(self) -> bool:
        """Whether the spec or the source gives most examples an identity."""
        return bool(self.column("identified").mean() > 0.5)

    def knows_subjects(self) -> bool:
        """Whether those identities say who or what is shown, and do not only tie copies."""
        tables = (table for _, table in self.tables())
        return self.is_identified() and not exports.tie_most(tables, self.examples)

    def take(self, rows: np.ndarray, columns: Sequence[str] | None = None) -> pa.Table:
        """The given rows, in the order given."""
        order = np.argsort(rows, kind="stable")
        pieces = []
        for span, table in self.tables():
            first, last = np.searchsorted(rows[order], [span.start, span.stop])
            chosen = table.select(columns) if columns else table
            pieces.append(chosen.take(rows[order[first:last]] - span.start))
        return pa.concat_tables(pieces).take(np.argsort(order))

    def names(self, chosen: np.ndarray) -> list[str]:
        """The names of the rows where `chosen` [N] is true."""
        return self.take(np.flatnonzero(chosen), ["name"])["name"].to_pylist()

    def labels(self) -> Iterator[Labels]:
        """The labels of one part at a time, by their rows in the whole."""
        for span, table in self.tables():
            owner, classes = self.task.labels(table)
            yield Labels(owner + span.start, classes)

    def strata(self) -> Iterator[Labels]:
        """What splits are stratified by, in the same form."""
        return self.task.strata(table for _, table in self.tables())


def read_column(paths: Sequence[str], name: str, default: int | None = None) -> np.ndarray:
    def of(path: str) -> np.ndarray:
        column = storage.read_table(path)[name]
        column = column if default is None else column.fill_null(default)
        return np.array(column.to_numpy())  # A copy, so that the file is unmapped again.

    return np.concatenate([of(path) for path in paths])
