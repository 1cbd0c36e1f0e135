"""Which of a source's tables hold its examples, and whether those are images or features."""

import contextlib
import functools
import posixpath
import re
from collections.abc import Iterable
from typing import Any

from shardline.beam_jobs.sources import class_folders
from shardline.beam_jobs.sources.discovery.names import plain, stem, suffix
from shardline.beam_jobs.sources.discovery.splits import split_named, split_of_file
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Layout, Listing
from shardline.beam_jobs.sources.tables import (
    columns,
    feature_rows,
    image_columns,
    image_rows,
    table_file,
)
from shardline.beam_jobs.sources.tables.table_file import TableFile, Tables
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.runtime import storage

NEEDS = "a CSV, TSV, JSON Lines or Parquet file"
_TABLES = (".csv", ".tsv", ".data", *table_file.JSON_LINES, *table_file.PARQUET)
# Words in the names of features files, and those that replace them in their labels files.
_PAIRS = {"x": "y", "features": "labels", "data": "labels", "inputs": "targets"}
_IMAGE_AND_CLASS = re.compile(rb"\S+\.(jpe?g|png|bmp|webp|tiff?)[ \t,]+\S+\s", re.I)


def detect(tree: Tree) -> Layout[Any] | None:
    names = _tables(tree)

    @functools.cache
    def read(name: str) -> TableFile:
        table = table_file.read(tree, name, columns.known_names(tree), tree.data.table.header)
        return _with_labels(tree, table, names[name])

    if not names:
        return None
    # Class folders often come with a table of something else. A faulty one is reported below.
    if not (tree.format_is_given or tree.single) and tree.own_images:
        with contextlib.suppress(InputError):
            if not any(image_columns.is_labelled(tree, read(n)) for n in list(names)[:20]):
                return None
    if given := tree.data.table.labels_file:
        if not tree.single or not (file := storage.stat(storage.absolute(given))):
            raise InputError(
                f"labels_file needs one features file as the source, and {given} to exist."
            )
        names, tree.files[given] = dict.fromkeys(names, given), file
    candidates, named = list(map(read, names)), tree.data.table.columns.values()
    # A competition's test table lacks the label's column.
    whole = [t for t in candidates if all(columns.find(t, name) for name in named)] or candidates
    with_images = [table for table in whole if image_columns.image_column(tree, table)]
    labelled_images = [t for t in with_images if image_columns.is_labelled(tree, t)]
    used = labelled_images or with_images or _one_set(candidates)
    reason = "Other tables hold the examples. Give this one as the source to read it."
    others = names.keys() - {table.name for table in used}
    found = [rejects.ignored(name, "other table", reason) for name in others]
    found += (finding for table in used for finding in table.findings)
    return (image_rows if with_images else feature_rows).detect(tree, Tables(used, found))


def list_examples(tree: Tree, layout: Any) -> Listing:
    if isinstance(layout, image_rows.ImageTables):
        return image_rows.list_examples(tree, layout)
    return feature_rows.list_examples(layout)


def _tables(tree: Tree) -> dict[str, str | None]:
    """Each table, with the file that holds its labels if that is another."""
    if tree.single:
        is_table = tree.format_is_given or tree.with_suffix(*_TABLES, *table_file.TEXT)
        return dict.fromkeys(tree.files if is_table else ())
    texts = {name.lower(): name for name in tree.with_suffix(*table_file.TEXT)}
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
    lists = [name for name in names if split_named(stem(name).removesuffix("_list"))]
    lists = [name for name in lists if _IMAGE_AND_CLASS.match(tree.head(name, 1000))]
    return lists if lists and (tree.data.format == "table" or not class_folders.fits(tree)) else []


def _one_set(candidates: list[TableFile]) -> list[TableFile]:
    """The tables of features that belong together: the splits' own if there are any."""
    chosen = [table for table in candidates if split_of_file(table.name)] or candidates
    widest = max(chosen, key=lambda table: len(table.columns))
    names = set(map(plain, widest.columns))
    for table in chosen:
        # A test table without its label column is a competition's, whose answers are withheld.
        withheld = split_of_file(table.name) == "test"
        if set(map(plain, table.columns)) != names and not withheld:
            raise InputError(
                f"{widest.name} and {table.name} have different columns. Give one of them as the "
                "source, or exclude the other."
            )
    return [table for table in chosen if set(map(plain, table.columns)) == names]


def _with_labels(tree: Tree, table: TableFile, name: str | None) -> TableFile:
    """Zips a features file with its labels file, line by line."""
    if name is None:
        return table
    if suffix(name) not in table_file.TEXT:
        raise InputError(f"{name}: a labels file is text with one label on each line.")
    labels = [line.strip().strip('"') for line in tree.text(name).splitlines() if line.strip()]
    unread = [int(f.file.rpartition(":")[2]) for f in table.findings if f.action == "rejected"]
    lines = sorted(table.lines + unread)
    if len(labels) == len(lines) + 1 and plain(labels[0]) in {"y", *columns.known_names(tree)}:
        labels = labels[1:]
    if len(labels) != len(lines):
        raise InputError(
            f"{table.name} has {len(lines):,} rows but {name} has {len(labels):,} labels, so they "
            "cannot be paired. Give each row one label."
        )
    by_line = dict(zip(lines, labels, strict=True))
    table.columns["label"] = [by_line[line] for line in table.lines]
    return table
