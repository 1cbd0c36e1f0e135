"""Reading raw pixels straight into the batch gives what TensorFlow's own reader gives."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from support import build

import shardline
from shardline.errors import CheckError
from shardline.fileformats import records
from shardline.loader import shards
from shardline.loader.loading import Loader
from shardline.loader.options import Options


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    out = tmp_path_factory.mktemp("large")
    return build("dots", out, examples=120, image_size=64, dots_per_image=3)


@pytest.mark.parametrize(
    "options", [{}, {"epoch": 3, "step": 2, "channels": 1}, {"worker": 1, "workers": 5}]
)
def test_batches_equal_those_that_tensorflow_parses(large, options):
    assert Loader(large, "train", Options(**options)).reader._raw
    direct, parsed = (
        list(shardline.batches(large, batch_size=7, cache=cache, **options))
        for cache in ("auto", "memory")
    )
    for ours, theirs in zip(*map(tf.nest.flatten, (direct, parsed)), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_shards_that_cannot_be_held_open_are_read_too(large, monkeypatch):
    monkeypatch.setattr(shards._SPARE_FILES, "acquire", lambda blocking: False)
    assert sum(len(images) for images, _ in shardline.batches(large, "val")) == len(
        large.read_index(["id"], ["val"])
    )


@pytest.mark.parametrize(
    "place", [2, 9, 40, 5000, -2], ids=["length", "its sum", "label", "pixel", "sum"]
)
def test_any_damaged_byte_is_found(large, tmp_path, place):
    copy = shardline.open(shutil.copytree(large.path, tmp_path / "v0001-00000000"))
    path = tmp_path / "v0001-00000000" / copy.shards(["train"])[0].name
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)
    with pytest.raises(CheckError, match=f"{path.name} is missing or damaged"):
        list(shardline.batches(copy))


def test_a_head_without_its_tail_is_a_whole_record_at_every_width_of_its_lengths():
    for text in range(0, 140, 3):
        entries = records.entries({"name": pa.array(["x" * text])})
        for tail in (0, 60, *range(16_300, 16_390, 7), 1 << 21):
            (head,) = records.heads(entries, "tail", np.array([tail]))
            assert records.parse(records.without_tail(head, "tail", tail)) == {
                "name": [b"x" * text]
            }
