"""Tables with a row for each image or box, which name image files or hold their bytes."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shardline.beam_jobs.sources.annotations.gathering import entries
from shardline.beam_jobs.sources.annotations.gathering.entries import Entry
from shardline.beam_jobs.sources.discovery.names import plain, suffix
from shardline.beam_jobs.sources.discovery.splits import split_in_cell, split_of_file
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import (
    Example,
    LabelError,
    Layout,
    Listing,
    Meanings,
)
from shardline.beam_jobs.sources.label_values import take_several
from shardline.beam_jobs.sources.parsing import declared_size, is_set, label_text, number
from shardline.beam_jobs.sources.tables import cells, columns, numbers
from shardline.beam_jobs.sources.tables.files import class_names, table_file
from shardline.beam_jobs.sources.tables.files.dialect import Dialect
from shardline.beam_jobs.sources.tables.files.table_file import TableFile, Tables
from shardline.beam_jobs.sources.tables.images import (
    box_cells,
    embedded,
    image_columns,
    image_labels,
    video_parts,
)
from shardline.beam_jobs.sources.tables.images.image_columns import ImageColumns
from shardline.imaging import images
from shardline.tasks.objects.box import Box
from shardline.tasks.regression import Regression


@dataclass(frozen=True)
class ImageTables(Layout[tuple[Tables, entries.Pairs]]):
    columns: dict[str, ImageColumns]
    dialects: dict[str, Dialect | None]

    def meanings(self) -> Meanings:
        said: Meanings = {}
        for name, guessed in self.columns.items():
            has_header = not (dialect := self.dialects[name]) or dialect.header
            if has_header and "label" in guessed.roles:
                said[f"the column of classes in {name}"] = plain(guessed.roles["label"])
            if guessed.box_form or guessed.box_list:
                unit = "shares" if guessed.relative else "pixels"
                said[f"the unit of the boxes in {name}"] = unit
            if guessed.box_list:
                end = "a corner" if guessed.has_corners else "its size"
                said[f"the end of a box in {name}"] = end
        return said


def detect(tree: Tree, tables: Tables) -> ImageTables:
    guessed = {table.name: image_columns.guess(tree, table) for table in tables.used}
    naming = [table for table in tables.used if guessed[table.name].images == "files"]
    rows = [row for t in naming for row in entries.joined(_rows(tree, t, guessed[t.name]))]
    rows = image_labels.with_tags_joined(tree, naming, rows)
    pairs = entries.pair(tree, _in_class_folders(tree, rows)) if naming else []
    dialects = {table.name: table.dialect for table in tables.used}
    held = sum(len(table.lines) for table in tables.used if guessed[table.name].images != "files")
    files = {*guessed, *entries.explained(pairs)}
    is_weak = all(one.is_last_resort for one in guessed.values())
    return ImageTables(files, (tables, pairs), guessed, dialects, rows=held, is_last_resort=is_weak)


def _in_class_folders(tree: Tree, rows: list[Entry]) -> list[Entry]:
    """Where class folders reuse names, a row's class says which folder it means."""
    folders = {name.rpartition("/")[0].rpartition("/")[2] for name in tree.images}
    if folders.isdisjoint(row.example.label for row in rows):
        return rows
    uses = Counter(name.rpartition("/")[2] for name in tree.images)
    ends = {"/".join(name.split("/")[-2:]) for name in tree.images}
    return [
        row._replace(written=path)
        if uses[row.written] > 1 and (path := f"{row.example.label}/{row.written}") in ends
        else row
        for row in rows
    ]


