"""Tables: a row per image or box, or rows of plain features."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from typing import Any

from shardline.beam_jobs.sources import (
    base,
    columns,
    features,
    folders,
    grid,
    image_columns,
    image_table,
)
from shardline.beam_jobs.sources.base import Listing
from shardline.beam_jobs.sources.grid import Grid
from shardline.beam_jobs.sources.text import stem, suffix
from shardline.beam_jobs.sources.tree import Tree
from shardline.config.spec import Data, Split
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.runtime import storage, workers

_TABLES = (".csv", ".tsv", ".data", *grid.JSON_LINES, *grid.PARQUET)
# Words in the names of features files, and those that replace them in their labels files.
_PAIRS = {"x": "y", "features": "labels", "data": "labels", "inputs": "targets"}
_IMAGE_AND_CLASS = re.compile(rb"\S+\.(jpe?g|png|bmp|webp|tiff?)[ \t,]+\S+\s", re.I)


def recognise(tree: Tree) -> bool:
    if not (names := list(_tables(tree))) or tree.single or not tree.own_images:
        return bool(names)
    # Class folders often come with a table of something else.
    for name in names[:20]:
        try:
            if image_columns.is_labelled(tree, _read(tree, name)):
                return True
        except InputError:
            return True  # So that the build stops at the damaged table and says why.
    return False


def _tables(tree: Tree) -> dict[str, str | None]:
    """Each table, with the file that holds its labels if that is another."""
    if tree.single:
        return dict.fromkeys(tree.with_suffix(*_TABLES, *grid.TEXT))
    texts = {name.lower(): name for name in tree.with_suffix(*grid.TEXT)}
    pairs: dict[str, str | None] = {}
    for lowered, name in texts.items() if not tree.own_images else ():
        folder, file = posixpath.split(lowered)
        for word, partner in _PAIRS.items():
            other = re.sub(rf"(?<![a-z.]){word}(?![a-z])", partner, file)
            if other != file and (labels := texts.get(posixpath.join(folder, other))):
                pairs[name] = labels
    tables = (name for name in tree.with_suffix(*_TABLES) if "submission" not in stem(name))
    return pairs or dict.fromkeys(tables) or dict.fromkeys(_lists(tree, texts.values()))


def _lists(tree: Tree, names: Iterable[str]) -> list[str]:
    """Files such as train.txt with lines of an image and its class, unless folders give those."""
    lists = [name for name in names if base.split_named(stem(name).removesuffix("_list"))]
    lists = [name for name in lists if _IMAGE_AND_CLASS.match(tree.head(name, 1000))]
    return lists if lists and (tree.data.format == "table" or not folders.recognise(tree)) else []


def _read(tree: Tree, name: str) -> Grid:
    return grid.read(tree, name, columns.known_names(tree), tree.data.table.header)


@workers.no_collection()
def rows_to_predict(path: str, wanted: Mapping[str, str]) -> tuple[list[str], dict[str, list[Any]]]:
    """The name of each row of a table file, and the columns that a model takes."""
    tree = Tree(Data(source=path), Split(), work="")
    if not tree.single:
        raise InputError(f"{path}: no such file. This model takes a table with its columns.")
    table = grid.read(tree, next(iter(tree.files)), set(map(grid.plain, wanted)))
    return [f"{path}:{line}" for line in table.lines], features.read_rows(tree, table, wanted)


def list_examples(tree: Tree) -> Listing:
    tables: Mapping[str, str | None] = _tables(tree) or dict.fromkeys(
        tree.files if tree.single else ()
    )
    if not tables:
        raise InputError(f"{tree.source} has no CSV, TSV, JSON Lines or Parquet file.")
    if given := tree.data.table.labels_file:
        if not tree.single or not (file := storage.stat(storage.absolute(given))):
            raise InputError(
                f"labels_file needs one features file as the source, and {given} to exist."
            )
        tables = {next(iter(tree.files)): given}
        tree.files[given] = file
    grids = [_with_labels(tree, _read(tree, name), labels) for name, labels in tables.items()]
    named = tree.data.table.columns.values()
    # A competition's test table lacks the label's column.
    whole = [t for t in grids if all(columns.find(t, name) for name in named)] or grids
    with_images = [table for table in whole if image_columns.image_column(tree, table)]
    usable = [t for t in with_images if image_columns.is_labelled(tree, t)] or with_images
    listing = (image_table if usable else features).list_examples(tree, usable or _one_set(grids))
    for table in grids:
        if any(table is used for used in usable or _one_set(grids)):
            listing.findings += table.findings
        else:
            reason = "Other tables hold the examples. Give this one as the source to read it."
            listing.findings.append(rejects.ignored(table.name, "other table", reason))
    return listing


def _one_set(grids: list[Grid]) -> list[Grid]:
    """The tables of features that belong together: the splits' own if there are any."""
    chosen = [table for table in grids if base.split_of_file(table.name)] or grids
    widest = max(chosen, key=lambda table: len(table.columns))
    names = set(map(grid.plain, widest.columns))
    for table in chosen:
        # A test table without its label column is a competition's, whose answers are withheld.
        withheld = base.split_of_file(table.name) == "test"
        if set(map(grid.plain, table.columns)) != names and not withheld:
            raise InputError(
                f"{widest.name} and {table.name} have different columns. Give one of them as the "
                "source, or exclude the other."
            )
    return [table for table in chosen if set(map(grid.plain, table.columns)) == names]


def _with_labels(tree: Tree, table: Grid, name: str | None) -> Grid:
    """Zips a features file with its labels file, line by line."""
    if name is None:
        return table
    if suffix(name) not in grid.TEXT:
        raise InputError(f"{name}: a labels file is text with one label on each line.")
    labels = [line.strip().strip('"') for line in tree.text(name).splitlines() if line.strip()]
    unread = [int(f.file.rpartition(":")[2]) for f in table.findings if f.action == "rejected"]
    lines = sorted(table.lines + unread)
    if len(labels) == len(lines) + 1 and grid.plain(labels[0]) in {"y", *columns.known_names(tree)}:
        labels = labels[1:]
    if len(labels) != len(lines):
        raise InputError(
            f"{table.name} has {len(lines):,} rows but {name} has {len(labels):,} labels, so they "
            "cannot be paired. Give each row one label."
        )
    by_line = dict(zip(lines, labels, strict=True))
    table.columns["label"] = [by_line[line] for line in table.lines]
    return table
