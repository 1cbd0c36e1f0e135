import os
import shutil
import subprocess
import sys
import threading
from collections import Counter

import cloudpickle
import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support import WHOLE, build, class_folders, flip_a_byte, put, voc_xml

import shardline
from shardline.errors import CheckError, InputError
from shardline.loader import shards
from shardline.loader.cache import cache_folder, decoded
from shardline.loader.options import Options
from shardline.loader.pipeline import Loader
from shardline.loader.transform import in_worker


def keys(batches):
    """Each batch as the bytes of its images, which tell the examples apart."""
    return [[image.tobytes() for image in np.asarray(images)] for images, _ in batches]


def flat(batches):
    return [key for batch in keys(batches) for key in batch]


def stored(dataset, split):
    return sorted(
        dataset.pixels(row).tobytes() for row in dataset.read_index(splits=[split]).to_pylist()
    )


@pytest.fixture(scope="module")
def mixed_sizes(tmp_path_factory):
    """White boxes on grey images of many shapes."""
    folder, random = tmp_path_factory.mktemp("mixed"), np.random.default_rng(0)
    for i in range(24):
        size = tuple(random.integers(60, 700, 2).tolist())
        box = [
            round(side * share)
            for side, share in zip(
                size * 2, random.uniform([0.2, 0.2, 0.6, 0.6], [0.4, 0.4, 0.8, 0.8]), strict=True
            )
        ]
        image = Image.new("RGB", size, (60, 40, 20))
        image.paste("white", box)
        put(folder / f"source/{i}.{('jpg', 'png')[i % 2]}", image)
        put(folder / f"source/{i}.xml", voc_xml([("box", *box)], size=size))
    return build(folder / "source", folder / "out", split=WHOLE)


def test_tensorflows_own_reader_parses_every_record_with_the_detection_keys(mixed_sizes):
    features = {
        **{
            f"image/{k}": tf.io.FixedLenFeature([], tf.string)
            for k in ("encoded", "format", "filename", "source_id")
        },
        **{f"image/{k}": tf.io.FixedLenFeature([], tf.int64) for k in ("height", "width")},
        **{
            f"image/object/bbox/{k}": tf.io.VarLenFeature(tf.float32)
            for k in ("xmin", "xmax", "ymin", "ymax")
        },
        "image/object/class/label": tf.io.VarLenFeature(tf.int64),
        "image/object/class/text": tf.io.VarLenFeature(tf.string),
    }
    files = [mixed_sizes.file(shard) for shard in mixed_sizes.shards()]
    for record, row in zip(
        tf.data.TFRecordDataset(files), mixed_sizes.index.to_pylist(), strict=True
    ):
        parsed = tf.io.parse_single_example(record, features)
        assert tf.io.decode_image(parsed["image/encoded"]).shape[:2] == (
            row["height"],
            row["width"],
        )
        assert int(parsed["image/source_id"].numpy()) == row["id"]
        assert parsed["image/object/class/label"].values.numpy().tolist() == [1]
        assert parsed["image/object/bbox/xmin"].values.numpy().tolist() == row["boxes"][1:2]


def test_tfds_reads_each_task(dots, mixed_sizes, tmp_path):
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    table = build(
        put(tmp_path / "t.csv", "x,y,label\n" + "".join(f"{i},u,{i % 2}\n" for i in range(40))),
        tmp_path / "table",
    )
    classes = build(class_folders(tmp_path / "source"), tmp_path / "classes")
    for dataset, key in (
        (dots, "image/raw"),
        (mixed_sizes, "image/encoded"),
        (classes, "image/encoded"),
        (table, "feature/x"),
    ):
        examples = list(
            tfds.builder_from_directory(dataset.path).as_dataset(split="train").as_numpy_iterator()
        )
        rows = {row["id"]: row for row in dataset.read_index(splits=["train"]).to_pylist()}
        assert len(examples) == len(rows)
        row = rows[int(examples[0].get("image/source_id") or examples[0]["id"])]
        assert examples[0][key].shape == (
            (row["height"], row["width"], 3) if "height" in row else ()
        )
    assert tfds.builder_from_directory(classes.path).info.features["image/class/label"].names == [
        "cat",
        "dog",
    ]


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


