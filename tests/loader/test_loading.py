import os
import shutil
import subprocess
import sys
import threading
from collections import Counter

import keras
import pytest
import tensorflow as tf
from loader_support import flat, keys, stored
from support import put

import shardline
from shardline.errors import CheckError, InputError
from shardline.loader import shards


def test_evaluation_gives_every_example_once(dots):
    batches = shardline.load(dots, "val", batch_size=7)
    assert len(batches) == 6
    assert sorted(flat(batches)) == stored(dots, "val")
    assert flat(batches) == flat(batches)


def test_training_order_is_seeded_fresh_each_epoch_and_the_same_in_any_cache(dots):
    def epochs(**options):
        batches = shardline.load(dots, **options)
        return [flat(batches) for _ in range(3)]

    plain = epochs(cache="none")
    assert plain[0] != plain[1] != plain[2]
    assert all(sorted(epoch) == stored(dots, "train") for epoch in plain)
    tf.random.set_seed(5)
    assert epochs(cache="memory") == epochs(cache="disk") == epochs(cache="disk") == plain
    assert flat(shardline.load(dots, seed=1)) != plain[0]


def test_golden_training_order(dots):
    assert next(iter(shardline.batches(dots, batch_size=12, epoch=2)))[1][
        "classes"
    ].ravel().tolist() == [1, 2, 1, 0, 0, 2, 0, 0, 1, 1, 2, 0]


def test_a_pass_can_start_at_every_step(dots):
    options = {"batch_size": 64, "augment": True}
    whole = shardline.load(dots, epoch=3, **options)
    third, fourth = keys(whole), keys(whole)
    for step in range(len(third) + 1):
        resumed = shardline.load(dots, epoch=3, step=step, **options)
        assert keys(resumed) == third[step:]
    assert keys(resumed) == fourth


@pytest.mark.parametrize(
    ("split", "workers", "batch_size"), [("val", 3, 13), ("train", 11, 29), ("train", 2, 32)]
)
def test_workers_get_disjoint_parts_and_equal_steps(dots, split, workers, batch_size):
    parts = [
        keys(shardline.load(dots, split, batch_size=batch_size, worker=i, workers=workers))
        for i in range(workers)
    ]
    assert len({len(part) for part in parts}) == 1
    every = [key for part in parts for batch in part for key in batch]
    assert Counter(every) <= Counter(stored(dots, split))
    assert len(stored(dots, split)) - len(every) < (1 if split == "val" else workers)


def test_a_loader_outlives_its_version_or_says_that_it_was_pruned(dots, tmp_path, monkeypatch):
    copy = shardline.open(shutil.copytree(dots.path, tmp_path / "copy"))
    loaders = [shardline.load(copy, cache=place) for place in ("none", "memory")]
    monkeypatch.setattr(shards, "_SPARE_FILES", threading.Semaphore(0))
    holding_nothing = shardline.batches(copy)
    shutil.rmtree(copy.path)
    for loader in loaders * 2:
        assert sorted(flat(loader)) == stored(dots, "train")
    for use in (lambda: list(holding_nothing), lambda: shardline.load(copy), copy.read_index):
        with pytest.raises(CheckError, match="copy was pruned"):
            use()


def test_a_short_shard_is_never_passed_over(dots, tmp_path):
    shutil.copytree(dots.path, copy := tmp_path / "copy")
    batches = shardline.load(copy)
    os.truncate(copy / dots.shards()[0].name, dots.index["offset"][3].as_py())
    with pytest.raises(tf.errors.OpError):
        list(batches)
    with pytest.raises(CheckError, match="train-00000.* cut short"):
        shardline.load(copy)


def test_it_feeds_a_users_own_fit_with_our_metric(dots):
    def as_vector(images, labels):
        box = labels["boxes"][:, 0]
        return images, tf.concat(
            [(box[:, :2] + box[:, 2:]) / 2, tf.one_hot(labels["classes"][:, 0], 3)], 1
        )

    model = keras.Sequential(
        [keras.layers.Rescaling(1 / 255), keras.layers.GlobalMaxPool2D(), keras.layers.Dense(5)]
    )
    model.compile("adam", "mse", metrics=[shardline.CentreMetric(3, (32, 32))])
    train, val = (shardline.load(dots, split).map(as_vector) for split in ("train", "val"))
    history = model.fit(train, validation_data=val, epochs=2, verbose=0).history
    assert len(history["val_position_color_accuracy"]) == 2
    assert history["mean_error_px"] != history["val_mean_error_px"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batchsize": 3}, 'mean "batch_size"'),
        ({"batch_size": 0}, "from 1"),
        ({"image_size": 1.5}, "a side"),
    ],
)
def test_bad_options(dots, options, message):
    with pytest.raises(InputError, match=message):
        shardline.load(dots, **options)


def test_it_works_beside_the_users_own_model_py_and_exits_cleanly(dots, tmp_path):
    put(tmp_path / "model.py", "MINE = 1")
    script = f"import model, shardline; shardline.CentreMetric; print(next(iter(shardline.load({dots.path!r})))[0].shape, model.MINE)"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "(32, 32, 32, 3) 1\n")
