"""What makes one version differ from another."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.config.spec import Spec
from shardline.dataset import Dataset
from shardline.fileformats import rejects
from shardline.runtime import hashing

# Where the data lies is not a change. What lies there is covered by the examples.
_NO_CHANGE: Any = {
    "data": {
        "source": True,
        "images": True,
        "corrections": True,
        "trust": True,
        "dots": {"background"},
        "table": {"labels_file"},
    },
    "split": {"resplit"},
}


def of_content(
    spec: Spec,
    classes: Sequence[str],
    signatures: np.ndarray,
    split_names: Sequence[str],
    split: np.ndarray,
    found: Iterable[rejects.Finding],
) -> str:
    """Only settings that differ from their defaults count, so a new setting changes nothing."""
    settings = spec.model_dump(
        mode="json", include={"data", "split"}, exclude=_NO_CHANGE, exclude_defaults=True
    )
    placed = split >= 0
    rows = hashing.mix(signatures[placed], hashing.of_texts(split_names)[split[placed]])
    # An example that joins two splits is one that the user has added, and must find listed.
    counted = (f for f in found if f.action != "ignored" or f.fault == rejects.JOINS_SPLITS)
    listed = sorted((f.file, f.action, f.fault) for f in counted)
    said = json.dumps([_without_empty(settings), classes, listed], sort_keys=True)
    return f"{hashing.of_text(hashing.of_set(rows), said):016x}"


def of_version(version: Dataset) -> str:
    """Worked out from its files, so that it compares whichever release wrote them."""
    manifest, rows = version.manifest, version.read_index(["signature", "split"])
    names = list(manifest.splits)
    return of_content(
        Spec.model_validate(manifest.spec),
        manifest.classes,
        rows["signature"].to_numpy(),
        names,
        pc.index_in(rows["split"], pa.array(names)).to_numpy(),
        version.findings(),
    )


def _without_empty(section: dict[str, object]) -> dict[str, object]:
    inner = {k: _without_empty(v) if isinstance(v, dict) else v for k, v in section.items()}
    return {name: value for name, value in inner.items() if value != {}}
