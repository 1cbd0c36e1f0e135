"""From listed rows and their images' facts to final rows: numbered, repaired, ready to split."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.config.spec import Data
from shardline.dataset.manifest import Task
from shardline.fileformats import records, rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime import hashing
from shardline.tasks.objects import repair as boxes

# Columns for the build alone. The others, with the final identity, decide a record's bytes.
WORKING = (
    "identity_key", "identified", "source_split", "path", "start", "length", "kind",
    "convert", "thumb", "bytes",
)  # fmt: skip
_RECORD_OVERHEAD = 500


def told_apart(rows: pa.Table, ids: np.ndarray, renamed: np.ndarray) -> pa.Table:
    """Rows with unique ids. A name that several images share identifies none of them."""
    anonymous = pc.or_(rows["anonymous"].fill_null(False), renamed)
    rows = rows.drop_columns(["id", "anonymous"])
    return rows.append_column("id", pa.array(ids)).append_column("anonymous", anonymous)


def settle(
    rows: pa.Table,
    facts: pa.Table,
    task: Task,
    numbers: Mapping[str, int],
    data: Data,
    raw_by_default: bool,
    found: list[Finding],
) -> pa.Table:
    """The final rows. What is rejected or repaired on the way is added to `found`."""
    if task != "table":
        rows = _with_facts(rows, facts, found)
    content = rows["hash"].to_numpy()
    if task != "table":
        # Blank images are alike without being copies.
        blank = rows["blank"].fill_null(False).to_numpy()
        content = np.where(blank, hashing.mix(rows["id"].to_numpy(), content), content)
    identity = rows["identity"]
    if identity.null_count:
        own = pc.if_else(rows["anonymous"], pa.array(content).cast(pa.string()), rows["name"])
        identity = pc.coalesce(identity, own)
    coded = identity.combine_chunks().dictionary_encode()
    columns = {
        "id": rows["id"],
        "name": rows["name"],
        "hash": content,
        "checksum": rows["checksum"],
        **_labels(rows, task, numbers, found),
        **(_features(rows) if task == "table" else _storage(rows, data, raw_by_default)),
    }
    decisive = pa.table({name: columns[name] for name in sorted(columns) if name not in WORKING})
    return pa.table(
        columns
        | {
            "signature": hashing.of_rows(decisive),
            "identity": identity,
            "identity_key": hashing.of_texts(coded.dictionary.to_pylist())[
                coded.indices.to_numpy()
            ],
            "identified": rows["identity"].is_valid(),
            "source_split": rows["source_split"].fill_null(-1),
            "time": rows["time"],
        }
        | ({"row_id": rows["row_id"]} if task == "table" else {})
    )


def labels_of(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """The row and the class of every label or box in final rows."""
    if "label" in rows.column_names:
        return np.arange(len(rows)), rows["label"].to_numpy()
    owner = np.repeat(np.arange(len(rows)), pc.list_value_length(rows["classes"]).to_numpy())
    return owner, pc.list_flatten(rows["classes"]).to_numpy()


def _with_facts(rows: pa.Table, facts: pa.Table, found: list[Finding]) -> pa.Table:
    if len(facts):
        facts = facts.take(np.searchsorted(facts["key"].to_numpy(), rows["key"].to_numpy()))
    for field in facts.schema:
        if field.name not in rows.column_names:  # Generated rows bring what facts they have.
            column = facts[field.name] if len(facts) else pa.nulls(len(rows), field.type)
            rows = rows.append_column(field, column)
    for name, error in _pairs(rows, "error"):
        found.append(rejects.rejected(name, "unreadable image", error))
    for name, repair in _pairs(rows, "repair"):
        found.append(rejects.repaired(name, "image converted", f"The image was {repair}."))
    return rows.filter(rows["error"].is_null()) if rows["error"].null_count < len(rows) else rows


def _pairs(rows: pa.Table, column: str) -> Any:
    return zip(*rows.select(["name", column]).drop_null().to_pydict().values(), strict=True)


def _labels(
    rows: pa.Table, task: Task, numbers: Mapping[str, int], found: list[Finding]
) -> dict[str, Any]:
    def numbered(names: pa.ChunkedArray) -> np.ndarray:
        places = pc.index_in(names, pa.array(numbers.keys(), pa.string())).to_numpy()
        return np.array([*numbers.values()], np.int32)[places]

    if task != "objects":
        return {"label": numbered(rows["label_name"])}
    corners, owner, keep, repairs = boxes.repair(rows)
    found += repairs
    offsets = np.searchsorted(owner[keep], np.arange(len(rows) + 1)).astype(np.int32)
    crowd = pc.list_flatten(rows["crowd"]).to_numpy()
    return {
        "boxes": pa.ListArray.from_arrays(4 * offsets, corners[keep].ravel()),
        "classes": pa.ListArray.from_arrays(
            offsets, numbered(pc.list_flatten(rows["class_names"]))[keep]
        ),
        "crowd": pa.ListArray.from_arrays(offsets, crowd[keep]),
    }


def _features(rows: pa.Table) -> dict[str, Any]:
    own = {name: rows[name] for name in rows.column_names if name.startswith(records.FEATURE)}
    return own | {"bytes": np.full(len(rows), 80 + 30 * len(own), np.int32)}


def _storage(rows: pa.Table, data: Data, raw_by_default: bool) -> dict[str, Any]:
    """How each image will be stored, and about how many bytes that takes."""
    height, width, channels = (rows[name].to_numpy() for name in ("height", "width", "channels"))
    scale = np.minimum(1, (data.resize or np.inf) / np.maximum(height, width))
    new_height, new_width = np.rint(np.stack([height, width]) * scale).clip(1).astype(np.int32)
    kind, encoding = rows["kind"], data.encoding
    if encoding == "auto":
        encoding = "raw" if raw_by_default else "encoded"
    if encoding == "encoded":
        stored = pc.if_else(pc.equal(kind, "raw"), "png", kind)
    else:
        stored = pa.repeat(encoding, len(rows))
    convert = rows["convert"].fill_null(False).to_numpy() | (scale < 1)
    convert |= pc.not_equal(kind, stored).to_numpy()
    pixels = new_height.astype(np.int64) * new_width * channels
    estimate = pixels // np.where(np.asarray(pc.equal(stored, "jpeg")), 6, 2)
    length = np.where(convert, estimate, rows["length"].fill_null(0).to_numpy())
    return {
        **{name: rows[name] for name in ("channels", "metadata", "path", "start", "length")},
        "height": new_height,
        "width": new_width,
        "source_height": height,
        "source_width": width,
        "format": stored,
        "kind": kind,
        "convert": convert,
        "thumb": rows["thumb"],
        "bytes": (_RECORD_OVERHEAD + (pixels if encoding == "raw" else length)).astype(np.int32),
    }
