"""Publishing a version: its index and metadata, and last of all its manifest."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardline import dataset
from shardline.beam_jobs.indexing import validation
from shardline.beam_jobs.indexing.index import Index
from shardline.beam_jobs.writing.assign_splits import Placement
from shardline.beam_jobs.writing.plan import ShardPlan
from shardline.dataset import tfds
from shardline.dataset.manifest import (
    INDEX,
    LEDGER,
    MANIFEST,
    REJECTS,
    SPARE_MANIFEST,
    Images,
    Manifest,
    Shard,
    SplitInfo,
)
from shardline.errors import CheckError
from shardline.fileformats import records, rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime import storage
from shardline.splitting import groups

_ROW_GROUP = 100_000
_SIDES = ["height", "width", "channels"]
_PARQUET = {"compression": "zstd", "write_page_checksum": True}


class Written(NamedTuple):
    plan: ShardPlan
    plan_file: str
    lengths: np.ndarray
    checksum: str


def describe(
    folder: str, index: Index, placement: Placement, shards: list[Written]
) -> dict[str, Any]:
    """Counts the records against the plan, writes the index, and returns the manifest's figures."""
    for plan, _, lengths, _ in shards:
        file = storage.stat(f"{folder}/{plan.name}")
        if len(lengths) != len(plan.rows) or not file or file.size != lengths.sum():
            raise CheckError(f"{folder}/{plan.name} is not as planned. Run the same command again.")
    per_class = {plan.split: np.zeros(len(index.classes), np.int64) for plan, *_ in shards}
    shapes: Counter[tuple[int, ...]] = Counter()
    most = dict.fromkeys(per_class, 0)
    first = storage.read_table(shards[0].plan_file)
    schema = _with_places(first, "", 0, shards[0].lengths).schema
    with storage.create(f"{folder}/{INDEX}") as stream:
        codes = ["split", "format", "shard", "height", "width", "source_height", "source_width"]
        with pq.ParquetWriter(stream, schema, use_dictionary=codes, **_PARQUET) as writer:
            for split, rows in _index_rows(shards):
                writer.write_table(rows)
                owner, label = validation.labels_of(rows)
                np.add.at(per_class[split], label, 1)
                if index.task == "objects":
                    most[split] = max(most[split], int(np.bincount(owner).max(initial=0)))
                if index.task != "table":
                    tally = rows.group_by(_SIDES).aggregate([([], "count_all")]).to_pylist()
                    shapes.update({tuple(t[s] for s in _SIDES): t["count_all"] for t in tally})
    splits = {}
    for name, counts in per_class.items():
        own = [shard for shard in shards if shard.plan.split == name]
        members = placement.group[placement.split == placement.names.index(name)]
        splits[name] = SplitInfo(
            examples=len(members),
            identities=len(groups.distinct(members)),
            objects=int(counts.sum()) if index.task == "objects" else 0,
            most_objects=most[name],
            classes=counts.tolist(),
            shards=[
                Shard(
                    name=plan.name, examples=len(lengths), bytes=int(lengths.sum()), checksum=digest
                )
                for plan, _, lengths, digest in own
            ],
        )
    return {"splits": splits, "images": _images(shapes, first), "columns": _columns(schema)}


def publish(folder: str, ledger: pa.Table, found: list[Finding], **fields: Any) -> dataset.Dataset:
    """Writes the remaining files and then the manifest, with which the version begins to exist."""
    with storage.create(f"{folder}/{LEDGER}") as stream:
        pq.write_table(ledger, stream, use_dictionary=["split"], **_PARQUET)
    counts = {action: rejects.count(found, action) for action in ("rejected", "repaired")}
    manifest = Manifest.model_validate(fields | counts | {"checksums": {}})
    texts = {REJECTS: rejects.as_csv(found), **tfds.files(manifest)}
    for name, text in texts.items():
        storage.write(f"{folder}/{name}", text)
    checksums = {name: dataset.checksum(f"{folder}/{name}") for name in (INDEX, LEDGER, *texts)}
    manifest = manifest.model_copy(update={"checksums": checksums})
    storage.sync_folder(folder)
    for name in (SPARE_MANIFEST, MANIFEST):
        storage.write(f"{folder}/{name}", manifest.model_dump_json(indent=1))
    storage.sync_folder(folder)
    return dataset.Dataset(folder, manifest)


def _index_rows(shards: list[Written]) -> Iterator[tuple[str, pa.Table]]:
    """The index in row groups, none across two splits."""
    pending = []
    for number, (plan, plan_file, lengths, _) in enumerate(shards):
        pending.append(_with_places(storage.read_table(plan_file), plan.split, number, lengths))
        last = number + 1 == len(shards) or shards[number + 1].plan.split != plan.split
        if last or sum(map(len, pending)) >= _ROW_GROUP:
            yield plan.split, pa.concat_tables(pending).combine_chunks()
            pending = []


def _with_places(rows: pa.Table, split: str, shard: int, lengths: np.ndarray) -> pa.Table:
    places = {
        "id": rows["id"],
        "identity": rows["identity"],
        "split": pa.repeat(split, len(rows)),
        "shard": np.full(len(rows), shard, np.int32),
        "offset": np.cumsum(lengths) - lengths,
        "length": lengths,
    }
    others = (name for name in rows.column_names if name not in {*validation.WORKING, *places})
    return pa.table(places | {name: rows[name] for name in others})


def _images(shapes: Counter[tuple[int, ...]], rows: pa.Table) -> Images | None:
    if not shapes:
        return None
    sizes, counts = np.array(list(shapes)), list(shapes.values())
    height, width = (
        np.quantile(s, 0.5, weights=counts, method="inverted_cdf") for s in sizes.T[:2]
    )
    return Images(
        encoding="raw" if rows["format"][0].as_py() == "raw" else "encoded",
        channels=int(sizes[:, 2].max()),
        uniform=len(shapes) == 1,
        height=int(height),
        width=int(width),
    )


def _columns(schema: pa.Schema) -> dict[str, str]:
    return {
        field.name.removeprefix(records.FEATURE): "text" if field.type == pa.string() else "number"
        for field in schema
        if field.name.startswith(records.FEATURE)
    }
