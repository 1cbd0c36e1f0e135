import os
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
import tensorflow as tf
from loader_support import flat
from support import build

import shardline
from shardline.loader.loading import Loader
from shardline.loader.options import Options
from shardline.loader.tasks.objects_in_transform import with_objects
from shardline.loader.transform import in_worker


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
    result = in_worker.apply(cloudpickle.dumps(function), with_objects, batch, 0, None)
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


def test_a_worker_imports_neither_tensorflow_nor_arrow():
    script = "import sys, shardline.loader.tasks.objects_in_transform; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"tensorflow", "pyarrow", "pydantic"} & set(modules)
