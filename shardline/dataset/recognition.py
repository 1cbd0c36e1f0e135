"""The keys by which a dataset's examples are known in other datasets and in models."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.dataset import Dataset
from shardline.fileformats import record_keys, records, rejects
from shardline.runtime import hashing
from shardline.splitting import row_matching

# Rows that repeat are no sign of anything if chance gives one a twin more often than this.
_CHANCE_OF_A_TWIN = 1e-6


def content_keys(dataset: Dataset, rows: pa.Table, columns: Iterable[str] = ()) -> np.ndarray:
    """[N,K] keys of index rows. Examples that share a key are the same, in whatever dataset.

    An image has the hash of its source, and the hash that a build would give it as it is stored.
    A table row has the hash of its values in `columns`, or no key if those are too coarse.
    """
    if dataset.manifest.columns:
        if _is_coarse(_features(dataset, columns)):
            return np.zeros((len(rows), 0), np.uint64)
        return value_keys(rows, columns)[:, None]
    keys = np.stack([rows["hash"].to_numpy()] * 2, axis=1)
    changed = np.flatnonzero(_is_stored_changed(dataset, rows))
    keys[changed, 1] = np.fromiter(_stored_hashes(dataset, rows.take(changed)), np.uint64)
    return keys


def identity_keys(rows: pa.Table) -> np.ndarray:
    """[N] keys that mean something only within one source."""
    return hashing.of_rows(rows.select(["identity"]))


def value_keys(rows: pa.Table, columns: Iterable[str]) -> np.ndarray:
    """[N] a hash of each table row's values in `columns`."""
    values = rows.select(sorted(record_keys.FEATURE + name for name in columns))
    return hashing.of_rows(values)


def table_key(dataset: Dataset, columns: Iterable[str]) -> int:
    """One hash of a whole table, whatever the order and the splits of its rows."""
    return hashing.of_set(hashing.of_rows(_features(dataset, columns)))


def _features(dataset: Dataset, columns: Iterable[str]) -> pa.Table:
    return dataset.read_index(sorted(record_keys.FEATURE + name for name in columns))


def _is_coarse(features: pa.Table) -> bool:
    count = len(features)
    if not row_matching.are_too_coarse(hashing.of_rows(features)):
        return False
    shares = (pc.value_counts(c).field("counts").to_numpy() / count for c in features.columns)
    return bool(count * np.prod([np.sum(share**2) for share in shares]) > _CHANCE_OF_A_TWIN)


def _is_stored_changed(dataset: Dataset, rows: pa.Table) -> np.ndarray:
    """[N] whether the stored image may have another hash than its source. Reads no shard."""
    manifest = dataset.manifest
    if manifest.generated:
        return np.ones(len(rows), bool)
    width, height = rows["source_width"].to_numpy(), rows["source_height"].to_numpy()
    changed = (rows["width"].to_numpy() != width) | (rows["height"].to_numpy() != height)
    is_jpeg = np.asarray(pc.equal(rows["format"], "jpeg"))
    if manifest.spec["data"].get("encoding") not in ("auto", "encoded"):
        # The hash of a JPEG is of its bytes, which change with the format. Pixels do not.
        of_bytes = map(hashing.of_text, rows["checksum"].to_pylist(), width, height)
        changed |= is_jpeg != (np.fromiter(of_bytes, np.uint64) == rows["hash"].to_numpy())
    if manifest.repaired and is_jpeg.any():
        names = [one.file for one in dataset.findings() if one.fault == rejects.CONVERTED]
        changed |= is_jpeg & np.asarray(pc.is_in(rows["name"], pa.array(names, pa.string())))
    return changed


def _stored_hashes(dataset: Dataset, rows: pa.Table) -> Iterator[int]:
    """A blank image keeps its source's hash: blank images are alike without being copies."""
    from shardline.imaging import images

    sides = rows.select(["hash", "format", "height", "width", "channels"]).to_batches(10_000)
    each = (row for batch in sides for row in batch.to_pylist())
    for row, record in zip(each, dataset.records(rows), strict=True):
        example, shape = records.parse(record), (row["height"], row["width"], row["channels"])
        content, image = example.get(record_keys.RAW, example.get(record_keys.ENCODED, []))[0], None
        if row["format"] == "png":
            content = (image := images.decode(content)).tobytes()
        elif row["format"] == "raw":
            image = None if dataset.manifest.generated else images.from_raw(content, shape)
        elif len(content) < 1000 + shape[0] * shape[1] / 8:  # A larger JPEG is not blank.
            image = images.decode(content, at_least=48)
        blank = image is not None and images.is_blank(image)
        yield row["hash"] if blank else images.content_hash(content, row["width"], row["height"])
