"""Stable hashes. Splits, record order and ids rest on these, so their values never change."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def of_text(*parts: object) -> int:
    """A 64-bit hash of the parts' text."""
    return xxhash.xxh3_64_intdigest("\0".join(map(str, parts)).encode())


def of_bytes(content: bytes) -> int:
    return xxhash.xxh3_64_intdigest(content)


def of_blocks(blocks: Iterable[bytes]) -> str:
    """The checksum of a file that is read in blocks."""
    digest = xxhash.xxh3_128()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()


def of_texts(texts: Iterable[str]) -> np.ndarray:
    """`of_text` for each text, as uint64."""
    return np.fromiter(map(xxhash.xxh3_64_intdigest, map(str.encode, texts)), np.uint64)


def mix(values: np.ndarray, key: int | np.ndarray) -> np.ndarray:
    """A keyed hash of each integer (SplitMix64). `key` broadcasts against `values`."""
    x = values.astype(np.uint64) * _GOLDEN + np.asarray(key, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x ^= x >> np.uint64(shift)
        x *= np.uint64(factor)
    x ^= x >> np.uint64(31)
    return x


def uniform(hashes: np.ndarray) -> np.ndarray:
    """Hashes as floats in [0, 1)."""
    return (hashes >> np.uint64(11)) * 2.0**-53


def of_rows(table: pa.Table) -> np.ndarray:
    """A hash of each row, over columns of numbers, strings and lists of those."""
    hashes = np.zeros(len(table), np.uint64)
    for column in table.columns:
        hashes = mix(_of_column(column.combine_chunks()), mix(hashes, 1))
    return hashes


def of_set(hashes: np.ndarray) -> int:
    """One hash of many, whatever their order."""
    return int(mix(hashes, 2).sum(dtype=np.uint64))


def _of_column(column: pa.Array) -> np.ndarray:
    if column.null_count == len(column):
        return np.zeros(len(column), np.uint64)
    if pa.types.is_list(column.type):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        starts = np.cumsum(lengths) - lengths
        places = np.arange(lengths.sum()) - np.repeat(starts, lengths)
        items = mix(_of_column(column.flatten()), mix(places, 3))
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(items)])
        return sums[starts + lengths] - sums[starts]
    if pa.types.is_string(column.type):
        coded = column.fill_null("").dictionary_encode()
        hashes = of_texts(coded.dictionary.to_pylist())[coded.indices.to_numpy()]
    elif pa.types.is_floating(column.type):
        hashes = column.cast(pa.float64()).fill_null(0.0).to_numpy().view(np.uint64)
    else:
        hashes = column.cast(pa.uint64(), safe=False).fill_null(0).to_numpy()
    # A missing value hashes alike whether or not the rest of its column is missing too.
    return np.where(column.is_null().to_numpy(zero_copy_only=False), np.uint64(0), hashes)
