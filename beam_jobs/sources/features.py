"""Tables of plain numeric and categorical features with a label column."""

import functools
import itertools
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardline.beam_jobs.sources import base, columns, numbers
from shardline.beam_jobs.sources.base import LabelError, Listing
from shardline.beam_jobs.sources.grid import Grid, plain
from shardline.beam_jobs.sources.tree import Tree
from shardline.errors import InputError
from shardline.fileformats import record_keys, rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime import hashing
from shardline.text import fold

MAX_CLASSES = 1000
_ROWS_PER_READER = 50_000
_SAMPLE_ROWS = 200
# Names under which numbers that count up are no measurement, as they could be under `year`.
_COUNTER = re.compile(r"^(n|i|no|nr|row|serial|column1|unnamed\d+)$|(num|number|index|idx|id)$")
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class _Layout(NamedTuple):
    """What each column of a table is for."""

    label: str
    split: str | None
    id: str | None
    named: dict[str, str]
    """Those that `identity` and `time` name."""
    features: list[str]
    numeric: list[str]


def list_examples(tree: Tree, grids: list[Grid]) -> Listing:
    if not any(grid.lines for grid in grids):
        raise InputError(f"{grids[0].name} has no rows that can be read. Check the file.")
    listing = Listing([])
    # The columns have the names and the order of the training table, and all rows have a say.
    first = min(grids, key=lambda one: (base.split_of_file(one.name) != "train", -len(one.lines)))
    for grid in grids:
        grid.columns = {c: grid.columns[columns.require(grid, c)] for c in first.columns}
    whole = first
    if others := [grid for grid in grids if grid is not first]:
        cells = {c: [v for one in (first, *others) for v in one.columns[c]] for c in first.columns}
        whole = Grid(first.name, cells, [line for one in (first, *others) for line in one.lines])
    layout = _layout(tree, whole, listing.notes)
    rows = pa.concat_tables(_rows(tree, grid, layout, listing.findings) for grid in grids)
    if len(rows):
        # `take` copies; a slice would be pickled with the whole table behind it.
        spans = base.chunks(range(len(rows)), _ROWS_PER_READER)
        pieces = (rows.take(np.arange(span.start, span.stop)) for span in spans)
        listing.readers = [reader for piece in pieces for reader in base.already_read([piece])]
    return listing


def _layout(tree: Tree, grid: Grid, notes: list[str]) -> _Layout:
    roles = columns.roles(tree, grid)
    if "split" in roles and not any(base.split_named(str(c)) for c in grid.columns[roles["split"]]):
        del roles["split"]
    label, named = _label_column(grid, roles, notes), columns.split_columns(tree, grid)
    left_out = {label, roles.get("split"), roles.get("id"), *named.values()}
    left_out |= {columns.require(grid, name) for name in tree.data.table.ignore_columns}
    codes = {columns.require(grid, name) for name in tree.data.table.categorical}
    candidates = [column for column in grid.columns if column not in left_out]
    numeric = [c for c in candidates if c not in codes and numbers.mostly_numbers(grid.columns[c])]
    naming = [c for c in candidates if c not in codes and _names_rows(grid, c, c in numeric)]
    numeric = [column for column in numeric if column not in naming]
    if unused := [*filter(None, [roles.get("id")]), *naming]:
        notes.append(f"Not features, as they only name rows: {', '.join(unused)}.")
    if not (kept := [column for column in candidates if column not in naming]):
        raise InputError(
            f"{grid.name} has no column of features or of image files among "
            f"{', '.join(list(grid.columns)[:30])}. Check its separators, and for images give "
            "--columns image=NAME and --images FOLDER."
        )
    ids = (c for c in unused if len(set(map(str, grid.columns[c]))) >= 0.9 * len(grid.lines))
    own_id = max(ids, key=columns.is_named_like_an_id, default=None)
    return _Layout(label, roles.get("split"), own_id, named, kept, numeric)


