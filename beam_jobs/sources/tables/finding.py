"""Which files of a source are tables, and which of those hold examples."""

import functools
import posixpath
import re
from collections.abc import Callable, Iterable

from shardline.beam_jobs.sources import class_folders
from shardline.beam_jobs.sources.discovery import clutter
from shardline.beam_jobs.sources.discovery.names import plain, stem, suffix
from shardline.beam_jobs.sources.discovery.splits import split_of_file
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.keypoints import deeplabcut
from shardline.beam_jobs.sources.tables.files import box_lists, class_names, table_file
from shardline.beam_jobs.sources.tables.files.table_file import TableFile
from shardline.beam_jobs.sources.tables.images import image_columns
from shardline.errors import InputError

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
_GUESSES = re.compile(r"(?i)pred|result|output|log|metric|history")
_PREDICTED = re.compile(r"pred(icted|iction)?(label|class)?s?|ypred|prob(ability)?|valloss")
# Words in the names of features files, and those that replace them in their labels files.
_PAIRS = {"x": "y", "features": "labels", "data": "labels", "inputs": "targets"}
_IMAGE_AND_CLASS = re.compile(
    rb"\S+\.(jpe?g|png|bmp|webp|tiff?|mp4|avi|mov|mkv|webm)[ \t,]+\S+[ \t]*[\r\n]", re.I
)


def candidates(tree: Tree) -> dict[str, str | None]:
    """Each table, with the file that holds its labels if that is another."""
    if tree.single:
        own = tree.with_suffix(*_TABLES, *table_file.TEXT)
        is_table = tree.format_is_given or (own and not deeplabcut.is_its_file(tree, own[0]))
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
        if tree.format_is_given or not deeplabcut.is_its_file(tree, name)
    ]
    if tree.reads_videos and not tree.format_is_given:
        classes = class_folders.names(tree)
        tables = [name for name in tables if not _describes_a_class(tree, name, classes)]
    return pairs or dict.fromkeys([*tables, *_lists(tree, tree.with_suffix(".txt"))])


def _describes_a_class(tree: Tree, name: str, classes: set[str]) -> bool:
    """Beside a folder of clips called `Fall`, Fall.csv has notes on them, and not their class."""
    is_named_so = stem(name) in classes or not classes.isdisjoint(re.split(r"[\W_]+", stem(name)))
    return is_named_so and not re.search(rb"(?i)bbox|x_?min|\bx1?\b", tree.sniff(name, 512))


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
    if not lists or tree.data.format == "table" or not class_folders.fits(tree):
        return lists
    filed = class_folders.stems(tree)
    firsts = (re.split(r"[\s,]", tree.head(n, 1000).decode(errors="replace"))[0] for n in lists)
    return [name for name, first in zip(lists, firsts, strict=True) if stem(first) not in filed]


def of_examples(tree: Tree, names: list[str], read: Callable[[str], TableFile]) -> list[str]:
    """Those of a folder's tables that may hold examples, rather than results or something else."""
    has_splits = any(split_of_file(n) and not clutter.is_named_like_results(n) for n in names)

    def is_results(name: str) -> bool:
        # Beside train.csv, test_scores.csv can be the test split.
        is_split = has_splits and split_of_file(name) and not _GUESSES.search(name)
        return clutter.is_named_like_results(name) and not is_split

    usual = [name for name in names if not is_results(name)]
    if not tree.own_images or tree.data.table.columns:
        return usual or names

    @functools.cache
    def readable(name: str) -> TableFile | None:
        try:
            return read(name)
        except InputError:
            if suffix(name) in table_file.TEXT and not tree.mentions_images(name):
                return None
            raise

    def tables(names: list[str]) -> list[TableFile]:
        return list(filter(None, map(readable, names)))

    def has_labels(tables: list[TableFile]) -> bool:
        return any(image_columns.is_labelled(tree, table) for table in tables)

    first = tables(usual[:_MOST_TRIED])
    if has_labels(first):
        own = [table for table in tables(usual) if not _has_predictions(table)]
        return [table.name for table in (own if has_labels(own) else tables(usual))]
    if naming := [table.name for table in first if image_columns.image_column(tree, table)]:
        return [] if class_folders.fits(tree) else naming
    if first and len(tree.photos) <= min(_MOST_PHOTOS, sum(len(t.lines) for t in first) / 10):
        return [table.name for table in tables(usual)]
    results = tables(list(filter(is_results, names))[:_MOST_TRIED])
    return [table.name for table in results] if has_labels(results) else []


def _has_predictions(table: TableFile) -> bool:
    return any(_PREDICTED.fullmatch(plain(column)) for column in table.columns)
