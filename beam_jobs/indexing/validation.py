"""From listed rows and their images' facts to indexed rows: numbered, repaired, ready to split."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.beam_jobs.copies import store
from shardline.beam_jobs.indexing.classes import Classes
from shardline.config.spec import Data
from shardline.fileformats import record_keys, rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime import hashing
from shardline.tasks import Task

# These columns, the labels, a table's features and the final identity decide a record's bytes.
EXAMPLE = pa.schema(
    {"id": pa.int64(), "name": pa.string(), "hash": pa.uint64(), "checksum": pa.uint64()}
)
IMAGE = pa.schema(
    {
        "channels": pa.int8(),
        "metadata": pa.string(),
        **dict.fromkeys(("height", "width", "source_height", "source_width"), pa.int32()),
        "format": pa.string(),
    }
)
# By these a later version finds a table's rows again.
TABLE_ROW = pa.schema({"row_id": pa.uint64(), "time": pa.float64()})
# The rest are for the build alone.
FOR_SPLITTING = pa.schema(
    {
        "signature": pa.uint64(),  # a hash of the columns that decide the record
        "identity": pa.string(),
        "identity_key": pa.uint64(),
        "identified": pa.bool_(),
        "source_split": pa.int8(),
    }
)
FOR_SPLITTING_IMAGES = pa.schema(
    {"time": pa.float64(), "features": store.COLUMN, "symmetry": pa.uint64()}
)
FOR_WRITING = pa.schema({"bytes": pa.int32()})  # about how large the record will be
FOR_WRITING_IMAGES = pa.schema(
    {
        "path": pa.string(),
        "start": pa.int64(),
        "length": pa.int64(),
        "kind": pa.string(),
        "convert": pa.bool_(),
    }
)
_RECORD_OVERHEAD = 500


def validate(
    rows: pa.Table, facts: pa.Table, task: Task, classes: Classes, data: Data, *, raw: bool
) -> tuple[pa.Table, list[Finding]]:
    """The indexed rows, and what was rejected or repaired. `raw` is what `auto` encoding means."""
    if features := [field for field in rows.schema if field.name.startswith(record_keys.FEATURE)]:
        decisive, others, found = features, [*TABLE_ROW], list[Finding]()
        columns: dict[str, Any] = {"bytes": np.full(len(rows), 80 + 30 * len(features))}
    else:
        decisive, others = [*IMAGE], [*FOR_SPLITTING_IMAGES, *FOR_WRITING_IMAGES]
        rows, found = _with_facts(rows, facts)
        if unusable := task.unusable(rows):
            rows = rows.filter(~np.isin(np.arange(len(rows)), list(unusable)))
            found += unusable.values()
        columns = _storage(rows, data, raw)
    numbers = classes.numbers_of(task.class_names(rows)[1])
    labels, repairs = task.validate(rows, numbers, len(classes.names))
    columns = _by_name(rows) | columns | _by_name(labels)
    columns |= _identities(rows, pa.chunked_array([columns["hash"]]))
    decisive = [*EXAMPLE, *task.indexed, *decisive]
    signed = pa.schema(sorted(decisive, key=lambda field: field.name))
    columns["signature"] = hashing.of_rows(pa.table(columns, signed))
    schema = pa.schema([*decisive, *others, *FOR_SPLITTING, *FOR_WRITING, *task.for_writing])
    return pa.table(columns, schema), found + repairs


def _by_name(rows: pa.Table) -> dict[str, pa.Array]:
    return {name: rows[name].combine_chunks() for name in rows.column_names}


def _with_facts(rows: pa.Table, facts: pa.Table) -> tuple[pa.Table, list[Finding]]:
    """The rows whose images can be read, with the columns of `probe.FACTS`."""
    if len(facts):
        facts = facts.take(np.searchsorted(facts["key"].to_numpy(), rows["key"].to_numpy()))
    for field in facts.schema:
        if field.name not in rows.column_names:  # Generated rows bring what facts they have.
            column = facts[field.name] if len(facts) else pa.nulls(len(rows), field.type)
            rows = rows.append_column(field, column)
    found = [
        rejects.rejected(row["name"], "unreadable image", row["error"])
        for row in rows.select(["name", "error"]).drop_null().to_pylist()
    ]
    found += [
        rejects.repaired(row["name"], rejects.CONVERTED, f"The image was {row['repair']}.")
        for row in rows.select(["name", "repair"]).drop_null().to_pylist()
    ]
    is_sound = rows["error"].null_count == len(rows)
    return rows if is_sound else rows.filter(rows["error"].is_null()), found


def _identities(rows: pa.Table, hashes: pa.ChunkedArray) -> dict[str, Any]:
    """An example of which nothing says who it shows is its own identity."""
    identity = rows["identity"]
    if identity.null_count:
        own = pc.if_else(rows["anonymous"], hashes.cast(pa.string()), rows["name"])
        identity = pc.coalesce(identity, own)
    coded = identity.combine_chunks().dictionary_encode()
    return {
        "identity": identity,
        "identity_key": hashing.of_texts(coded.dictionary.to_pylist())[coded.indices.to_numpy()],
        "identified": rows["identity"].is_valid(),
        "source_split": rows["source_split"].fill_null(-1),
    }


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
    # Blank images are alike without being copies.
    hashes, is_blank = rows["hash"].to_numpy(), rows["blank"].fill_null(False).to_numpy()
    return {
        "hash": np.where(is_blank, hashing.mix(rows["id"].to_numpy(), hashes), hashes),
        "height": new_height,
        "width": new_width,
        "source_height": height,
        "source_width": width,
        "format": stored,
        "convert": convert,
        "bytes": _RECORD_OVERHEAD + (pixels if encoding == "raw" else length),
    }