def test_a_short_shard_is_never_passed_over(dots, tmp_path):
    shutil.copytree(dots.path, copy := tmp_path / "copy")
    batches = shardline.load(copy)
    os.truncate(copy / dots.shards()[0].name, dots.index["offset"][3].as_py())
    with pytest.raises(tf.errors.OpError):
        list(batches)
    with pytest.raises(CheckError, match="train-00000.* cut short"):
        shardline.load(copy)


@pytest.mark.parametrize("augment", [False, shardline.Augment(flip="both")])
def test_boxes_stay_on_their_pixels(mixed_sizes, augment):
    ((images, labels),) = shardline.batches(mixed_sizes, image_size=(64, 96), augment=augment)
    assert images.shape == (24, 64, 96, 3)
    for image, (box,) in zip(images, labels["boxes"] * [64, 96, 64, 96], strict=True):
        rows, columns = np.nonzero(image[..., 2] > (int(image[..., 2].max()) + 20) / 2)
        assert (
            np.abs([rows.min(), columns.min(), rows.max() + 1, columns.max() + 1] - box).max() < 0.8
        )


def test_default_augmentation_is_fresh_and_changes_no_label(dots):
    plain = next(iter(shardline.batches(dots, shuffle=False, batch_size=200)))[1]
    batches = shardline.batches(dots, shuffle=False, batch_size=200, augment=True)
    (images, labels), (later, _) = next(iter(batches)), next(iter(batches))
    assert (images != later).any(axis=(1, 2, 3)).all()
    visible = labels["classes"][:, 0] >= 0
    centres = [
        (boxes[visible, 0, :2] + boxes[visible, 0, 2:]) / 2
        for boxes in (labels["boxes"], plain["boxes"])
    ]
    assert np.abs(centres[0] - centres[1]).max() < 0.3
    y, x = (centres[0] * 32).astype(int).T
    assert (
        images[visible][np.arange(len(y)), y, x].argmax(axis=1) == plain["classes"][visible, 0]
    ).all()


def test_a_transform_runs_elsewhere_in_order_with_known_shapes(dots):
    def shrink(image, label):
        return np.float32(image[::2, ::2, 0]) + 1000 * (
            os.getpid() == parent
        ) + np.random.random(), label

    parent = os.getpid()
    batches = shardline.load(dots, "val", transform=shrink)
    assert batches.element_spec[0] == tf.TensorSpec([None, 16, 16, 1], tf.float32)
    for (images, labels), (plain, same) in zip(batches, shardline.load(dots, "val"), strict=True):
        assert (images.numpy().astype(int) == plain.numpy()[:, ::2, ::2, :1]).all()
        assert (labels["boxes"].numpy() == same["boxes"].numpy()).all()
    assert flat(shardline.load(dots, "val", transform=shrink)) != flat(batches)


def mirrored(image, label):
    return image[:, ::-1], label | {
        "boxes": label["boxes"][:, [0, 3, 2, 1]] * [1, -1, 1, -1] + [0, 1, 0, 1]
    }


def rearranged(image, label):
    """Drops the first object, shuffles the others and adds one."""
    image, label = mirrored(image, label)
    order = np.random.permutation(np.flatnonzero(label["boxes"][:, 0] > 0))
    boxes = [[0.875, 0, 1, 1], *label["boxes"][order]]
    return image, {"boxes": boxes, "classes": [1, *label["classes"][order]]}


def unseeded(image, label):
    return mirrored(image + np.random.default_rng().random(), label)


