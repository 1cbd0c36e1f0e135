"""What every task knows about its labels.

*Listed* rows hold labels as the source gives them, with classes as text. *Indexed* rows hold them
checked and numbered, as index.parquet does.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from shardline.fileformats import record_keys
from shardline.fileformats.corrections import Change, CorrectionError
from shardline.fileformats.record_keys import Key
from shardline.fileformats.rejects import Finding
from shardline.imaging.drawing import Mark

Row = Mapping[str, Any]
# A split's name, its rows with the `file` of each, and the classes, to files by their names.
Converter = Callable[[str, Sequence[Row], Sequence[str]], Mapping[str, str | bytes]]
# What `predict` gives for each input, and the model's classes, to the text of one file.
PredictionConverter = Callable[[Sequence[Row], Sequence[str]], str]


MOST_QUANTILES = 10


class Metric(NamedTuple):
    meaning: str
    lower_is_better: bool = False
    is_main: bool = False
    """Whether it is among the few that a table of runs or of exports has room for."""
    unit: str = "example"
    """What it counts, if an outcome has it cover only one example of each such thing."""


class Labels(NamedTuple):
    """The M labels that have a class, such as one for each image or one for each box."""

    owner: np.ndarray
    """[M] the row of each."""
    classes: np.ndarray
    """[M] numbers from 0."""


@dataclass(frozen=True)
class Skeleton:
    """The points that each object of a dataset can have."""

    names: tuple[str, ...] = ()
    mirrored: tuple[int, ...] = ()
    """The point that each becomes in a mirror image. Empty where that is not known."""


class Task(ABC):
    name: ClassVar[str]
    name_for_tables: ClassVar[str | None] = None
    """What users call it where the examples are table rows; None if it is for images only."""
    extends: ClassVar[str | None] = None
    """The task whose labels this one adds to. Listed rows can then be indexed for either."""
    field: ClassVar[str]
    """The attribute of a source's `Example` that holds its labels."""
    listed: ClassVar[pa.Schema]
    """The columns of listed rows. The first is null in the rows of any other task."""
    indexed: ClassVar[pa.Schema]
    labels_survive_edits: ClassVar[bool] = False
    """Whether an image keeps its labels as they are when it is turned, cropped or shifted."""
    labels_are_amounts: ClassVar[bool] = False
    """Whether a label is a number, and its class only says what it measures."""
    class_noun: ClassVar[str] = "class"
    """What users call one of its classes."""
    for_writing: ClassVar[pa.Schema] = pa.schema([])
    """Listed columns that say where labels too large for the index lie until they are written."""
    label_checksums: ClassVar[Sequence[str]] = ()
    """The indexed columns by which a repair finds those labels in the source again."""
    only_in_records: ClassVar[Mapping[str, Key]] = {}
    """Those labels' keys, by the names under which they join the rows that are drawn or scored."""
    metrics: ClassVar[Mapping[str, Metric]]
    headlines: ClassVar[Sequence[str]]
    """Models are compared by the first of these metrics that the data gives."""
    csv_header: ClassVar[Sequence[str]]
    converters: ClassVar[Mapping[str, Converter]] = {}
    """The formats besides CSV that `convert` can write."""
    prediction_converters: ClassVar[Mapping[str, PredictionConverter]] = {}
    """The formats besides JSON Lines and CSV that `predict` can write."""

    skeleton = Skeleton()
    """Set in what `for_source` gives."""

    def is_main_label(self, listed: Iterable[pa.Table]) -> bool:
        """Whether enough listed rows have its labels to prefer it to the task that it `extends`."""
        return True

    def for_source(
        self, listed: Iterable[pa.Table], earlier: Skeleton, mirrors: Mapping[str, str]
    ) -> "Task":
        """The task that is to `validate` these rows, with whatever it must know of them all."""
        return self

    def headlines_for(self, generated: bool, most_objects: int) -> Sequence[str]:
        """The `headlines` that suit a dataset with up to this many objects in an example."""
        return self.headlines

    @abstractmethod
    def to_listed(self, labels: Sequence[Any]) -> dict[str, list[Any]]:
        """The `listed` columns from each example's `field`, which is None for another task's."""

    @abstractmethod
    def class_names(self, listed: pa.Table) -> tuple[np.ndarray, pa.ChunkedArray]:
        """The row and the class of every label in listed rows."""

    def unusable(self, listed: pa.Table) -> dict[int, Finding]:
        """By row, the examples to reject now that the facts of their images are known."""
        return {}

    @abstractmethod
    def validate(
        self, listed: pa.Table, classes: np.ndarray, count: int
    ) -> tuple[pa.Table, list[Finding]]:
        """The `indexed` columns, and what was repaired.

        `classes` numbers the `class_names` from 0 up to `count`, with -1 where a name is null.
        """

    def implausible(
        self, tables: Iterable[pa.Table], found: Sequence[Finding], classes: Sequence[str]
    ) -> Iterator[tuple[str, str]]:
        """Signs that a whole source was misread: the kind of each, and its cause and remedy.

        `tables` are all its indexed rows, and `classes` those that have labels.
        """
        return iter(())

    @abstractmethod
    def labels(self, rows: pa.Table) -> Labels:
        """What classes are counted over."""

    def strata(self, tables: Iterable[pa.Table]) -> Iterator[Labels]:
        """What splits are stratified by, with the rows counted through all the tables.

        These are the classes, or else up to `MOST_QUANTILES` ranges of an amount.
        """
        start = 0
        for rows in tables:
            owner, classes = self.labels(rows)
            yield Labels(owner + start, classes)
            start += len(rows)

    def label_places(self, rows: pa.Table) -> np.ndarray:
        """[M] a hash of what each of the `labels` says besides its class, such as its box."""
        return np.zeros(len(self.labels(rows).owner), np.uint64)

    def room_for(self, rows: pa.Table) -> int:
        """How many boxes, crowds included, a padded batch of the rows must hold for each."""
        return int(self.objects_in(rows).max())

    def objects_in(self, rows: pa.Table) -> np.ndarray:
        """[N] how many objects each example has."""
        return np.zeros(len(rows), np.int64)

    @abstractmethod
    def record_keys(self, for_tables: bool) -> Sequence[Key]:
        """The keys that hold the labels, for the writer, the loader and TFDS."""

    def all_record_keys(self, columns: Mapping[str, str]) -> list[Key]:
        """With those of the example itself: an image, or a row with these `columns`."""
        return record_keys.of_record(columns, self.record_keys(for_tables=bool(columns)))

    @abstractmethod
    def disagree(self, a: Row, b: Row) -> bool:
        """Whether two copies of one example have labels that cannot both be right."""

    def corrected(
        self, row: Row, change: Change, classes: Sequence[str]
    ) -> tuple[dict[str, Any], str]:
        """A row's `indexed` columns after a change other than `drop`, and what was done."""
        raise CorrectionError(f"an example for {self.name} can only be dropped. Write `drop`.")

    def measurements(self, rows: pa.Table, classes: Sequence[str]) -> dict[str, np.ndarray]:
        """Amounts for statistics and drift. Rows of images also have their sizes."""
        return {}

    def marks(self, row: Row, classes: Sequence[str], colour: str | None = None) -> list[Mark]:
        """What to draw on the image. Marks are named unless they are given one `colour`."""
        return []

    def caption(self, row: Row, classes: Sequence[str]) -> str:
        """The label in a few words, if it is not drawn."""
        return ""

    def csv_columns(self, classes: Sequence[str]) -> Sequence[str]:
        """The `csv_header`, unless that depends on the classes."""
        return self.csv_header

    @abstractmethod
    def csv_rows(self, row: Row, classes: Sequence[str]) -> list[list[Any]]:
        """One example's lines under `csv_columns`."""

    @abstractmethod
    def prediction_cells(self, prediction: Row) -> list[dict[str, Any]]:
        """One input's lines in the CSV file of `predict`, each with every column by its name."""
