"""Which of a source's tables hold its examples, and whether those are images or features."""

import functools
import posixpath
import re
from collections.abc import Callable, Iterable
from typing import Any

from shardline.beam_jobs.sources import class_folders
from shardline.beam_jobs.sources.discovery import clutter
from shardline.beam_jobs.sources.discovery.names import plain, stem, suffix
from shardline.beam_jobs.sources.discovery.splits import split_of_file
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Layout, Listing
from shardline.beam_jobs.sources.tables import (
    box_lists,
    class_names,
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

NEEDS = "a CSV, TSV, .xlsx, JSON Lines, Parquet or Arrow file"
_TABLES = (
    ".csv", ".tsv", ".data",
    *table_file.JSON_LINES, *table_file.PARQUET, *table_file.ARROW, *table_file.WORKBOOKS,
)  # fmt: skip
# Beside images, only so many tables and text files are looked into.
_MOST_TRIED = 20
# Beside more photos than this, or than a tenth of its rows, a table of features is not the data.
_MOST_PHOTOS = 100
# A sample of answers, what the `datasets` library keeps of its work, and an open workbook's lock.
_NO_EXAMPLES = re.compile(r"submission|^cache-[0-9a-f]{16}|^~\$")
_LIST = re.compile(r"(?i)train|val|test|dev|label|annot")
_PREDICTED = re.compile(r"pred(icted|iction)?(label|class)?s?|ypred|prob(ability)?|valloss")
# Words in the names of features files, and those that replace them in their labels files.
_PAIRS = {"x": "y", "features": "labels", "data": "labels", "inputs": "targets"}
_IMAGE_AND_CLASS = re.compile(rb"\S+\.(jpe?g|png|bmp|webp|tiff?)[ \t,]+\S+[ \t]*[\r\n]", re.I)


def detect(tree: Tree) -> Layout[Any] | None:
    names = _tables(tree)

    @functools.cache
    def read(name: str) -> TableFile:
        table = table_file.read(tree, name, columns.known_names(tree), tree.data.table.header)
        return _with_labels(tree, table, names[name])

    if not names:
        return None
    if not (tree.format_is_given or tree.single):
        names = {name: names[name] for name in _of_examples(tree, list(names), read)}
    if not names:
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
    if with_images:
        return image_rows.detect(tree, Tables(used, found))
    lacking = {
        c
        for table in candidates
        if split_of_file(table.name) == "test"
        for c in used[0].columns
        if not columns.find(table, c)
    }
    return feature_rows.detect(
        tree, Tables(used, found), lacking.pop() if len(lacking) == 1 else None
    )


def _of_examples(tree: Tree, names: list[str], read: Callable[[str], TableFile]) -> list[str]:
    """The tables in a folder that may hold examples, rather than results or something else."""
    names = [name for name in names if not clutter.is_named_like_results(name)] or names
    if not tree.own_images or tree.data.table.columns:
        return names

    @functools.cache
    def readable(name: str) -> TableFile | None:
        try:
            return read(name)
        except InputError:
            if suffix(name) in table_file.TEXT and not tree.mentions_images(name):
                return None
            raise

    first = [table for table in map(readable, names[:_MOST_TRIED]) if table]
    if any(image_columns.is_labelled(tree, table) for table in first):
        tables = list(filter(None, map(readable, names)))
        own = [t for t in tables if not any(_PREDICTED.fullmatch(plain(c)) for c in t.columns)]
        return [
            t.name
            for t in (own if any(image_columns.is_labelled(tree, t) for t in own) else tables)
        ]
    if naming := [table.name for table in first if image_columns.image_column(tree, table)]:
        return [] if class_folders.fits(tree) else naming
    rows = sum(len(table.lines) for table in first)
    is_data = len(tree.photos) <= min(
        _MOST_PHOTOS, rows / 10
    ) and not clutter.is_named_like_results(names[0])
    return [name for name in names if is_data and readable(name)]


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
    tables = [
        name
        for name in tree.with_suffix(*_TABLES)
        if not _NO_EXAMPLES.search(stem(name)) and not class_names.is_descriptions(tree, name)
        if tree.format_is_given or not _is_label_studios(tree, name)
    ]
    return pairs or dict.fromkeys([*tables, *_lists(tree, tree.with_suffix(".txt"))])


def _is_label_studios(tree: Tree, name: str) -> bool:
    """Its shapes are for its own format to read. As a table they would be classes."""
    return suffix(name) == ".csv" and b'""original_width""' in tree.sniff(name, 1 << 16)


def _lists(tree: Tree, names: Iterable[str]) -> list[str]:
    """Text files with lines of an image and its boxes, or its class unless folders give that."""
    lists = [name for name in names if _LIST.search(name.rpartition("/")[2])]
    lists = sorted(lists, key=lambda name: -tree.files[name].size)[:_MOST_TRIED]
    if of_boxes := sorted(name for name in lists if box_lists.is_one(tree, name)):
        return of_boxes
    lists = sorted(name for name in lists if _IMAGE_AND_CLASS.match(tree.head(name, 1000)))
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
