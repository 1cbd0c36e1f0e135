"""Regression: one or several numbers for each image or table row.

The names of these targets stand where other tasks have their classes, so a target keeps its number
for good and can be renamed. A target that an example lacks is NaN.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.errors import suggest
from shardline.fileformats.corrections import Change, CorrectionError
from shardline.fileformats.record_keys import Key
from shardline.fileformats.rejects import Finding
from shardline.runtime import hashing
from shardline.tasks import lists
from shardline.tasks.task import MOST_QUANTILES, Labels, Metric, Row, Task
from shardline.text import class_key

IMAGE_TARGETS = Key("image/targets", "float", lambda rows, _: rows["targets"], is_list=True)
ROW_TARGETS = IMAGE_TARGETS._replace(name="targets")
COLUMN_PREFIX = "target:"
LARGEST = float(np.finfo(np.float32).max)

# Every split gets an identity of each stratum, which must not cost the splits their shares.
_IDENTITIES_PER_QUANTILE = 20
_FEWEST_WITHHELD = 10


def values_of(rows: pa.Table) -> np.ndarray:
    """float32 [N,T] of indexed rows."""
    values = pc.list_flatten(rows["targets"]).to_numpy()
    return values.reshape(len(rows), len(values) // max(len(rows), 1))


def as_text(values: Iterable[float], names: Sequence[str]) -> str:
    """Such as `3.5`, or `width=3.5; depth=2`. Corrections are written in the same way."""
    shown = {n: f"{v:.6g}" for n, v in zip(names, values, strict=True) if not math.isnan(v)}
    return "; ".join(f"{name}={text}" if len(names) > 1 else text for name, text in shown.items())


class Regression(Task):
    name = name_for_tables = "regression"
    field, class_noun = "targets", "target"
    listed = pa.schema(
        {"target_names": pa.list_(pa.string()), "target_values": pa.list_(pa.float64())}
    )
    indexed = pa.schema({"targets": pa.list_(pa.float32())})
    labels_are_amounts = True
    metrics: ClassVar = {
        "mae": Metric(
            "how far off a prediction is, on average", lower_is_better=True, is_main=True
        ),
        "rmse": Metric(
            "how far off a prediction is, with large errors counting for more", lower_is_better=True
        ),
        "r2": Metric(
            "the share of the labels' variation that is explained: 1 is all, 0 none", is_main=True
        ),
    }
    headlines = ("mae", "rmse", "r2")

    def to_listed(self, labels: Sequence[Mapping[str, float] | None]) -> dict[str, list[Any]]:
        return {
            "target_names": [None if one is None else list(one) for one in labels],
            "target_values": [None if one is None else list(one.values()) for one in labels],
        }

    def class_names(self, listed: pa.Table) -> tuple[np.ndarray, pa.ChunkedArray]:
        return lists.flattened(listed["target_names"])

    def validate(
        self, listed: pa.Table, classes: np.ndarray, count: int
    ) -> tuple[pa.Table, list[Finding]]:
        owner, given = lists.flattened(listed["target_values"])
        values = np.full((len(listed), count), np.nan, np.float32)
        is_given = ~np.isnan(amounts := given.to_numpy())
        values[owner[is_given], classes[is_given]] = amounts[is_given] + 0.0  # -0 is 0.
        rows = np.repeat(np.arange(len(listed)), count)
        return pa.table([lists.gathered(rows, values.ravel(), len(listed))], self.indexed), []

    def implausible(
        self, tables: Iterable[pa.Table], found: Sequence[Finding], classes: Sequence[str]
    ) -> Iterator[tuple[str, str]]:
        parts = [(values_of(rows), _source_splits(rows)) for rows in tables]
        values, split = map(np.concatenate, zip(*parts, strict=True))
        if len(values) > 1 and _are_alike(values):
            yield "constant", "all labels are the same number. Name another: --columns label=NAME."
        elif any(
            (split == held_out).sum() >= _FEWEST_WITHHELD and _are_alike(values[split == held_out])
            for held_out in (1, 2)
        ):
            cause = "all labels of val or test are the same number, as withheld ones are."
            yield "withheld", f"{cause} Empty those cells, or --exclude the split."

    def labels(self, rows: pa.Table) -> Labels:
        return Labels(*np.nonzero(~np.isnan(values_of(rows))))

    def strata(self, tables: Iterable[pa.Table]) -> Iterator[Labels]:
        """The quantiles of the target that the most examples have."""
        parts = [(values_of(rows), hashing.of_rows(rows.select(["identity"]))) for rows in tables]
        values, identities = map(np.concatenate, zip(*parts, strict=True))
        values = values[:, np.isnan(values).sum(axis=0).argmin()]
        owner = np.flatnonzero(~np.isnan(values))
        count = min(len(np.unique(identities)) // _IDENTITIES_PER_QUANTILE, MOST_QUANTILES)
        # By the middle of its ranks, a value that many share stays apart from its neighbours.
        _, place, times = np.unique(values[owner], return_inverse=True, return_counts=True)
        middles = (times.cumsum() - times / 2) / len(owner)
        yield Labels(owner, (middles * count).astype(np.int32)[place])

    def label_places(self, rows: pa.Table) -> np.ndarray:
        values = values_of(rows)
        return hashing.mix(values[~np.isnan(values)].view(np.uint32), 0)

    def record_keys(self, for_tables: bool) -> Sequence[Key]:
        return [ROW_TARGETS if for_tables else IMAGE_TARGETS]

    def disagree(self, a: Row, b: Row) -> bool:
        return any(x < y or x > y for x, y in zip(a["targets"], b["targets"], strict=True))

    def corrected(
        self, row: Row, change: Change, classes: Sequence[str]
    ) -> tuple[dict[str, Any], str]:
        if change.action != "label" or change.box:
            raise CorrectionError("it has numbers and no boxes. Give a label, or write `drop`.")
        places, values = {class_key(name): i for i, name in enumerate(classes)}, [*row["targets"]]
        for part in filter(str.strip, change.label.split(";")):
            name, _, text = part.rpartition("=")
            if not name and len(classes) > 1:
                raise CorrectionError(f"say which target is meant, as in {classes[0]}={text}.")
            if name and class_key(name) not in places:
                raise CorrectionError(f'there is no target "{name}". {suggest(name, classes)}')
            values[places.get(class_key(name), 0)] = _number(text)
        said = f"Changed {as_text(row['targets'], classes)} to {as_text(values, classes)}."
        return {"targets": values}, said

    def measurements(self, rows: pa.Table, classes: Sequence[str]) -> dict[str, np.ndarray]:
        columns = zip(classes, values_of(rows).T, strict=True)
        return {f"target {name}": values[~np.isnan(values)] for name, values in columns}

    def caption(self, row: Row, classes: Sequence[str]) -> str:
        return as_text(row["targets"], classes)

    def csv_columns(self, classes: Sequence[str]) -> Sequence[str]:
        return [COLUMN_PREFIX + name for name in classes]

    def csv_rows(self, row: Row, classes: Sequence[str]) -> list[list[Any]]:
        return [["" if math.isnan(value) else np.float32(value) for value in row["targets"]]]

    def prediction_cells(self, prediction: Row) -> list[dict[str, Any]]:
        return [{COLUMN_PREFIX + name: value for name, value in prediction["values"].items()}]


def _source_splits(rows: pa.Table) -> np.ndarray:
    """A stored index has none."""
    is_stored = "source_split" not in rows.column_names
    return np.zeros(len(rows)) if is_stored else rows["source_split"].to_numpy()


def _are_alike(values: np.ndarray) -> bool:
    return not (np.fmin.reduce(values) < np.fmax.reduce(values)).any()


def _number(text: str) -> float:
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not abs(value) <= LARGEST:
        raise CorrectionError(f'"{text.strip()}" is not a number. Give one, or write `drop`.')
    return float(np.float32(value))
