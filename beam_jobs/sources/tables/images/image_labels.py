"""Several labels for one image: in several columns of a table, or in several rows."""

import re
from collections.abc import Sequence

from shardline.beam_jobs.sources.annotations.gathering.entries import Entry
from shardline.beam_jobs.sources.discovery.names import plain
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, LabelError
from shardline.beam_jobs.sources.tables import label_columns
from shardline.beam_jobs.sources.tables.files.table_file import TableFile
from shardline.beam_jobs.sources.tables.label_columns import LabelColumns
from shardline.tasks.multilabel import Multilabel
from shardline.text import class_key

# Where up to this share of the images have rows that differ, those are slips.
_SLIPS = 0.05
# With such a column, the rows of an image are opinions of its one class.
_WHO = re.compile(r"(annotator|rater|worker|labell?er|reader|grader|user|expert|rad)(id|name)?")
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+")


class Several:
    """The labels in a table's `LabelColumns`."""

    def __init__(self, tree: Tree, table: TableFile, chosen: LabelColumns) -> None:
        listed, self._is_empty, self._faults = label_columns.read(tree, table, chosen)
        self._chosen = chosen
        self._cells = listed["tag_names" if chosen.are_flags else "target_values"].to_pylist()

    def put(self, example: Example, row: int) -> None:
        if row in self._faults:
            raise LabelError(self._faults[row])
        if self._is_empty[row]:
            example.label = ""
        elif self._chosen.are_flags:
            example.tags = self._cells[row]
        else:
            example.targets = dict(zip(self._chosen.names.values(), self._cells[row], strict=True))


def with_tags_joined(tree: Tree, tables: Sequence[TableFile], rows: list[Entry]) -> list[Entry]:
    """One entry for each image, if the tables have a row for each of its classes."""
    if tree.task not in ("auto", Multilabel.name):
        return rows
    by_image: dict[object, list[Entry]] = {}
    for row in rows:
        example = row.example
        key = (row.written, example.origin, example.split) if example.label else len(by_image)
        by_image.setdefault(key, []).append(row)
    repeated = (same for same in by_image.values() if len(same) > 1)
    classes = ({class_key(row.example.label or "") for row in same} for same in repeated)
    several = [labels for labels in classes if len(labels) > 1]
    if not several or (tree.task == "auto" and not _are_tags(tables, several, len(by_image))):
        return rows
    for same in (same for same in by_image.values() if same[0].example.label):
        first = same[0].example
        first.tags, first.label = [row.example.label or "" for row in same], None
    return [same[0] for same in by_image.values()]


def _are_tags(tables: Sequence[TableFile], several: list[set[str]], images: int) -> bool:
    are_opinions = any(_WHO.fullmatch(plain(c)) for table in tables for c in table.columns)
    are_amounts = any(_FRACTION.fullmatch(label) for labels in several for label in labels)
    return len(several) > max(1, _SLIPS * images) and not are_opinions and not are_amounts
