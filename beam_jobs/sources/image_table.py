"""Tables with a row for each image or box, which name image files or hold their bytes."""

import base64
import binascii
import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.indexing.references import Reference, Spool
from shardline.beam_jobs.sources import base, columns, image_columns, merging, numbers, pairing
from shardline.beam_jobs.sources.base import Box, Example, Item, LabelError, Listing, Reader
from shardline.beam_jobs.sources.grid import Grid, plain
from shardline.beam_jobs.sources.image_columns import BASE64_IMAGE, CORNERS
from shardline.beam_jobs.sources.pairing import Mention
from shardline.beam_jobs.sources.tree import Tree
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime import hashing, storage
from shardline.runtime.storage import File


class _Row(NamedTuple):
    """One row's labels, before the rows of an image are brought together."""

    example: Example
    fault: str | None


def list_examples(tree: Tree, grids: list[Grid]) -> Listing:
    named: dict[Mention, list[_Row]] = defaultdict(list)
    readers: list[Reader] = []
    listing = Listing(readers)
    for grid in grids:
        roles = image_columns.roles_of(tree, grid)
        rows = list(_rows(tree, grid, roles, listing.notes))
        cells = grid.columns[roles["image"]]
        if grid.embedded:
            readers += _parquet_readers(tree.files[grid.name], grid.embedded, rows)
        elif any(isinstance(cell, str) and BASE64_IMAGE.match(cell) for cell in cells[:20]):
            readers.append(functools.partial(_read_base64, cells, rows))
        else:
            for cell, row in zip(cells, rows, strict=True):
                named[Mention(base.label_text(cell), grid.name, row.example.split)].append(row)
    items = list(merging.merged(_with_files(tree, named))) if named else []
    listing.findings += (item for item in items if isinstance(item, Finding))
    if examples := [item for item in items if isinstance(item, Example)]:
        listing.findings += tree.unused_images(examples, listing.findings)
    readers += base.already_read(examples)
    return listing


def _rows(tree: Tree, grid: Grid, roles: dict[str, str], notes: list[str]) -> Iterator[_Row]:
    form, box_list = image_columns.box_form(roles), image_columns.box_list(grid)
    if not form and (partial := [role for role in CORNERS if role in roles]):
        missing = next(role for role in CORNERS if role not in partial)
        raise InputError(
            f"{grid.name} has no column for {missing}. Name it: --columns {missing}=NAME."
        )
    flags = (
        []
        if "label" in roles or form or box_list
        else image_columns.one_hot_classes(tree, grid, roles)
    )
    if "label" not in roles and not (form or box_list or flags):
        raise InputError(
            f"{grid.name} has no column of classes or boxes among {', '.join(grid.columns)}. "
            "Name it: --columns label=NAME."
        )
    if "label" not in roles and not flags and plain(box_list or "") != "objects":
        notes.append(_without_classes(tree, grid, {*roles.values(), box_list}))
    if box_list and not form:
        notes.append(f'{grid.name}: took "{box_list}" as x, y, width, height, as COCO has it.')
    size = [role for role in ("width", "height") if role in roles and role not in form]
    parsed = columns.amounts(tree, grid, [roles[role] for role in (*form, *size)])
    amounts = {name: column.cells() for name, column in parsed.items()}
    corners = [v for role in form for v in amounts[roles[role]] if isinstance(v, float) and v > 0]
    relative = bool(corners) and max(corners) < 1.5
    named, own_split = columns.split_columns(tree, grid), base.split_of_file(grid.name)
    for i, line in enumerate(grid.lines):
        cell = {role: amounts.get(c, grid.columns[c])[i] for role, c in roles.items()}
        example = Example(f"{grid.name}:{line}", base.UNREAD, relative=relative, origin=grid.name)
        example.columns = {name: grid.columns[column][i] for name, column in named.items()}
        if len(size) == 2:
            example.declared = base.declared_size(cell["width"], cell["height"])
        try:
            example.split = base.split_in_cell(cell.get("split")) or own_split
            label = base.label_text(cell.get("label", "object"))
            if form:
                example.boxes = _box(label, form, cell, roles)
            elif box_list:
                example.boxes = _listed_boxes(label, grid.columns[box_list][i])
            elif flags:
                example.label = _one_hot_class(grid, flags, i)
            elif isinstance(cell["label"], list | dict):
                raise LabelError("its label is a list. Give each image one class.")
            else:
                example.label = label
            yield _Row(example, None)
        except LabelError as error:
            yield _Row(example, f"{example.name}: {error}")


def _without_classes(tree: Tree, grid: Grid, used: set[str | None]) -> str:
    """The note for a table of boxes with no class column. Raises if it may have one after all."""
    used |= {*columns.split_columns(tree, grid).values()}
    used |= {columns.require(grid, name) for name in tree.data.table.ignore_columns}
    for column in (column for column in grid.columns if column not in used):
        raise InputError(
            f'{grid.name}: does "{column}" hold the classes? If so, give --columns label={column}; '
            f"if not, --ignore-columns {column}."
        )
    return f'{grid.name} has no column of classes, so every box is an "object".'


def _one_hot_class(grid: Grid, flags: list[str], row: int) -> str:
    marked = [column for column in flags if base.is_set(grid.columns[column][row])]
    if len(marked) != 1:
        raise LabelError(f"{len(marked)} of its class columns are 1. Give each image one class.")
    return marked[0]


