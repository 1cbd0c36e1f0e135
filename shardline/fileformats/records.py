"""`tf.train.Example` records, without TensorFlow.

Writing builds the protobuf wire format a column at a time with Arrow. That is ten times as fast as
filling a message per example, and its bytes do not depend on the protobuf library's map order.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_BYTES = pa.large_binary()
_EMPTY = pa.scalar(b"", _BYTES)
# Field numbers in tf.train.Feature.
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3


def entries(columns: Mapping[str, pa.Array]) -> pa.Array:
    """For each row, the entries of its feature map. A column holds scalars or lists."""
    return _join(*(_entry(key, *_values(column)) for key, column in columns.items()))


def heads(row_entries: pa.Array, tail_key: str | None, tail_lengths: np.ndarray) -> list[bytes]:
    """Each record up to its tail: followed by the bytes of `tail_key`, it is a whole Example."""
    if tail_key:
        row_entries = _join(row_entries, _last_entries(tail_key, tail_lengths))
    return _field(1, row_entries, tail_lengths).to_pylist()


def without_tail(head: bytes, tail_key: str, tail_length: int) -> bytes:
    """One of `heads` as a whole Example that lacks `tail_key`."""
    start, first, last = _rewrapping(len(head), tail_key, tail_length)
    return start + head[first:last]


@functools.lru_cache(maxsize=4096)
def _rewrapping(length: int, tail_key: str, tail_length: int) -> tuple[bytes, int, int]:
    """For a head of this length: a new start, and the span of the entries that stay."""
    whole = length + tail_length
    # The old start is a tag, and the length of all that follows it at seven bits a byte.
    first = next(width for width in range(2, 7) if whole - width < 128 ** (width - 1))
    last = length - len(_last_entries(tail_key, np.array([tail_length]))[0].as_py())
    return _field(1, pa.array([b""], _BYTES), last - first)[0].as_py(), first, last


def _last_entries(key: str, lengths: np.ndarray) -> pa.Array:
    nothing = pa.repeat(_EMPTY, len(lengths))
    return _entry(key, _BYTES_LIST, _field(1, nothing, lengths), lengths)


def parse(record: bytes) -> dict[str, list[Any]]:
    """An Example as a dict of lists of bytes, floats or ints."""
    feature_map = _example_class().FromString(record).features.feature
    return {
        key: list(getattr(feature, kind).value) if (kind := feature.WhichOneof("kind")) else []
        for key, feature in feature_map.items()
    }


def _offsets(lists: pa.Array) -> np.ndarray:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)


def _binary(data: np.ndarray, offsets: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets.astype(np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(_BYTES, len(offsets) - 1, buffers)


def _varints(numbers: np.ndarray) -> pa.Array:
    numbers = numbers.astype(np.uint64)
    width = max(1, -(-int(numbers.max(initial=0)).bit_length() // 7))
    rest = numbers[:, None] >> (7 * np.arange(width, dtype=np.uint64))
    digits = (rest & np.uint64(127)).astype(np.uint8) | ((rest > 127).astype(np.uint8) << 7)
    used = rest > 0
    used[:, 0] = True
    return _binary(digits[used], np.concatenate([[0], np.cumsum(used.sum(axis=1))]))


def _join(*pieces: pa.Array | bytes) -> pa.Array:
    arrays = [pa.scalar(p, _BYTES) if isinstance(p, bytes) else p for p in pieces]
    return pc.binary_join_element_wise(*arrays, _EMPTY)


def _field(number: int, payloads: pa.Array, to_follow: np.ndarray | int = 0) -> pa.Array:
    """A length-delimited field per row, whose last `to_follow` bytes are appended later."""
    lengths = pc.binary_length(payloads).to_numpy() + to_follow
    return _join(bytes([number << 3 | 2]), _varints(lengths), payloads)


@functools.cache
def _key_field(key: str) -> bytes:
    return _field(1, pa.array([key.encode()], _BYTES))[0].as_py()


def _entry(key: str, kind: int, values: pa.Array, to_follow: np.ndarray | int = 0) -> pa.Array:
    feature = _field(2, _field(kind, values, to_follow), to_follow)
    return _field(1, _join(_key_field(key), feature), to_follow)


def _values(column: pa.Array) -> tuple[int, pa.Array]:
    """The kind of list that holds a column, and that list's content for each row."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    is_list = pa.types.is_list(column.type)
    items = column.flatten() if is_list else column
    if pa.types.is_floating(items.type):
        floats = items.to_numpy(zero_copy_only=False).astype("<f4")
        kind, packed = _FLOAT_LIST, _binary(floats, 4 * np.arange(len(floats) + 1))
    elif pa.types.is_integer(items.type) or pa.types.is_boolean(items.type):
        kind, packed = _INT64_LIST, _varints(items.to_numpy(zero_copy_only=False))
    else:
        kind, packed = _BYTES_LIST, _field(1, items.cast(_BYTES))
    if is_list:
        packed = pc.binary_join(pa.LargeListArray.from_arrays(_offsets(column), packed), _EMPTY)
    return kind, packed if kind == _BYTES_LIST else _field(1, packed)


@functools.cache
def _example_class() -> Any:
    """The message class, declared in a private pool so that it cannot clash with TensorFlow's."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

    def message(name: str, fields: str) -> str:
        return f'message_type {{ name: "{name}" {fields} }}'

    def field(name: str, number: int, detail: str) -> str:
        return f'field {{ name: "{name}" number: {number} {detail} }}'

    lists = {"bytes_list": "BYTES", "float_list": "FLOAT", "int64_list": "INT64"}
    kinds = [
        field(name, number, f'type_name: ".{name}" oneof_index: 0')
        for number, name in enumerate(lists, 1)
    ]
    entry = field("key", 1, "type: TYPE_STRING") + field("value", 2, 'type_name: ".Feature"')
    declarations = [
        'name: "example.proto" syntax: "proto3"',
        *(
            message(name, field("value", 1, f"label: LABEL_REPEATED type: TYPE_{kind}"))
            for name, kind in lists.items()
        ),
        message("Feature", " ".join(kinds) + ' oneof_decl { name: "kind" }'),
        message(
            "Features",
            field("feature", 1, 'label: LABEL_REPEATED type_name: ".Features.FeatureEntry"')
            + f' nested_type {{ name: "FeatureEntry" {entry} options {{ map_entry: true }} }}',
        ),
        message("Example", field("features", 1, 'type_name: ".Features"')),
    ]
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(" ".join(declarations), descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
