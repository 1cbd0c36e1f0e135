"""Serialized records to a batch."""

import functools
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from shardline.dataset.manifest import Manifest
from shardline.fileformats import record_keys
from shardline.fileformats.record_keys import ENCODED, FEATURE, HEIGHT, RAW, WIDTH, Key
from shardline.imaging import letterboxing
from shardline.imaging.letterboxing import Size
from shardline.loader import pixels, tasks
from shardline.loader.affine import Affine
from shardline.loader.cache.previews import Previews
from shardline.loader.tasks.task import Frame, LoaderTask
from shardline.loader.tensors import Batch

_DTYPES = {
    "int": tf.int64,
    "class": tf.int64,
    "float": tf.float32,
    "text": tf.string,
    "mask": tf.string,
}


@dataclass(frozen=True)
class Parser:
    """Its batches have `id`, `image` or `feature/<column>`, and the task's labels."""

    manifest: Manifest
    size: Size
    channels: int
    most_objects: int
    previews: Previews | None = None

    @property
    def task(self) -> LoaderTask:
        return tasks.part_of(self.manifest.asked).for_dataset(self.manifest)

    @property
    def is_stored_ready(self) -> bool:
        """Whether the stored pixels need no decoding or scaling."""
        info = self.manifest.images
        return info is None or (info.encoding == "raw" and not self._needs_letterbox)

    @property
    def _needs_letterbox(self) -> bool:
        info = self.manifest.images
        return info is not None and not (info.uniform and (info.height, info.width) == self.size)

    def __call__(self, serialized: tf.Tensor, raw: tf.Tensor | None = None) -> Batch:
        """With the `raw` pixels [B,H,W,C] of the records, they need not hold any."""
        info, columns = self.manifest.images, record_keys.of_features(self.manifest.columns)
        identifier = record_keys.IMAGE_ID if info else record_keys.ROW_ID
        labels = self.task.keys(for_tables=not info)
        sides = [HEIGHT, WIDTH] if self._needs_letterbox else []
        features = {k.name: _feature(k) for k in (identifier, *columns, *sides, *labels.values())}
        if info and raw is None:
            stored = RAW if info.encoding == "raw" else ENCODED
            features[stored] = tf.io.FixedLenFeature([], tf.string)
        parsed = tf.io.parse_example(serialized, features)

        batch = {"id": tf.strings.to_number(parsed[identifier.name], tf.int64)}
        batch |= {"image": self._images(parsed, batch["id"], raw)} if info else {}
        batch |= {key.name: parsed[key.name] for key in columns}
        letterbox = None
        if sides:
            height, width = (tf.cast(parsed[side.name], tf.float32) for side in sides)
            cover = letterboxing.cover(height, width, self.size)
            letterbox = Affine.about_centre(tf.stack(cover, axis=1))
        values = {name: parsed[key.name] for name, key in labels.items()}
        frame = Frame(self.size, self.most_objects, letterbox, len(self.manifest.classes))
        return batch | self.task.parse(values, frame)

    def as_pair(self, batch: Batch) -> tuple[Any, Any]:
        """A batch as users get it."""
        return inputs_of(batch), self.task.for_users(batch)

    def _images(self, parsed: Batch, ids: tf.Tensor, raw: tf.Tensor | None) -> tf.Tensor:
        info, spec = self.manifest.images, tf.TensorSpec([*self.size, self.channels], tf.uint8)
        assert info
        if self.is_stored_ready:
            flat = tf.io.decode_raw(parsed[RAW], tf.uint8) if raw is None else raw
            stored = tf.reshape(flat, [-1, *self.size, info.channels])
            return pixels.with_channels(stored, self.channels)

        def from_raw(example: tuple[tf.Tensor, ...]) -> tf.Tensor:
            content, height, width = example
            image = tf.reshape(tf.io.decode_raw(content, tf.uint8), [height, width, -1])
            return pixels.letterbox(pixels.with_channels(image, self.channels), self.size)

        def from_encoded(example: tuple[tf.Tensor, ...]) -> tf.Tensor:
            content, example_id = example
            preview = None
            if self.previews:
                preview = functools.partial(self.previews.fetch, example_id, self.channels)
            return pixels.from_encoded(content, self.size, self.channels, preview)[0]

        if info.encoding == "encoded":
            return tf.map_fn(from_encoded, (parsed[ENCODED], ids), fn_output_signature=spec)
        examples = parsed[RAW], parsed[HEIGHT.name], parsed[WIDTH.name]
        return tf.map_fn(from_raw, examples, fn_output_signature=spec)


def _feature(key: Key) -> Any:
    if key.is_list:
        filler = -1 if key.kind == "class" else None  # 0 is a class.
        return tf.io.FixedLenSequenceFeature([], _DTYPES[key.kind], True, filler)
    return tf.io.FixedLenFeature([], _DTYPES[key.kind])


def inputs_of(batch: Batch) -> Any:
    """What a network takes: the images, or a dict of columns."""
    columns = {k.removeprefix(FEATURE): v for k, v in batch.items() if k.startswith(FEATURE)}
    return columns or batch["image"]