def list_examples(tree: Tree, layout: ImageTables) -> Listing:
    tables, pairs = layout.content
    of_files = entries.listing(tree, pairs, tables.findings)
    readers = list(of_files.readers)
    for table in tables.used:
        rows = _rows(tree, table, layout.columns[table.name])
        if table.embedded and suffix(table.name) in table_file.ARROW:
            file = tree.files[table.name]
            readers.append(functools.partial(embedded.read_arrow, file, table.embedded, list(rows)))
        elif table.embedded:
            readers += embedded.parquet_readers(tree.files[table.name], table.embedded, list(rows))
        elif layout.columns[table.name].images == "base64":
            readers.append(functools.partial(embedded.read_base64, list(rows)))
    notes = [note for guessed in layout.columns.values() for note in guessed.notes]
    first, guessed = tables.used[0], layout.columns[tables.used[0].name]
    classes = first.classes.get(guessed.roles.get("label") or guessed.box_list or "", ())
    return Listing(
        readers,
        guessed.label_columns.declared if guessed.label_columns else classes,
        findings=of_files.findings,
        notes=list(dict.fromkeys(notes)),
        label_column=first.title(guessed.roles.get("label")),
    )


def _rows(tree: Tree, table: TableFile, guessed: ImageColumns) -> Iterator[Entry]:
    roles, form, own_split = guessed.roles, guessed.box_form, split_of_file(table.name)
    named = columns.split_columns(tree, table)
    used = {*roles.values(), guessed.box_list} - guessed.decimal_marks.keys()
    values = {c: cells.values(column) for c, column in table.columns.items() if c in used}
    values |= {c: columns.amounts(table, c, m).cells() for c, m in guessed.decimal_marks.items()}
    further = {name: cells.values(table.columns[column]) for name, column in named.items()}
    is_sized = {"width", "height"} <= roles.keys() - form
    names = _names_of_codes(tree, table, roles.get("label"))
    several = guessed.label_columns and image_labels.Several(tree, table, guessed.label_columns)
    for i, line in _present(table, guessed):
        cell, fault = {role: values[column][i] for role, column in roles.items()}, None
        example = Example(f"{table.name}:{line}", relative=guessed.relative, origin=table.name)
        example.columns = {name: column[i] for name, column in further.items()}
        example.declared = declared_size(cell["width"], cell["height"]) if is_sized else None
        try:
            example.split = split_in_cell(cell.get("split")) or own_split
            is_of_video = tree.reads_videos and suffix(str(cell["image"])) not in images.EXTENSIONS
            example.part = video_parts.part(cell, roles) if is_of_video else None
            label = label_text(cell.get("label", "object"))
            label = names.get(label, label)
            if form:
                example.boxes = _box(label, form, cell, roles)
            elif guessed.box_list:
                example.boxes = box_cells.boxes(
                    values[guessed.box_list][i], label, guessed.has_corners
                )
            elif several:
                several.put(example, i)
            elif isinstance(cell["label"], list | dict):
                take_several(example, cell["label"], is_vector=tree.task == Regression.name)
            else:
                example.label = "" if _is_missing(cell["label"]) else label
        except LabelError as error:
            fault = f"{example.name}: {error}"
        yield Entry(label_text(cell["image"]), example, fault)


def _present(table: TableFile, guessed: ImageColumns) -> Iterator[tuple[int, int]]:
    """Each row and its line, but for those that say with confidence 0 that a class is absent."""
    column = columns.find(table, "confidence") if guessed.images == "files" else None
    said = cells.values(table.columns[column]) if column else None
    return (row for row in enumerate(table.lines) if not said or label_text(said[row[0]]) != "0")


def _names_of_codes(tree: Tree, table: TableFile, column: str | None) -> dict[str, str]:
    """A dataset that was built with the codes for its classes keeps them."""
    has_codes = column and any(str(cell).startswith("/m/") for cell in table.head(column, 20))
    is_kept = tree.classes and tree.classes[0].startswith("/m/")
    return class_names.open_images(tree) if has_codes and not is_kept else {}


def _is_missing(label: object) -> bool:
    """Fewer words than among numbers: `nan`, `null` and `-` can be what an image shows."""
    return label in ("NaN", "N/A", "#N/A") if isinstance(label, str) else numbers.is_missing(label)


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
