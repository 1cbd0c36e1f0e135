"""Encoded files as a server gets them, to letterboxes, within a TensorFlow graph.

A build turns images upright and lays them over white with Pillow. A SavedModel has no Pillow, so
it does the same here, for the JPEG and PNG files that phones and browsers send.
"""

from collections.abc import Sequence

import tensorflow as tf

from shardline.imaging.letterboxing import Size
from shardline.loader import pixels

_HEADER_BYTES = 8192
# The orientation's entry in an EXIF directory, in both byte orders, and where its value follows.
_ENTRIES = (((1, 18, 0, 3, 0, 0, 0, 1), 9), ((18, 1, 3, 0, 1, 0, 0, 0), 8))


def from_file(content: tf.Tensor, size: Size, channels: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The upright letterbox, and the upright image's own height and width."""
    start = tf.cast(tf.io.decode_raw(content, tf.uint8, fixed_length=_HEADER_BYTES), tf.int32)
    windows = tf.signal.frame(start, 10, 1)
    turn = tf.where(tf.io.is_jpeg(content), _orientation(windows), 1)
    # Asked for an alpha that a PNG lacks, TensorFlow can invent a nearly clear one.
    has_alpha = (start[25] >= 4) | tf.reduce_any(_matches(windows, b"tRNS"))

    def sideways() -> tuple[tf.Tensor, tf.Tensor]:
        image, sides = pixels.from_encoded(content, size[::-1], channels)
        return tf.transpose(image, [1, 0, 2]), sides[::-1]

    def png() -> tuple[tf.Tensor, tf.Tensor]:
        rgba = tf.cast(tf.io.decode_png(content, channels=4), tf.float32)
        image = pixels.to_uint8(255 + (rgba[..., :3] - 255) * rgba[..., 3:] / 255)
        return pixels.letterbox(pixels.with_channels(image, channels), size), tf.shape(image)[:2]

    cases = [(_matches(windows, b"\x89PNG")[0] & has_alpha, png), (turn >= 5, sideways)]
    image, sides = tf.case(cases, lambda: pixels.from_encoded(content, size, channels))
    for axis, turns in ((0, (3, 4, 7, 8)), (1, (2, 3, 6, 7))):
        image = tf.where(tf.reduce_any(turn == turns), tf.reverse(image, [axis]), image)
    return image, sides


def _matches(windows: tf.Tensor, pattern: Sequence[int]) -> tf.Tensor:
    return tf.reduce_all(windows[:, : len(pattern)] == list(pattern), axis=1)


def _orientation(windows: tf.Tensor) -> tf.Tensor:
    found = sum(tf.where(_matches(windows, entry), windows[:, at], 0) for entry, at in _ENTRIES)
    # The first is the image's own; a later one is its thumbnail's.
    turn = tf.gather(found, tf.argmax(tf.cast(found > 0, tf.int32)))
    return tf.where(turn <= 8, turn, 1)
