"""The one preprocessing function of training, evaluation, prediction and serving."""

import functools
from collections.abc import Callable

import tensorflow as tf

from shardline.dataset import previews
from shardline.imaging import letterboxing
from shardline.imaging.letterboxing import Size

JPEG_RATIOS = (1, 2, 4, 8)


def from_encoded(
    content: tf.Tensor, size: Size, channels: int, preview: Callable[[], tf.Tensor] | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """An image file's bytes as a uint8 letterbox [*size, channels], and the image's own size.

    `preview` gives a JPEG's pixels at an eighth of its size, or none if they must be decoded.
    """

    def jpeg() -> tuple[tf.Tensor, ...]:
        sides = tf.image.extract_jpeg_shape(content)[:2]

        def decoded(ratio: int) -> tf.Tensor:
            return tf.io.decode_jpeg(content, channels, ratio, dct_method="INTEGER_ACCURATE")

        def at(ratio: int) -> tf.Tensor:
            if not preview or ratio != previews.RATIO:
                return decoded(ratio)
            kept = preview()
            return tf.cond(tf.size(kept) > 0, lambda: kept, lambda: decoded(ratio))

        # JPEG decodes at 1/2, 1/4 or 1/8 scale for a fraction of the cost.
        true = tf.cast(sides, tf.float32)
        room = 1 / letterboxing.fit(true[0], true[1], size)
        choice = tf.reduce_sum(tf.cast(room >= tf.constant(JPEG_RATIOS[1:], tf.float32), tf.int32))
        image = tf.switch_case(choice, [functools.partial(at, ratio) for ratio in JPEG_RATIOS])
        return image, sides, tf.gather(JPEG_RATIOS, choice)

    def other() -> tuple[tf.Tensor, ...]:
        image = tf.io.decode_image(content, channels=3, expand_animations=False)
        return with_channels(image, channels), tf.shape(image)[:2], tf.constant(1)

    image, sides, ratio = tf.cond(tf.io.is_jpeg(content), jpeg, other)
    return letterbox(tf.ensure_shape(image, [None, None, channels]), size, sides, ratio), sides


def with_channels(images: tf.Tensor, channels: int) -> tf.Tensor:
    """Grey or RGB pixels [..., 1 or 3] with the channels asked for."""
    if images.shape[-1] == channels:
        return images
    rgb = tf.broadcast_to(images, tf.concat([tf.shape(images)[:-1], [3]], axis=0))
    if channels == 3:
        return rgb
    grey = tf.reduce_sum(tf.cast(rgb, tf.float32) * [0.299, 0.587, 0.114], -1, keepdims=True)
    return to_uint8(grey)


def letterbox(
    image: tf.Tensor, size: Size, sides: tf.Tensor | None = None, ratio: tf.Tensor | int = 1
) -> tf.Tensor:
    """The image scaled to fit `size`, centred on black.

    `sides` are its true height and width if it was decoded at 1/`ratio` of them.
    """
    sides = tf.shape(image)[:2] if sides is None else sides

    def scaled() -> tf.Tensor:
        true = tf.cast(sides, tf.float32)
        scale = letterboxing.fit(true[0], true[1], size)
        # Unlike a resize and a pad, this rounds nothing, so boxes stay exactly on their pixels.
        moved = tf.raw_ops.ScaleAndTranslate(
            images=image[None],
            size=size,
            scale=tf.fill([2], scale * tf.cast(ratio, tf.float32)),
            translation=(tf.constant(size, tf.float32) - true * scale) / 2,
            kernel_type="triangle",
        )
        return to_uint8(moved[0])

    fits = tf.reduce_all((tf.shape(image)[:2] == size) & (sides == tf.shape(image)[:2] * ratio))
    return tf.ensure_shape(tf.cond(fits, lambda: image, scaled), [*size, image.shape[-1]])


def to_uint8(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.clip_by_value(values + 0.5, 0, 255), tf.uint8)
