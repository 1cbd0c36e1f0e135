import shutil

import pytest
import tensorflow as tf
from loader_support import flat
from support import flip_a_byte, put

import shardline
from shardline.loader.cache import cache_folder, decoded


def test_a_cache_serves_without_the_shards_and_is_never_half_written(dots, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDLINE_CACHE", str(tmp_path / "cache"))
    shutil.copytree(dots.path, copy := tmp_path / "copy")
    batches = shardline.load(copy, batch_size=7, cache="disk", drop_remainder=True)
    next(iter(batches))
    assert not list((tmp_path / "cache").rglob("*.decoded"))
    list(batches)
    for shard in copy.glob("*.tfrecord"):
        flip_a_byte(shard)
    assert (
        len(flat(batches)) == len(flat(shardline.load(copy, batch_size=7, cache="disk"))) // 7 * 7
    )
    with pytest.raises(tf.errors.DataLossError):
        list(shardline.load(copy, cache="disk", image_size=16))


def test_a_damaged_disk_cache_is_filled_again(dots, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDLINE_CACHE", str(tmp_path))
    right = flat(shardline.load(dots, "val", cache="disk"))
    (file,) = tmp_path.rglob("*.decoded")
    whole = file.read_bytes()
    flip_a_byte(file, len(whole) // 2)
    assert flat(shardline.load(dots, "val", cache="disk")) == right
    assert file.read_bytes() == whole


def test_the_cache_goes_where_there_is_room(tmp_path, monkeypatch):
    put(tmp_path / "memory.max", "3000\n")
    put(tmp_path / "memory.stat", "anon 1000\nfile 1900\n")
    assert decoded.available_memory(tmp_path) == 2000
    monkeypatch.setattr(decoded, "available_memory", lambda: 2000)
    monkeypatch.setenv("SHARDLINE_CACHE_GB", "1e-5")
    assert cache_folder.limit() == 10_000
    assert [decoded.choose("auto", size, True) for size in (500, 501, 10_001)] == [
        "memory",
        "disk",
        "none",
    ]
