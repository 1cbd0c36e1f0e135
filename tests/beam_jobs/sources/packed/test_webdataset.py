"""Tar shards in which the files of an example share a name."""

import gzip

import pytest
from listed import listed, tar_of
from support import build, encoded, labels, photo, put, splits

from shardline.errors import InputError


def test_shards_with_class_files_or_json(tmp_path):
    train = {
        "x/1.jpg": encoded(photo(1)),
        "x/1.cls": b"1\n",
        "x/2.cls": b"0",
        "x/2.png": encoded(photo(2), "png"),
    }
    test = {"x/1.jpg": encoded(photo(3)), "x/1.json": b'{"label": 0}', "x/4.jpg": encoded(photo(4))}
    put(tmp_path / "in/pets-train-000.tar", tar_of(train))
    put(tmp_path / "in/pets-test-000.tar.gz", gzip.compress(tar_of(test)))
    put(tmp_path / "in/classnames.txt", "cat\ndog\n")
    dataset = build(tmp_path / "in", tmp_path / "out", split="source")
    assert {name: (label, splits(dataset)[name]) for name, label in labels(dataset).items()} == {
        "pets-train-000.tar/x/1.jpg": ("dog", "train"),
        "pets-train-000.tar/x/2.png": ("cat", "train"),
        "pets-test-000.tar.gz/x/1.jpg": ("cat", "test"),
    }


@pytest.mark.parametrize("length", [100, 2048, 2600])
def test_a_shard_that_breaks_off_stops_the_build(tmp_path, length):
    whole = tar_of({f"{i}.{ending}": b"1" for i in range(3) for ending in ("jpg", "cls")})
    put(tmp_path / "0.tar", whole)
    put(tmp_path / "1.tar", whole[:length])
    with pytest.raises(InputError, match=r"1\.tar: damaged"):
        listed(tmp_path)
