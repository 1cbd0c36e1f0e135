"""Labels in several columns of a table: numbers to predict, or a yes or no for each class."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.beam_jobs.sources import label_texts
from shardline.beam_jobs.sources.discovery.names import plain
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.parsing import label_text
from shardline.beam_jobs.sources.tables import cells, columns, numbers
from shardline.beam_jobs.sources.tables.files.table_file import TableFile
from shardline.tasks import lists, multilabel, regression
from shardline.tasks.multilabel import Multilabel
from shardline.tasks.regression import Regression

_SAMPLE_ROWS = 200
_PREFIXES = (multilabel.COLUMN_PREFIX, regression.COLUMN_PREFIX)
_FLAGS = {"1": 1.0, "true": 1.0, "yes": 1.0, "0": 0.0, "-1": 0.0, "false": 0.0, "no": 0.0}


@dataclass(frozen=True)
class LabelColumns:
    names: dict[str, str]
    """By column, its class or target."""
    are_flags: bool

    @property
    def declared(self) -> list[str]:
        """Targets keep the order of their columns."""
        return [] if self.are_flags else list(self.names.values())


def named(tree: Tree, table: TableFile) -> LabelColumns | None:
    """Those that the `targets` setting names, or that have the prefixes which `convert` writes."""
    if given := [columns.require(table, name) for name in tree.data.table.targets]:
        are_flags = len(given) > 1 and tree.task != Regression.name
        return _own_names(given, are_flags and _flags_among(table, given) == given)
    for prefix in () if "label" in tree.data.table.columns else _PREFIXES:
        if names := {c: c.removeprefix(prefix) for c in table.columns if c.startswith(prefix)}:
            return LabelColumns(names, prefix == multilabel.COLUMN_PREFIX)
    return None


def one_hot(table: TableFile, free: Sequence[str]) -> LabelColumns | None:
    """The columns of 0 and 1, if there is one for each class and most rows have a single 1."""
    flags = _flags_among(table, free)
    ones = np.sum(
        [_flags(table.head(column, _SAMPLE_ROWS)).values == 1 for column in flags], axis=0
    )
    return _own_names(flags, True) if len(flags) > 1 and np.mean(ones == 1) > 0.5 else None


def by_their_values(tree: Tree, table: TableFile, free: Sequence[str]) -> LabelColumns | None:
    """Of a table of images: its yes-or-no columns or its numbers, unless others could be meant."""
    flags = _flags_among(table, free)
    free = [c for c in free if plain(c) != "identity" and not columns.is_named_like_an_id(c)]
    numeric = [column for column in free if numbers.mostly_numbers(table.columns[column])]
    amounts = [column for column in numeric if column not in flags]
    if tree.task == Regression.name and len(amounts) == 1:
        return _own_names(amounts, False)
    if len(flags) > 1 and (tree.task == Multilabel.name or not amounts):
        return _own_names(flags, True)
    # Without a header, four numbers may be a box.
    if not numeric or tree.task == Multilabel.name or (table.lacks_header and len(numeric) > 3):
        return None
    if tree.task == Regression.name or len(free) == 1:
        return _own_names(numeric, False)
    is_clear = numeric == free or (table.lacks_header and numeric == free[:1])
    is_clear = is_clear and not flags and any(has_amounts(tree, table, c) for c in numeric)
    return _own_names(numeric, False) if is_clear else None


def has_amounts(tree: Tree, table: TableFile, column: str) -> bool:
    tally = pc.value_counts(cells.mapped(label_text, table.columns[column]))
    texts, counts = tally.field("values"), tally.field("counts").to_numpy()
    return label_texts.are_amounts(texts, counts, column, tree.data.table.decimal)


def _own_names(chosen: Sequence[str], are_flags: bool) -> LabelColumns:
    return LabelColumns({column: column for column in chosen}, are_flags)


def _flags_among(table: TableFile, candidates: Sequence[str]) -> list[str]:
    """The columns whose cells say yes or no, but for a few that are empty."""

    def has_flags(column: str) -> bool:
        sample = list(map(_flag_text, table.head(column, _SAMPLE_ROWS)))
        said, is_filled = set(sample) - {""}, 2 * sample.count("") < len(sample)
        return is_filled and said <= _FLAGS.keys() and not {"0", "-1"} <= said

    return list(filter(has_flags, candidates))


def read(
    tree: Tree, table: TableFile, chosen: LabelColumns
) -> tuple[dict[str, pa.Array], np.ndarray, dict[int, str]]:
    """The listed columns of labels, [N] which rows have none, and by row the faults."""
    names, count, faults = pa.array(chosen.names.values()), len(table.lines), dict[int, str]()
    marks = {} if chosen.are_flags else columns.decimal_marks(tree, table, list(chosen.names))
    values = np.empty((count, len(names)), np.float32 if chosen.are_flags else np.float64)
    for i, column in enumerate(chosen.names):
        if chosen.are_flags:
            values[:, i], others = _flags(table.columns[column])
        else:
            values[:, i], others = columns.amounts(table, column, marks[column])
        for row, cell in others.items():
            wanted = "0 or 1" if chosen.are_flags else "a number"
            faults[row] = f'"{column}" is "{cell}", not {wanted}. Fix the cell.'
    is_empty = np.asarray(np.isnan(values).all(axis=1))
    if chosen.are_flags:
        for row in np.flatnonzero(np.isnan(values).any(axis=1) & ~is_empty).tolist():
            faults.setdefault(row, "some of its class columns are empty. Write 0 or 1 in each.")
        owner, places = np.nonzero(values == 1)
        return {"tag_names": lists.gathered(owner, names.take(places), count)}, is_empty, faults
    owner, places = np.divmod(np.arange(values.size), len(names))
    listed = {
        "target_names": lists.gathered(owner, names.take(places), count),
        "target_values": lists.gathered(owner, values.ravel(), count),
    }
    return listed, is_empty, faults


def _flags(column: cells.Column) -> numbers.Amounts:
    coded = cells.mapped(_flag_text, column).dictionary_encode()
    texts, places = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    values = np.array([_FLAGS.get(text, math.nan) for text in texts])[places]
    unread = np.flatnonzero(np.isnan(values)).tolist()
    return numbers.Amounts(values, {row: text for row in unread if (text := texts[places[row]])})


def _flag_text(cell: object) -> str:
    return "" if numbers.is_missing(cell) else re.sub(r"[.,]000$", "", label_text(cell)).lower()
