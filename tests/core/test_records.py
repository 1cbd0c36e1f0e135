import io

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from shardline.errors import CheckError
from shardline.fileformats import records, tfrecord
from shardline.runtime import hashing

row = st.fixed_dictionaries(
    {
        "ints": st.lists(st.integers(-(2**63), 2**63 - 1), max_size=20),
        "floats": st.lists(st.floats(width=32, allow_nan=False), max_size=40),
        "texts": st.lists(st.text(max_size=200), max_size=3),
        "één": st.integers(0, 2**40),
        "tail": st.integers(0, 40_000).map(lambda n: b"\x07" * n),
    }
)
SCHEMA = pa.schema(
    {
        "ints": pa.list_(pa.int64()),
        "floats": pa.list_(pa.float32()),
        "texts": pa.list_(pa.string()),
        "één": pa.int64(),
    }
)


def serialized(rows):
    table = pa.Table.from_pylist(rows, SCHEMA)
    entries = records.entries({name: table[name].combine_chunks() for name in table.column_names})
    tails = [one["tail"] for one in rows]
    return records.heads(entries, "tail", np.array([len(tail) for tail in tails])), tails


@given(st.lists(row, min_size=1, max_size=5))
def test_tensorflow_reads_what_we_write(rows):
    for one, head, tail in zip(rows, *serialized(rows), strict=True):
        theirs = tf.train.Example.FromString(head + tail).features.feature
        expected = one | {
            "texts": [t.encode() for t in one["texts"]],
            "één": [one["één"]],
            "tail": [tail],
        }
        assert {
            k: list(getattr(f, f.WhichOneof("kind")).value) for k, f in theirs.items()
        } == expected
        assert records.parse(head + tail) == expected


def test_framing_is_tensorflows_own(tmp_path):
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        writer.write(b"head and tail")
        writer.write(b"")
    assert tfrecord.frame([b"head ", b""], [b"and tail", b""]) == (tmp_path / "theirs").read_bytes()


def test_every_flipped_or_missing_byte_is_noticed():
    framed = tfrecord.frame([b"abc"], [b"def"])
    flipped = (framed[:i] + bytes([framed[i] ^ 4]) + framed[i + 1 :] for i in range(len(framed)))
    for damaged in (*flipped, *(framed[:i] for i in range(1, len(framed)))):
        with pytest.raises(CheckError, match="its name"):
            list(tfrecord.read(io.BytesIO(damaged), "its name"))


@given(st.lists(row, min_size=2, max_size=6))
def test_a_rows_hash_depends_on_that_row_alone(rows):
    table = pa.Table.from_pylist(rows, SCHEMA)
    alone = [hashing.of_rows(table.slice(i, 1))[0] for i in range(len(rows))]
    assert hashing.of_rows(table).tolist() == alone
    assert len(set(alone)) == len({repr(one) for one in table.to_pylist()})
