"""Multilabel: any number of classes for each image or table row, perhaps none."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from shardline.fileformats.corrections import Change, CorrectionError
from shardline.fileformats.record_keys import Key
from shardline.fileformats.rejects import Finding
from shardline.tasks import lists
from shardline.tasks.classification import IMAGE_LABEL, IMAGE_LABEL_TEXT, ROW_LABEL
from shardline.tasks.objects import Objects
from shardline.tasks.task import Labels, Metric, Row, Task

COLUMN_PREFIX = "label:"


def _names(rows: pa.Table, names: pa.Array) -> pa.Array:
    owner, classes = lists.flattened(rows["tags"])
    return lists.gathered(owner, names.take(classes.to_numpy()), len(rows))


# The keys of classification, with a list in each.
IMAGE_LABELS = Key(IMAGE_LABEL.name, "class", lambda rows, _: rows["tags"], is_list=True)
IMAGE_LABEL_TEXTS = Key(IMAGE_LABEL_TEXT.name, "text", _names, is_list=True)
ROW_LABELS = IMAGE_LABELS._replace(name=ROW_LABEL.name)


def as_text(numbers: Sequence[int] | np.ndarray, classes: Sequence[str]) -> str:
    return ", ".join(classes[number] for number in numbers) or "(no class)"


class Multilabel(Task):
    name = name_for_tables = "multilabel"
    field = "tags"
    listed = pa.schema({"tag_names": pa.list_(pa.string())})
    indexed = pa.schema({"tags": pa.list_(pa.int32())})
    """In rising order, each once."""
    labels_survive_edits = True
    metrics: ClassVar = {
        "map": Metric(
            "how well each class's examples are ranked above the rest, averaged", is_main=True
        ),
        "f1": Objects.metrics["f1"],
    }
    headlines = ("map", "f1")

    def to_listed(self, labels: Sequence[Sequence[str] | None]) -> dict[str, list[Any]]:
        return {"tag_names": list(labels)}

    def class_names(self, listed: pa.Table) -> tuple[np.ndarray, pa.ChunkedArray]:
        return lists.flattened(listed["tag_names"])

    def validate(
        self, listed: pa.Table, classes: np.ndarray, count: int
    ) -> tuple[pa.Table, list[Finding]]:
        owner, width = self.class_names(listed)[0], max(count, 1)
        owner, classes = np.divmod(np.unique((owner * width + classes)[classes >= 0]), width)
        tags = lists.gathered(owner, classes.astype(np.int32), len(listed))
        return pa.table([tags], self.indexed), []

    def labels(self, rows: pa.Table) -> Labels:
        owner, classes = lists.flattened(rows["tags"])
        return Labels(owner, classes.to_numpy())

    def record_keys(self, for_tables: bool) -> Sequence[Key]:
        return [ROW_LABELS] if for_tables else [IMAGE_LABELS, IMAGE_LABEL_TEXTS]

    def disagree(self, a: Row, b: Row) -> bool:
        return a["tags"] != b["tags"]

    def corrected(
        self, row: Row, change: Change, classes: Sequence[str]
    ) -> tuple[dict[str, Any], str]:
        """`add` and `remove` are for one class. `label` leaves the example only that class."""
        if change.box or not change.label:
            raise CorrectionError("it has classes and no boxes. Name a class, or write `drop`.")
        named, had = {classes.index(change.label)}, set(row["tags"])
        tags = sorted({"add": had | named, "remove": had - named}.get(change.action, named))
        said = f"Changed {as_text(row['tags'], classes)} to {as_text(tags, classes)}."
        return {"tags": tags}, said

    def measurements(self, rows: pa.Table, classes: Sequence[str]) -> dict[str, np.ndarray]:
        return {"classes in an example": np.bincount(self.labels(rows).owner, minlength=len(rows))}

    def caption(self, row: Row, classes: Sequence[str]) -> str:
        return as_text(row["tags"], classes)

    def csv_columns(self, classes: Sequence[str]) -> Sequence[str]:
        return [COLUMN_PREFIX + name for name in classes]

    def csv_rows(self, row: Row, classes: Sequence[str]) -> list[list[Any]]:
        return [np.bincount(row["tags"], minlength=len(classes)).tolist()]

    def prediction_cells(self, prediction: Row) -> list[dict[str, Any]]:
        chances = {f"p({name})": chance for name, chance in prediction["probabilities"].items()}
        return [{"classes": "|".join(prediction["classes"]), **chances}]
