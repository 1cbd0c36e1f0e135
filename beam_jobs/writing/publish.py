"""Publishing a version: its index and metadata, and last of all its manifest."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardline import dataset
from shardline.beam_jobs.indexing import validation
from shardline.beam_jobs.versions import ledger
from shardline.beam_jobs.versions.history import History
from shardline.beam_jobs.writing.draft import Draft
from shardline.beam_jobs.writing.job import Written
from shardline.dataset import Dataset, tfds
from shardline.dataset import manifest as files
from shardline.dataset.manifest import Images, Manifest, SourceLayout, SplitInfo
from shardline.errors import SourceChangedError
from shardline.fileformats import rejects
from shardline.imaging.depth import Levels
from shardline.runtime import storage
from shardline.splitting import groups

_ROW_GROUP = 100_000
_SIDES = ["height", "width", "channels"]
_PARQUET = {"compression": "zstd", "write_page_checksum": True}
_FEW_VALUES = ["split", "format", "shard", "height", "width", "source_height", "source_width"]
_ONLY_COPIES = (
    "Nothing says which person, scene or video an example shows, so only copies were kept out of "
    "different splits. If examples share one, name it with --identity."
)


def publish(
    draft: Draft, shards: Sequence[Written], history: History, renamed: dict[str, str]
) -> Dataset:
    """With its manifest, the version begins to exist."""
    folder, root = draft.folder, draft.folder.rpartition("/")[0]
    _write_index(f"{folder}/{files.INDEX}", shards, draft.index.task.for_writing.names)
    if dataset.versions(root) not in (history.published, [*history.published, draft.name]):
        raise SourceChangedError(f"Another build added a version to {root}. Build again.")
    with storage.create(f"{folder}/{files.LEDGER}") as stream:
        placed = ledger.extended(ledger.read(history.earlier), draft.index, draft.placement.split)
        pq.write_table(placed, stream, use_dictionary=["split"], **_PARQUET)
    manifest = _describe(draft, shards, renamed)
    texts = {files.REJECTS: rejects.as_csv(draft.findings), **tfds.files(manifest)}
    for name, text in texts.items():
        storage.write(f"{folder}/{name}", text)
    checksums = {n: dataset.checksum(f"{folder}/{n}") for n in (files.INDEX, files.LEDGER, *texts)}
    manifest = manifest.model_copy(update={"checksums": checksums})
    storage.sync_folder(folder)
    for name in (files.SPARE_MANIFEST, files.MANIFEST):
        storage.write(f"{folder}/{name}", manifest.model_dump_json(indent=1))
    storage.sync_folder(folder)
    return Dataset(folder, manifest)


def _describe(draft: Draft, shards: Sequence[Written], renamed: dict[str, str]) -> Manifest:
    index, placement, found = draft.index, draft.placement, draft.findings
    notes = [*index.listing.notes, *index.scale.notes, *placement.notes]
    if not index.knows_subjects():
        notes.append(_ONLY_COPIES)
    names = dict.fromkeys(one.split for one in shards)
    return Manifest(
        version=draft.name,
        fingerprint=draft.fingerprint,
        spec=draft.spec.of_dataset(),
        source_format=index.layout.format,
        layout=SourceLayout(
            guesses=index.layout.guesses(),
            meanings=index.layout.meanings(),
            is_settled=index.layout.is_settled,
        ),
        task=index.task_name,
        classes=index.classes,
        renamed=renamed,
        skeleton=index.task.skeleton,
        images=None if index.features else _images(shards, index.scale.levels),
        columns=index.features,
        splits={n: _split_info(draft, [one for one in shards if one.split == n]) for n in names},
        identified=index.is_identified(),
        leaked_examples=placement.leaked,
        rejected=rejects.count(found, "rejected"),
        repaired=rejects.count(found, "repaired"),
        notes=notes + rejects.summary(found),
        checksums={},
    )


def _split_info(draft: Draft, shards: Sequence[Written]) -> SplitInfo:
    task, placement = draft.index.task, draft.placement
    per_class, objects, most = np.zeros(len(draft.index.classes), np.int64), 0, 0
    for rows in (storage.read_table(one.rows_file) for one in shards):
        per_class += np.bincount(task.labels(rows).classes, minlength=len(per_class))
        objects += int(task.objects_in(rows).sum())
        most = max(most, task.room_for(rows))
    members = placement.group[placement.split == placement.names.index(shards[0].split)]
    return SplitInfo(
        examples=len(members),
        identities=len(groups.distinct(members)),
        objects=objects,
        most_objects=most,
        classes=per_class.tolist(),
        shards=[one.shard for one in shards],
    )


def _images(shards: Sequence[Written], levels: Levels | None) -> Images:
    shapes: Counter[tuple[int, ...]] = Counter()
    for rows in (storage.read_table(one.rows_file) for one in shards):
        tally = rows.group_by(_SIDES).aggregate([([], "count_all")]).to_pylist()
        shapes.update({tuple(shape[s] for s in _SIDES): shape["count_all"] for shape in tally})
    sizes, counts = np.array(list(shapes)), list(shapes.values())
    height, width, _ = np.quantile(sizes, 0.5, axis=0, weights=counts, method="inverted_cdf")
    return Images(
        encoding="raw" if rows["format"][0].as_py() == "raw" else "encoded",
        channels=int(sizes[:, 2].max()),
        uniform=len(shapes) == 1,
        height=int(height),
        width=int(width),
        levels=levels,
    )


def _write_index(path: str, shards: Sequence[Written], left_out: list[str]) -> None:
    schema = _index_rows(shards[0], 0).drop_columns(left_out).schema
    options = {"use_dictionary": _FEW_VALUES, **_PARQUET}
    with storage.create(path) as stream, pq.ParquetWriter(stream, schema, **options) as writer:
        for rows in _row_groups(shards):
            writer.write_table(rows.drop_columns(left_out))


def _row_groups(shards: Sequence[Written]) -> Iterator[pa.Table]:
    """None lies across two splits, so that one split can be read alone."""
    pending = []
    for number, one in enumerate(shards):
        pending.append(_index_rows(one, number))
        is_last = number + 1 == len(shards) or shards[number + 1].split != one.split
        if is_last or sum(map(len, pending)) >= _ROW_GROUP:
            yield pa.concat_tables(pending).combine_chunks()
            pending = []


def _index_rows(written: Written, number: int) -> pa.Table:
    rows, lengths = storage.read_table(written.rows_file), written.lengths
    places = {
        "id": rows["id"],
        "identity": rows["identity"],
        "split": pa.repeat(written.split, len(rows)),
        "shard": np.full(len(rows), number, np.int32),
        "offset": np.cumsum(lengths) - lengths,
        "length": lengths,
    }
    unneeded = {*validation.FOR_WRITING.names, *validation.FOR_WRITING_IMAGES.names, *places}
    return pa.table(places | {n: rows[n] for n in rows.column_names if n not in unneeded})
