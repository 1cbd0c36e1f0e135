"""What makes one version differ from another."""

import csv
import io
import json
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.config.spec import Spec
from shardline.dataset import Dataset
from shardline.dataset.manifest import REJECTS
from shardline.fileformats import rejects
from shardline.reports import pages
from shardline.runtime import hashing, storage

# Where the data lies is not a change. What lies there is covered by the examples.
_NO_CHANGE = {
    "data": {"source": True, "images": True, "dots": {"background"}, "table": {"labels_file"}},
    "split": {"resplit"},
}


def of_content(
    spec: Spec,
    classes: Sequence[str],
    signatures: np.ndarray,
    split_names: Sequence[str],
    split: np.ndarray,
    faults: Iterable[Sequence[str]],
) -> str:
    """Only settings that differ from their defaults count, so a new setting changes nothing."""
    settings = spec.model_dump(
        mode="json", include={"data", "split"}, exclude=_NO_CHANGE, exclude_defaults=True
    )
    placed = split >= 0
    rows = hashing.mix(signatures[placed], hashing.of_texts(split_names)[split[placed]])
    listed = sorted(tuple(fault[:3]) for fault in faults if fault[2] != rejects.CLUTTER)
    said = json.dumps([_without_empty(settings), classes, listed], sort_keys=True)
    return f"{hashing.of_text(hashing.of_set(rows), said):016x}"


def of_version(version: Dataset) -> str:
    """Worked out from its files, so that it compares whichever release wrote them."""
    manifest, rows = version.manifest, version.read_index(["signature", "split"])
    names = list(manifest.splits)
    text = storage.read(f"{version.path}/{REJECTS}").decode()
    _, *faults = csv.reader(io.StringIO(text, newline=""))
    return of_content(
        Spec.model_validate(manifest.spec),
        manifest.classes,
        rows["signature"].to_numpy(),
        names,
        pc.index_in(rows["split"], pa.array(names)).to_numpy(),
        ([*map(pages.from_spreadsheet, fault)] for fault in faults),
    )


def _without_empty(section: dict[str, object]) -> dict[str, object]:
    inner = {k: _without_empty(v) if isinstance(v, dict) else v for k, v in section.items()}
    return {name: value for name, value in inner.items() if value != {}}
