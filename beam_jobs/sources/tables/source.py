"""Tables as a source: those that belong together, and whether their rows are images or features."""

import functools
from typing import Any

from shardline.beam_jobs.sources.discovery.names import plain, suffix
from shardline.beam_jobs.sources.discovery.splits import split_of_file
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Layout, Listing
from shardline.beam_jobs.sources.keypoints import table_rows
from shardline.beam_jobs.sources.tables import columns, finding
from shardline.beam_jobs.sources.tables.features import feature_rows
from shardline.beam_jobs.sources.tables.files import table_file
from shardline.beam_jobs.sources.tables.files.table_file import TableFile, Tables
from shardline.beam_jobs.sources.tables.images import image_columns, image_rows
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.runtime import storage

NEEDS = "a CSV, TSV, .xlsx, JSON Lines, Parquet or Arrow file"


def detect(tree: Tree) -> Layout[Any] | None:
    names = finding.candidates(tree)
    every = set(names)

    @functools.cache
    def read(name: str) -> TableFile:
        table = table_file.read(tree, name, columns.known_names(tree), tree.data.table.header)
        return _with_labels(tree, table, names[name])

    if names and not (tree.format_is_given or tree.single):
        names = {name: names[name] for name in finding.of_examples(tree, list(names), read)}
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
    labelled_images = labelled_images or [
        table for table in with_images if image_columns.is_labelled(tree, table, at_all=True)
    ]
    used = labelled_images or with_images or _one_set(candidates)
    reason = "Other tables hold the examples. Give this one as the source to read it."
    others = every - {table.name for table in used}
    found = [rejects.ignored(name, "other table", reason) for name in others]
    found += (one for table in used for one in table.findings)
    if with_images:
        tables = Tables(used, found)
        return table_rows.detect(tree, tables) or image_rows.detect(tree, tables)
    tests = [table for table in candidates if split_of_file(table.name) == "test"]
    lacking = {c for table in tests for c in used[0].columns if not columns.find(table, c)}
    withheld = lacking.pop() if len(lacking) == 1 else None
    return feature_rows.detect(tree, Tables(used, found), withheld)


def list_examples(tree: Tree, layout: Any) -> Listing:
    if isinstance(layout, table_rows.PointTables):
        return table_rows.list_examples(tree, layout)
    if isinstance(layout, image_rows.ImageTables):
        return image_rows.list_examples(tree, layout)
    return feature_rows.list_examples(tree, layout)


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