@pytest.mark.parametrize(("function", "whole"), [(rearranged, [3, 7]), (unseeded, [0, 3])])
def test_crowd_and_cut_flags_follow_their_boxes_through_a_transform(function, whole):
    tops = np.float32([0, 1, 2, 3]) / 8
    batch = {
        "id": np.array([1]),
        "image": np.zeros((1, 4, 4, 1), np.uint8),
        "boxes": np.float32([[[top, 0, 1, 0.25] for top in tops]]),
        "classes": np.zeros((1, 4), np.int32),
        "crowd": np.array([[False, True, False, False]]),
        "cut": np.array([[False, False, True, False]]),
    }
    result = in_worker.apply(cloudpickle.dumps(function), batch, 0, None)
    boxes, crowd, cut = (result[name][0] for name in ("boxes", "crowd", "cut"))
    assert boxes[crowd].tolist() == [[1 / 8, 0.75, 1, 1]]
    assert boxes[cut].tolist() == [[2 / 8, 0.75, 1, 1]]
    assert sorted(boxes[~crowd & ~cut, 0] * 8) == whole


def test_training_gets_the_same_flags_with_a_transform_as_without(tmp_path):
    many = build("dots", tmp_path / "out", examples=40, image_size=32, dots_per_image=4, dot_size=4)

    def flip_and_reverse(image, label):
        boxes = 1 - label["boxes"][::-1, [2, 3, 0, 1]]
        return image[::-1, ::-1], {"boxes": boxes, "classes": label["classes"][::-1]}

    options = {"augment": shardline.Augment(shift=0.3), "batch_size": 40}
    plain, turned = (
        next(Loader(many, "train", Options(transform=f, **options)).epochs().as_numpy_iterator())
        for f in (None, flip_and_reverse)
    )
    for flag in ("crowd", "cut"):
        before, after = (b["boxes"][b[flag] & (b["classes"] >= 0)] for b in (plain, turned))
        assert len(before) > 0
        assert np.sort(after, axis=0) == pytest.approx(np.sort(1 - before[:, [2, 3, 0, 1]], axis=0))


def test_a_transforms_error_names_the_example(dots):
    row = dots.read_index(splits=["val"]).to_pylist()[9]

    def picky(image, label):
        if label["boxes"].ravel().tolist() == row["boxes"]:
            raise ValueError("not this one")
        return image, label

    with pytest.raises(
        tf.errors.OpError, match=f"example {row['id']}, raised ValueError: not this one"
    ):
        list(shardline.load(dots, "val", transform=picky))
    image, labels = shardline.example(dots, row["id"])
    assert image.tobytes() == dots.pixels(row).tobytes()
    assert labels["classes"].tolist() == row["classes"]


def test_mixing_by_weight_matches_classes_by_name(dots, tmp_path):
    other = build(
        "dots",
        tmp_path / "other",
        examples=50,
        image_size=16,
        colors=["white"],
        dots_per_image=2,
        dot_size=2,
        seed=9,
    )
    mixed = shardline.mix(
        {dots.path: 1, other.path: 3}, steps=20, augment=shardline.Augment(scale=0.01, shift=0)
    )
    assert (mixed.classes, len(mixed)) == (["red", "green", "blue", "white"], 20)
    first = np.concatenate([labels["classes"][:, 0] for _, labels in mixed])
    assert np.mean(first == 3) == pytest.approx(0.75, abs=0.06)
    leaky = build("dots", tmp_path / "leaky", examples=400, image_size=32, split=WHOLE)
    with pytest.raises(InputError, match="would leak"):
        shardline.mix({dots.path: 1, leaky.path: 1})


def test_a_mix_leaves_out_classes_without_examples(tmp_path):
    build(class_folders(tmp_path / "source", range(30), "abc"), tmp_path / "out", split=WHOLE)
    shutil.rmtree(tmp_path / "source/a")
    mixed = shardline.mix({build(tmp_path / "source", tmp_path / "out", split=WHOLE).path: 1})
    assert mixed.classes == ["b", "c"]
    assert set(next(iter(mixed))[1].numpy()) == {0, 1}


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
