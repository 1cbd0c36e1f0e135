"""What each column of a table of features is for."""

import itertools
import re
from dataclasses import dataclass

from shardline.beam_jobs.sources import label_texts
from shardline.beam_jobs.sources.discovery.names import plain
from shardline.beam_jobs.sources.discovery.splits import split_named
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.parsing import label_text
from shardline.beam_jobs.sources.tables import cells, columns, label_columns, numbers
from shardline.beam_jobs.sources.tables.files.table_file import TableFile
from shardline.beam_jobs.sources.tables.label_columns import LabelColumns
from shardline.errors import InputError
from shardline.tasks.multilabel import Multilabel
from shardline.tasks.regression import Regression

_SAMPLE_ROWS = 200
# Names under which numbers that count up are no measurement, as they could be under `year`.
_COUNTER = re.compile(r"^(n|i|no|nr|row|serial|column1|unnamed\d+)$|(num|number|index|idx|id)$")


@dataclass(frozen=True)
class FeatureColumns:
    label: str | None
    label_columns: LabelColumns | None
    """Those that give the labels, if no one column does."""
    split: str | None
    id: str | None
    named: dict[str, str]
    """Those that `identity` and `time` name."""
    features: list[str]
    numeric: list[str]
    notes: list[str]
    """The guesses that the user is told of."""


def guess(tree: Tree, table: TableFile, withheld: str | None) -> FeatureColumns:
    """`withheld` is the one column that a test table lacks."""
    roles = columns.roles(tree, table)
    said = cells.values(table.columns[roles["split"]]) if "split" in roles else []
    if "split" in roles and not any(split_named(str(cell)) for cell in said):
        del roles["split"]
    if withheld and "label" not in roles:
        values = set(map(label_text, table.head(withheld, _SAMPLE_ROWS)))
        is_known = values & {*tree.classes} or tree.task in (Multilabel.name, Regression.name)
        withheld = withheld if not tree.classes or is_known else None
    several, named = label_columns.named(tree, table), columns.split_columns(tree, table)
    label = None if several else _label_column(tree, table, roles.get("label"), withheld)
    notes = []
    if label and label != roles.get("label"):
        notes.append(f'Took "{label}" as the label. To choose another: --columns label=NAME.')
    left_out = {label, roles.get("split"), roles.get("id"), *named.values()}
    left_out |= {*(several.names if several else ())}
    left_out |= {columns.require(table, name) for name in tree.data.table.ignore_columns}
    codes = {columns.require(table, name) for name in tree.data.table.categorical}
    candidates = [column for column in table.columns if column not in left_out]
    numeric = [c for c in candidates if c not in codes and numbers.mostly_numbers(table.columns[c])]
    naming = [c for c in candidates if c not in codes and _names_rows(table, c, c in numeric)]
    numeric = [column for column in numeric if column not in naming]
    if unused := [*filter(None, [roles.get("id")]), *naming]:
        notes.append(f"Not features, as they only name rows: {', '.join(unused)}.")
    if not (kept := [column for column in candidates if column not in naming]):
        raise InputError(
            f"{table.name} has no column of features or of image files among "
            f"{', '.join(list(table.columns)[:30])}. Check its separators, and for images give "
            "--columns image=NAME and --images FOLDER."
        )
    ids = (c for c in unused if cells.distinct(table.columns[c]) >= 0.9 * len(table.lines))
    own_id = max(ids, key=columns.is_named_like_an_id, default=None)
    return FeatureColumns(label, several, roles.get("split"), own_id, named, kept, numeric, notes)


def _label_column(tree: Tree, table: TableFile, usual: str | None, withheld: str | None) -> str:
    *others, last = table.columns
    is_guess = "label" not in tree.data.table.columns
    if usual and is_guess and tree.task == Regression.name:
        usual = usual if numbers.mostly_numbers(table.columns[usual]) else None
    label = usual or withheld or next((c for c in table.columns if plain(c) == "y"), last)
    distinct = cells.distinct(table.columns[label])
    is_many = label_texts.too_many_for_classes(distinct, len(table.lines))
    if not others or (is_many and not _has_other_labels(tree, table, label)):
        raise InputError(
            f'{table.name}: "{label}" has {distinct:,} different values in {len(table.lines):,} '
            "rows, so it does not hold classes. Name the column that does with --columns "
            f"label=NAME. The columns are: {', '.join(list(table.columns)[:30])}."
        )
    return label


def _has_other_labels(tree: Tree, table: TableFile, column: str) -> bool:
    """Whether the column holds amounts or lists of classes."""
    if tree.task != "auto":
        return tree.task in (Multilabel.name, Regression.name)
    if label_columns.has_amounts(tree, table, column):
        return True
    return label_texts.are_lists(cells.mapped(label_text, table.columns[column]).unique())


def _names_rows(table: TableFile, column: str, is_numeric: bool) -> bool:
    """Whether a column is a name, a remark or a serial number, different in most rows.

    In a table that is sorted by class, a serial number would give the class away.
    """
    if is_numeric:
        texts = [label_text(cell) for cell in table.head(column, _SAMPLE_ROWS)]
        whole = [int(text) for text in texts if text.isdecimal() and len(text) < 30]
        counts_up = sum(b == a + 1 for a, b in itertools.pairwise(whole)) > 0.8 * len(texts)
        is_id = columns.is_named_like_an_id(column) and len(whole) > 0.8 * len(texts)
        if not is_id and not (counts_up and _COUNTER.search(plain(column))):
            return False
    return cells.distinct(table.columns[column]) > max(20, len(table.lines) / 2)
