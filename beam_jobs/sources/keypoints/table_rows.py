"""Tables of points, with a row for each object or for each point."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from shardline.beam_jobs.sources.annotations.gathering import entries
from shardline.beam_jobs.sources.annotations.gathering.entries import Entry
from shardline.beam_jobs.sources.discovery.names import suffix
from shardline.beam_jobs.sources.discovery.splits import split_in_cell, split_of_file
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import (
    Example,
    LabelError,
    Layout,
    Listing,
    Meanings,
)
from shardline.beam_jobs.sources.keypoints import grouping, table_columns, values
from shardline.beam_jobs.sources.keypoints.grouping import Drawn, Loose
from shardline.beam_jobs.sources.keypoints.table_columns import PointColumns
from shardline.beam_jobs.sources.parsing import declared_size, label_text, number
from shardline.beam_jobs.sources.tables import cells, columns, numbers
from shardline.beam_jobs.sources.tables.files.table_file import TableFile, Tables
from shardline.beam_jobs.sources.tables.images import image_columns, video_parts
from shardline.fileformats.rejects import Finding
from shardline.imaging import images
from shardline.tasks.objects.box import Box

_Image = tuple[Entry, Drawn]
_WORDS = {"true": 2, "yes": 2, "false": 0, "no": 0, "": 2}


@dataclass(frozen=True)
class PointTables(Layout[tuple[entries.Pairs, list[Finding]]]):
    columns: dict[str, PointColumns]
    relative: bool
    a_point_is: grouping.Meaning | None

    def meanings(self) -> Meanings:
        unit = "shares" if self.relative else "pixels"
        return {"the unit of the points": unit, "a point": self.a_point_is}


def detect(tree: Tree, tables: Tables) -> PointTables | None:
    found = {t.name: own for t in tables.used if (own := table_columns.find(tree, t))}
    if len(found) < len(tables.used):
        return None
    rows = [image for table in tables.used for image in _images(tree, table, found[table.name])]
    meaning = grouping.meaning_of(tree, [drawn for _, drawn in rows])
    parts = (part for _, drawn in rows for part in drawn.loose)
    largest = max((max(x, y) for part in parts for x, y, _ in part.points.values()), default=0)
    relative = 0 < largest < 1.5
    said = []
    for entry, drawn in rows:
        entry.example.relative = relative
        try:
            entry.example.boxes = grouping.objects(drawn, meaning or "an object")
            said.append(entry)
        except LabelError as error:
            said.append(entry._replace(fault=entry.fault or f"{entry.example.name}: {error}"))
    pairs = entries.pair(tree, said)
    files = {*found, *entries.explained(pairs)}
    return PointTables(files, (pairs, tables.findings), found, relative, meaning)


def list_examples(tree: Tree, layout: PointTables) -> Listing:
    return entries.listing(tree, *layout.content)


def _images(tree: Tree, table: TableFile, found: PointColumns) -> Iterator[_Image]:
    roles = columns.roles(tree, table) | {"image": image_columns.image_column(tree, table) or ""}
    amounts = [*(own[axis] for own in found.points.values() for axis in "xy"), *found.corners]
    every = {name: cells.values(column) for name, column in table.columns.items()}
    for name, mark in columns.decimal_marks(tree, table, amounts).items():
        every[name] = columns.amounts(table, name, mark).cells()
    named = columns.split_columns(tree, table)
    parts, by_image = video_parts.roles(tree, table), defaultdict[tuple[str, ...], list[int]](list)
    telling = [roles["image"], *parts.values(), *filter(None, [roles.get("split")])]
    for i in range(len(table.lines)):
        by_image[tuple(label_text(every[column][i]) for column in telling)].append(i)
    for (written, *_), rows in by_image.items():
        example = Example(f"{table.name}:{table.lines[rows[0]]}", origin=table.name)
        example.columns = {name: every[column][rows[0]] for name, column in named.items()}
        cell = {role: every[column][rows[0]] for role, column in (roles | parts).items()}
        if {"width", "height"} <= roles.keys():
            example.declared = declared_size(cell["width"], cell["height"])
        drawn, fault = Drawn([], []), None
        for i in rows:
            try:
                example.split = split_in_cell(cell.get("split")) or split_of_file(table.name)
                if suffix(written) not in images.EXTENSIONS:
                    example.part = video_parts.part(cell, parts)
                _add(drawn, {name: own[i] for name, own in every.items()}, i, roles, found)
            except LabelError as error:
                fault = f"{table.name}:{table.lines[i]}: {error}"
        yield Entry(written, example, fault), drawn


def _add(
    drawn: Drawn, row: Mapping[str, Any], i: int, roles: Mapping[str, str], found: PointColumns
) -> None:
    """Adds what row number `i` holds. One with empty cells says that its image shows nothing."""
    label = label_text(row[roles["label"]]) if "label" in roles else None
    points = {
        name: values.point(
            row[own["x"]],
            row[own["y"]],
            _visibility(row.get(own.get("v", ""))),
            what=f'"{name or "the point"}"',
        )
        for name, own in found.points.items()
    }
    has_box = any(not numbers.is_missing(row[column]) for column in found.corners)
    is_seen = any(visibility for _, _, visibility in points.values())
    group = (label_text(row[found.owner]) or None) if found.owner else None
    if list(points) != [""]:
        group, label = str(i), label or values.OBJECT
        part = Loose(group, {name or values.POINT: point for name, point in points.items()}, label)
    elif found.name:
        part = Loose(group, {label_text(row[found.name]) or values.POINT: points[""]}, label)
    else:
        part = Loose(group, {label or values.OBJECT: points[""]})
    if has_box and all(group != known for known, _ in drawn.boxes):
        xmin, ymin, xmax, ymax = (number(row[c], f'"{c}"') for c in found.corners)
        box = Box(label=label or values.OBJECT, ymin=ymin, xmin=xmin, ymax=ymax, xmax=xmax)
        drawn.boxes.append((group, box))
    if is_seen or has_box:
        drawn.loose.append(part)


def _visibility(cell: Any) -> Any:
    return _WORDS.get(label_text(cell).lower(), cell)