def _rows(tree: Tree, grid: Grid, layout: _Layout, found: list[Finding]) -> pa.Table:
    """The rows that can be read. The others are added to `found`."""
    parsed = columns.amounts(tree, grid, layout.numeric)
    faults, names = _faults(parsed), [f"{grid.name}:{line}" for line in grid.lines]
    splits = [base.split_of_file(grid.name)] * len(names)
    for row, cell in enumerate(grid.columns[layout.split] if layout.split else ()):
        try:
            splits[row] = base.split_in_cell(cell) or splits[row]
        except LabelError as error:
            faults.setdefault(row, str(error))
    found += (rejects.rejected(names[row], "unreadable row", why) for row, why in faults.items())
    listed = {
        record_keys.FEATURE + name: _feature(grid, name, parsed) for name in layout.features
    } | {
        "name": pa.array(names, pa.string()),
        "label_name": _mapped(_text, grid.columns[layout.label]),
        "split": pa.array(splits, pa.string()),
        "anonymous": pa.repeat(True, len(names)),
    }
    if layout.id:
        ids = hashing.of_texts(map(base.label_text, grid.columns[layout.id]))
        listed["row_id"] = pa.array(hashing.mix(ids, hashing.of_text(plain(layout.id))))
    if layout.named:
        said = [_mapped(base.label_text, grid.columns[c]) for c in layout.named.values()]
        listed["columns"] = pa.StructArray.from_arrays(said, list(layout.named))
    return pa.table(listed).filter(~np.isin(np.arange(len(names)), list(faults)))


def read_rows(tree: Tree, grid: Grid, wanted: Mapping[str, str]) -> dict[str, list[Any]]:
    """The columns that a model takes (`number` or `text`), read just as a build reads them."""
    faults = [finding for finding in grid.findings if finding.action == "rejected"]
    if faults:
        raise InputError(f"{faults[0].file}: {faults[0].reason}")
    grid.columns = {name: grid.columns[columns.require(grid, name)] for name in wanted}
    parsed = columns.amounts(
        tree, grid, [name for name, kind in wanted.items() if kind == "number"]
    )
    for row, fault in _faults(parsed).items():
        raise InputError(f"{grid.name}:{grid.lines[row]}: {fault}")
    return {name: _feature(grid, name, parsed).to_pylist() for name in wanted}


def _feature(grid: Grid, name: str, parsed: Mapping[str, numbers.Amounts]) -> pa.Array:
    if name in parsed:
        return pa.array(parsed[name].values).cast(pa.float32(), safe=False)
    return _mapped(lambda cell: fold(_text(cell)), grid.columns[name])


def _mapped(function: Callable[[Any], str], cells: list[Any]) -> pa.Array:
    """The function of each cell, worked out once for each distinct text."""
    of_text = functools.cache(function)
    return pa.array([of_text(c) if isinstance(c, str) else function(c) for c in cells], pa.string())


def _text(cell: Any) -> str:
    return "" if numbers.is_missing(cell) and cell != "-" else base.label_text(cell)


def _label_column(grid: Grid, roles: dict[str, str], notes: list[str]) -> str:
    *others, last = grid.columns
    label = roles.get("label") or next((c for c in grid.columns if plain(c) == "y"), None) or last
    distinct = len(set(map(str, grid.columns[label])))
    if not others or distinct > max(10, min(MAX_CLASSES, len(grid.lines) // 3)):
        raise InputError(
            f'{grid.name}: "{label}" has {distinct:,} different values in {len(grid.lines):,} '
            "rows, so it does not hold classes. Name the column that does with --columns "
            f"label=NAME. The columns are: {', '.join(list(grid.columns)[:30])}."
        )
    if "label" not in roles:
        notes.append(f'Took "{label}" as the label. To choose another: --columns label=NAME.')
    return label


def _names_rows(grid: Grid, column: str, is_numeric: bool) -> bool:
    """Whether a column is a name, a remark or a serial number, different in most rows.

    In a table that is sorted by class, a serial number would give the class away.
    """
    cells = grid.columns[column]
    if is_numeric:
        texts = [base.label_text(cell) for cell in cells[:_SAMPLE_ROWS]]
        whole = [int(text) for text in texts if text.isdecimal() and len(text) < 30]
        counts_up = sum(b == a + 1 for a, b in itertools.pairwise(whole)) > 0.8 * len(texts)
        is_id = columns.is_named_like_an_id(column) and len(whole) > 0.8 * len(texts)
        if not is_id and not (counts_up and _COUNTER.search(plain(column))):
            return False
    return len(set(map(str, cells))) > max(20, len(cells) / 2)


def _faults(parsed: dict[str, numbers.Amounts]) -> dict[int, str]:
    faults = {}
    for column, (values, others) in parsed.items():
        too_large = np.flatnonzero(np.abs(values) > _FLOAT32_MAX).tolist()
        for row, value in (others | {row: values[row] for row in too_large}).items():
            faults[row] = (
                f'"{column}" is "{value}", not a number that can be stored. Fix the cell or '
                "empty it."
            )
    return faults
