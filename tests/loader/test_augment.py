import numpy as np
import pytest
import tensorflow as tf

import shardline
from shardline.loader.affine import Affine
from shardline.loader.tasks.objects import TASK


@pytest.mark.parametrize(
    "augment",
    [
        False,
        shardline.Augment(flip="both"),
        shardline.Augment(flip="both", quarter_turns=True),
        shardline.Augment(turn=180, scale=0, shift=0),
    ],
)
def test_boxes_stay_on_their_pixels(mixed_sizes, augment):
    ((images, labels),) = shardline.batches(mixed_sizes, image_size=(64, 96), augment=augment)
    assert images.shape == (24, 64, 96, 3)
    slack = 1.5 if augment and augment.turn else 0.8  # The tip of a corner fills no pixel.
    for image, (box,) in zip(images, labels["boxes"] * [64, 96, 64, 96], strict=True):
        rows, columns = np.nonzero(image[..., 2] > (int(image[..., 2].max()) + 20) / 2)
        assert (
            np.abs([rows.min(), columns.min(), rows.max() + 1, columns.max() + 1] - box).max()
            < slack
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


def test_boxes_follow_a_quarter_turn():
    turn = Affine(tf.constant([[[0.0, -1], [1, 0]]]), tf.constant([[0.0, 1]]), tf.ones([1, 1]))
    image = np.zeros((8, 8))
    image[1:3, 2:7] = 1
    batch = {"boxes": tf.constant([[[1, 2, 3, 7]]], tf.float32) / 8, "classes": tf.constant([[0]])}
    rows, columns = np.nonzero(np.rot90(image, -1))
    moved = 8 * TASK.moved(batch, turn)["boxes"].numpy()[0, 0]
    assert moved.tolist() == [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]
