"""Classification: one class for each image or table row."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from shardline.fileformats.corrections import Change, CorrectionError
from shardline.fileformats.record_keys import Key
from shardline.fileformats.rejects import Finding
from shardline.tasks.task import Labels, Metric, Row, Task

IMAGE_LABEL = Key("image/class/label", "class", lambda rows, _: rows["label"])
IMAGE_LABEL_TEXT = Key("image/class/text", "text", lambda rows, names: names.take(rows["label"]))
ROW_LABEL = IMAGE_LABEL._replace(name="label")
SEVERAL = "several"


class Classification(Task):
    name, name_for_tables, field = "classification", "table", "label"
    listed = pa.schema({"label_name": pa.string()})
    indexed = pa.schema({"label": pa.int32()})
    labels_survive_edits = True
    metrics: ClassVar = {
        "accuracy": Metric("the share of examples that get the right class", is_main=True),
        "auc": Metric(
            "how often a pair from the two classes is put in the right order", is_main=True
        ),
        "clip_accuracy": Metric(
            "the share of videos that get the right class, by the mean over their frames",
            unit="video",
        ),
    }
    headlines = ("auc", "accuracy")
    csv_header = ("label",)

    def to_listed(self, labels: Sequence[str | None]) -> dict[str, list[Any]]:
        return {"label_name": list(labels)}

    def class_names(self, listed: pa.Table) -> tuple[np.ndarray, pa.ChunkedArray]:
        return np.arange(len(listed)), listed["label_name"]

    def validate(
        self, listed: pa.Table, classes: np.ndarray, count: int
    ) -> tuple[pa.Table, list[Finding]]:
        return pa.table([classes], self.indexed), []

    def implausible(
        self, tables: Iterable[pa.Table], found: Sequence[Finding], classes: Sequence[str]
    ) -> Iterator[tuple[str, str]]:
        alone = set(classes)
        parts = {name: set(re.split(r"\s*[\s,;|]\s*", name)) for name in classes}
        joined = [name for name in classes if len(parts[name]) > 1 and parts[name] <= alone]
        if joined and 5 * len(joined) >= len(classes):
            cause = f'"{joined[0]}" is several classes at once.'
            remedy = "To learn them as such, build into a new folder with --task multilabel."
            yield SEVERAL, f"{cause} {remedy}"

    def labels(self, rows: pa.Table) -> Labels:
        return Labels(np.arange(len(rows)), rows["label"].to_numpy())

    def record_keys(self, for_tables: bool) -> Sequence[Key]:
        return [ROW_LABEL] if for_tables else [IMAGE_LABEL, IMAGE_LABEL_TEXT]

    def disagree(self, a: Row, b: Row) -> bool:
        return a["label"] != b["label"]

    def corrected(
        self, row: Row, change: Change, classes: Sequence[str]
    ) -> tuple[dict[str, Any], str]:
        if change.action != "label" or change.box:
            raise CorrectionError("it has a class and no boxes. Give a label, or write `drop`.")
        said = f"Changed {classes[row['label']]} to {change.label}."
        return {"label": classes.index(change.label)}, said

    def caption(self, row: Row, classes: Sequence[str]) -> str:
        return classes[row["label"]]

    def csv_rows(self, row: Row, classes: Sequence[str]) -> list[list[Any]]:
        return [[classes[row["label"]]]]

    def prediction_cells(self, prediction: Row) -> list[dict[str, Any]]:
        chances = {f"p({name})": chance for name, chance in prediction["probabilities"].items()}
        return [{"class": prediction["class"], "score": prediction["score"], **chances}]
