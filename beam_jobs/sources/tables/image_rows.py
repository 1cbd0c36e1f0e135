"""Tables with a row for each image or box, which name image files or hold their bytes."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shardline.beam_jobs.sources.annotations import entries
from shardline.beam_jobs.sources.annotations.entries import Entry
from shardline.beam_jobs.sources.discovery.splits import split_in_cell, split_of_file
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, LabelError, Layout, Listing, already_read
from shardline.beam_jobs.sources.parsing import declared_size, is_set, label_text, number
from shardline.beam_jobs.sources.tables import cells, columns, embedded, image_columns, numbers
from shardline.beam_jobs.sources.tables.dialect import Dialect
from shardline.beam_jobs.sources.tables.image_columns import ImageColumns
from shardline.beam_jobs.sources.tables.table_file import TableFile, Tables
from shardline.tasks.objects.box import Box


@dataclass(frozen=True)
class ImageTables(Layout[tuple[Tables, entries.Pairs]]):
    columns: dict[str, ImageColumns]
    dialects: dict[str, Dialect | None]


def detect(tree: Tree, tables: Tables) -> ImageTables:
    guessed = {table.name: image_columns.guess(tree, table) for table in tables.used}
    naming = [table for table in tables.used if guessed[table.name].images == "files"]
    rows = [row for t in naming for row in entries.joined(_rows(tree, t, guessed[t.name]))]
    pairs = entries.pair(tree, rows) if naming else []
    dialects = {table.name: table.dialect for table in tables.used}
    return ImageTables({*guessed, *entries.explained(pairs)}, (tables, pairs), guessed, dialects)


def list_examples(tree: Tree, layout: ImageTables) -> Listing:
    tables, pairs = layout.content
    examples, found = entries.examples(tree, pairs)
    readers = already_read(examples)
    for table in tables.used:
        rows = _rows(tree, table, layout.columns[table.name])
        if table.embedded:
            readers += embedded.parquet_readers(tree.files[table.name], table.embedded, list(rows))
        elif layout.columns[table.name].images == "base64":
            readers.append(functools.partial(embedded.read_base64, list(rows)))
    notes = [note for guessed in layout.columns.values() for note in guessed.notes]
    return Listing(readers, findings=tables.findings + found, notes=notes)


def _rows(tree: Tree, table: TableFile, guessed: ImageColumns) -> Iterator[Entry]:
    roles, form, own_split = guessed.roles, guessed.box_form, split_of_file(table.name)
    named = columns.split_columns(tree, table)
    used = {*roles.values(), *guessed.class_flags, guessed.box_list} - guessed.decimal_marks.keys()
    values = {c: cells.values(column) for c, column in table.columns.items() if c in used}
    values |= {c: columns.amounts(table, c, m).cells() for c, m in guessed.decimal_marks.items()}
    further = {name: cells.values(table.columns[column]) for name, column in named.items()}
    is_sized = {"width", "height"} <= roles.keys() - form
    for i, line in enumerate(table.lines):
        cell, fault = {role: values[column][i] for role, column in roles.items()}, None
        example = Example(f"{table.name}:{line}", relative=guessed.relative, origin=table.name)
        example.columns = {name: column[i] for name, column in further.items()}
        example.declared = declared_size(cell["width"], cell["height"]) if is_sized else None
        try:
            example.split = split_in_cell(cell.get("split")) or own_split
            label = label_text(cell.get("label", "object"))
            if form:
                example.boxes = _box(label, form, cell, roles)
            elif guessed.box_list:
                example.boxes = _listed_boxes(label, values[guessed.box_list][i])
            elif guessed.class_flags:
                example.label = _only([c for c in guessed.class_flags if is_set(values[c][i])])
            elif isinstance(cell["label"], list | dict):
                raise LabelError("its label is a list. Give each image one class.")
            else:
                example.label = label
        except LabelError as error:
            fault = f"{example.name}: {error}"
        yield Entry(label_text(cell["image"]), example, fault)


def _only(marked: list[str]) -> str:
    if len(marked) != 1:
        raise LabelError(f"{len(marked)} of its class columns are 1. Give each image one class.")
    return marked[0]


def _box(label: str, form: Sequence[str], cell: dict[str, Any], roles: dict[str, str]) -> list[Box]:
    values = [None if numbers.is_missing(cell[role]) else cell[role] for role in form]
    if values == [None] * 4:
        return []
    a, b, c, d = (number(v, f'"{roles[role]}"') for v, role in zip(values, form, strict=True))
    crowd = "crowd" in cell and is_set(cell["crowd"])
    if form == image_columns.CORNERS:
        return [Box(label=label, ymin=a, xmin=b, ymax=c, xmax=d, crowd=crowd)]
    x, y = (a - c / 2, b - d / 2) if form[0] == "x_centre" else (a, b)
    return [Box.sized(label, x, y, c, d, crowd)]


def _listed_boxes(label: str, cell: Any) -> list[Box]:
    """One box as a list or its text, or Hugging Face's dict of lists."""
    if isinstance(cell, dict):
        labels = cell.get("category") or cell.get("categories") or cell.get("label") or []
        if len(labels) != len(boxes := cell.get("bbox") or []):
            raise LabelError('it needs a "category" for each "bbox".')
        pairs = zip(map(label_text, labels), boxes, strict=True)
        return [box for name, one in pairs for box in _listed_boxes(name, one)]
    values = re.findall(r"[^\s,;()\[\]]+", cell) if isinstance(cell, str) else cell
    if not values:
        return []
    if not isinstance(values, list) or len(values) != 4:
        raise LabelError(f"its box is {cell!r:.60}, not four numbers. Fix it.")
    x, y, width, height = (number(value, "a value of the box") for value in values)
    return [Box.sized(label, x, y, width, height)]
