"""Tables of plain numeric and categorical features with a label column."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardline import hashing, records
from shardline.beam_jobs import findings
from shardline.beam_jobs.sources import base, columns, numbers
from shardline.beam_jobs.sources.base import LabelError, Listing
from shardline.beam_jobs.sources.grid import Grid, plain
from shardline.beam_jobs.sources.tree import Tree, fold
from shardline.errors import InputError
from shardline.splitting import groups

MAX_CLASSES = 1000
_ROWS_PER_READER = 50_000
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def rows_table(
    values: Mapping[str, Sequence[Any]],
    labels: Sequence[str],
    names: Sequence[str],
    **others: Sequence[Any],
) -> pa.Table:
    """Listed rows from columns of floats or text.

    Equal rows count as copies, unless over a tenth of the rows repeat another: then the features
    are too coarse to tell examples apart, and equal rows are chance.
    """
    content = {
        records.FEATURE + name: pa.array(c, pa.string() if isinstance(c[0], str) else pa.float32())
        for name, c in values.items()
    }
    hashes = hashing.of_rows(pa.table(dict(sorted(content.items()))))
    distinct, number = groups.number(hashes)
    if len(distinct) < 0.9 * len(hashes):
        hashes = hashing.mix(hashes, hashing.of_texts(labels))
        number = groups.number(hashes)[1]
        order = np.argsort(number, kind="stable")
        occurrence = np.arange(len(order)) - np.searchsorted(number[order], number[order])
        hashes[order] = hashing.mix(occurrence, hashes[order])
    listed = {"name": names, "label_name": labels, "hash": hashes, "checksum": hashes}
    return pa.table(content | listed | others | {"anonymous": np.ones(len(names), bool)})


def list_examples(tree: Tree, grids: list[Grid]) -> Listing:
    first, listing = grids[0], Listing([])
    if not any(grid.lines for grid in grids):
        raise InputError(f"{first.name} has no rows that can be read. Check the file.")
    roles = columns.roles(tree, first)
    if "split" in roles and not any(
        base.split_named(str(c)) for c in first.columns[roles["split"]]
    ):
        del roles["split"]
    label = _label_column(first, roles, listing.notes)
    named = columns.split_columns(tree, first)
    left_out = {label, roles.get("split"), roles.get("id"), *named.values()}
    left_out |= {columns.require(first, name) for name in tree.data.table.ignore_columns}
    codes = {columns.require(first, name) for name in tree.data.table.categorical}
    candidates = [column for column in first.columns if column not in left_out]
    numeric = [c for c in candidates if c not in codes and numbers.mostly_numbers(first.columns[c])]
    free_text = [
        c for c in candidates if c not in {*numeric, *codes} and _is_free(first.columns[c])
    ]
    kept = [column for column in candidates if column not in free_text]
    if unused := [*filter(None, [roles.get("id")]), *free_text]:
        listing.notes.append(f"Not features, as they only name rows: {', '.join(unused)}.")
    if not kept:
        raise InputError(
            f"{first.name} has no column of features or of image files. Check its separators, and "
            "for images give --columns image=NAME and --images FOLDER."
        )

    values: dict[str, list[Any]] = {column: [] for column in kept}
    rows: list[tuple[str, str, str | None, dict[str, str]]] = []
    for grid in grids:
        cells = {c: grid.columns[columns.require(grid, c)] for c in first.columns}
        grid.columns = cells
        parsed = columns.amounts(tree, grid, numeric)
        own_split = base.split_of_file(grid.name)
        splits = cells[roles["split"]] if "split" in roles else [None] * len(grid.lines)
        faults, good = _faults(parsed), []
        for i, line in enumerate(grid.lines):
            try:
                if i in faults:
                    raise LabelError(faults[i])
                split = base.split_in_cell(splits[i]) or own_split
            except LabelError as error:
                listing.findings.append(
                    findings.rejected(f"{grid.name}:{line}", "unreadable row", str(error))
                )
                continue
            said = {name: base.label_text(cells[column][i]) for name, column in named.items()}
            rows.append((f"{grid.name}:{line}", _text(cells[label][i]), split, said))
            good.append(i)
        for column in kept:
            source = parsed.get(column) or _categories(cells[column])
            values[column] += [source[i] for i in good]
    if rows:
        names, labels, splits, said_columns = map(list, zip(*rows, strict=True))
        extra = {"columns": said_columns} if named else {}
        table = rows_table(values, labels, names, split=splits, **extra)
        # `take` copies; a slice would be pickled with the whole table behind it.
        for span in base.chunks(range(len(table)), _ROWS_PER_READER):
            listing.readers = [*listing.readers, *base.already_read([table.take(list(span))])]
    return listing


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
    return {
        name: parsed[name] if name in parsed else _categories(grid.columns[name]) for name in wanted
    }


def _categories(cells: list[Any]) -> list[str]:
    return [fold(_text(cell)) for cell in cells]


def _text(cell: Any) -> str:
    return "" if numbers.is_missing(cell) and cell != "-" else base.label_text(cell)


def _label_column(grid: Grid, roles: dict[str, str], notes: list[str]) -> str:
    *others, last = grid.columns
    label = roles.get("label") or next((c for c in grid.columns if plain(c) == "y"), None) or last
    distinct = len({str(cell) for cell in grid.columns[label]})
    if not others or distinct > max(10, min(MAX_CLASSES, len(grid.lines) // 3)):
        raise InputError(
            f'{grid.name}: "{label}" has {distinct:,} different values in '
            f"{len(grid.lines):,} rows, "
            f"so it does not hold classes. Name the column that does with --columns label=NAME. "
            f"The columns are: {', '.join(list(grid.columns)[:30])}."
        )
    if "label" not in roles:
        notes.append(f'Took "{label}" as the label. To choose another: --columns label=NAME.')
    return label


def _is_free(cells: list[Any]) -> bool:
    """Whether a text column is a name or a remark, different in most rows."""
    return len(set(map(str, cells))) > max(20, len(cells) / 2)


def _faults(parsed: dict[str, list[Any]]) -> dict[int, str]:
    return {
        i: f'"{column}" is "{value}", not a number that can be stored. Fix the cell or empty it.'
        for column, cells in parsed.items()
        for i, value in enumerate(cells)
        if isinstance(value, str) or (abs(value) > _FLOAT32_MAX and not math.isnan(value))
    }