def _box(label: str, form: Sequence[str], cell: dict[str, Any], roles: dict[str, str]) -> list[Box]:
    values = [None if numbers.is_missing(cell[role]) else cell[role] for role in form]
    if values == [None] * 4:
        return []
    a, b, c, d = (base.number(v, f'"{roles[role]}"') for v, role in zip(values, form, strict=True))
    if form[0] == "x_centre":
        a, b = a - c / 2, b - d / 2
    crowd = base.is_set(cell.get("crowd"))
    return [
        Box(label, a, b, c, d, crowd) if form == CORNERS else Box(label, a, b, a + c, b + d, crowd)
    ]


def _listed_boxes(label: str, cell: Any) -> list[Box]:
    """One box as a list or its text, or Hugging Face's dict of lists."""
    if isinstance(cell, dict):
        labels = cell.get("category") or cell.get("categories") or cell.get("label") or []
        if len(labels) != len(boxes := cell.get("bbox") or []):
            raise LabelError('it needs a "category" for each "bbox".')
        pairs = zip(map(base.label_text, labels), boxes, strict=True)
        return [box for name, one in pairs for box in _listed_boxes(name, one)]
    values = re.findall(r"[^\s,;()\[\]]+", cell) if isinstance(cell, str) else cell
    if not values:
        return []
    if not isinstance(values, list) or len(values) != 4:
        raise LabelError(f"its box is {cell!r:.60}, not four numbers. Fix it.")
    x, y, width, height = (base.number(value, "a value of the box") for value in values)
    return [Box(label, x, y, x + width, y + height)]


def _merged(name: str, image: Reference, rows: Sequence[_Row]) -> Iterator[Example | Finding]:
    """The rows of one image as an example, or one for each split that they put it in."""
    if fault := next((row.fault for row in rows if row.fault), None):
        yield rejects.rejected(name, "unreadable label", fault)
        return
    if len(labels := {(row.example.label or "").casefold() for row in rows}) > 1:
        reason = f"{rows[0].example.origin} gives it {len(labels)} different classes. Keep one."
        yield rejects.rejected(name, "conflicting labels", reason)
        return
    for split in dict.fromkeys(row.example.split for row in rows):
        example, *others = (row.example for row in rows if row.example.split == split)
        example.name, example.image = name, image
        if example.boxes is not None:
            example.boxes = [box for one in (example, *others) for box in one.boxes or ()]
        elif others:
            yield rejects.repaired(name, "listed twice", f"{example.origin} has it twice.")
        yield example


def _with_files(tree: Tree, named: dict[Mention, list[_Row]]) -> Iterator[Example | Finding]:
    paired, by_image = pairing.pair(named, tree.images), defaultdict[Any, list[_Row]](list)
    for mention, group in named.items():
        if isinstance(name := paired[mention], str):
            by_image[name, mention.origin] += group
        elif not tree.is_left_out(mention.written):
            yield rejects.rejected(group[0].example.name, "label without image", name.reason)
    for (name, _), group in by_image.items():
        for row in group:
            row.example.split = row.example.split or base.split_of_folder(name)
        yield from _merged(name, references.whole(tree.images[name]), group)


def _parquet_readers(file: File, column: str, rows: list[_Row]) -> list[Reader]:
    with storage.arrow_reader(file.path) as stream:
        metadata = pq.ParquetFile(stream).metadata
    # The boxes of one image may straddle row groups, so only whole images are read in parallel.
    if any(row.example.boxes is not None for row in rows):
        return [functools.partial(_read_parquet, file, column, None, rows)]
    readers: list[Reader] = []
    start = 0
    for group in range(metadata.num_row_groups):
        end = start + metadata.row_group(group).num_rows
        readers.append(functools.partial(_read_parquet, file, column, [group], rows[start:end]))
        start = end
    return readers


def _read_parquet(
    file: File, column: str, groups: list[int] | None, rows: list[_Row], spool: Spool
) -> Iterator[Item]:
    with storage.arrow_reader(file.path) as stream:
        batches = pq.ParquetFile(stream).iter_batches(64, row_groups=groups, columns=[column])
        cells = (cell for batch in batches for cell in batch[0].to_pylist())
        contents = (cell["bytes"] if isinstance(cell, dict) else cell for cell in cells)
        yield from _with_bytes(contents, rows, spool)


def _read_base64(cells: list[Any], rows: list[_Row], spool: Spool) -> Iterator[Item]:
    def content(cell: Any) -> bytes:
        try:
            return base64.b64decode(str(cell).rpartition(",")[2])
        except (binascii.Error, ValueError):
            # Rejected downstream, like any other bytes that are no image.
            return str(cell).encode()

    return _with_bytes(map(content, cells), rows, spool)


def _with_bytes(contents: Iterator[bytes | None], rows: list[_Row], spool: Spool) -> Iterator[Item]:
    groups: dict[object, tuple[Reference, list[_Row]]] = {}
    for content, row in zip(contents, rows, strict=True):
        row.example.anonymous = True
        per_box = row.example.boxes is not None or row.fault
        key = hashing.of_bytes(content or b"") if per_box else row.example.name
        if key not in groups:
            groups[key] = spool.add(content or b""), []
        groups[key][1].append(row)
    for image, group in groups.values():
        yield from _merged(group[0].example.name, image, group)
