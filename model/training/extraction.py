"""A frozen body's features, remembered on disk by the very pixels that gave them."""

import contextlib
import itertools
import math
import os
import sqlite3
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf
import xxhash

from shardline import __version__
from shardline.loader.cache import cache_folder
from shardline.model.training.hardware.kernels import layers_of

# A CPU is fastest while a batch stays in its caches.
_PIXELS_AT_ONCE = {"CPU": 1 << 18, "GPU": 1 << 22}
_MOST_AT_ONCE = 64


class Extractor:
    """Called with uint8 images [B,H,W,C], it gives the body's outputs as float16.

    Each body has one SQLite file in the cache folder, which several processes can share. If that
    file is damaged, full or removed, features are just computed.
    """

    def __init__(self, body: keras.Model, *, remember: bool = True) -> None:
        self.shapes = [tuple(output.shape[1:]) for output in body.outputs]
        self._sizes = [math.prod(shape) for shape in self.shapes]
        self._path = _file_for(body) if remember else None
        budget = _PIXELS_AT_ONCE["GPU" if tf.config.get_visible_devices("GPU") else "CPU"]
        self._at_once = min(max(1, budget // math.prod(body.input.shape[1:3])), _MOST_AT_ONCE)

        def flat_outputs(images: tf.Tensor) -> tf.Tensor:
            outputs = keras.tree.flatten(body(images, training=False))
            rows = [tf.reshape(tf.cast(o, tf.float16), [self._at_once, -1]) for o in outputs]
            return tf.concat(rows, axis=1)

        self._run = tf.function(flat_outputs, autograph=False)

    def __call__(self, images: np.ndarray) -> list[np.ndarray]:
        keys = [xxhash.xxh3_128_digest(image.tobytes()) for image in images]
        known = self._recall(keys)
        if missing := {key: i for i, key in enumerate(keys) if key not in known}:
            new = dict(zip(missing, self._computed(images[list(missing.values())]), strict=True))
            self._remember(new)
            known |= new
        flat = np.stack([np.frombuffer(known[key], np.float16) for key in keys])
        parts = np.split(flat, list(itertools.accumulate(self._sizes))[:-1], axis=1)
        return [part.reshape(-1, *shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def _computed(self, images: np.ndarray) -> Iterator[bytes]:
        for start in range(0, len(images), self._at_once):
            some = images[start : start + self._at_once]
            # Every batch has one shape, so an image's features do not depend on the others.
            flat = self._run(np.resize(some, (self._at_once, *some.shape[1:]))).numpy()
            yield from (row.tobytes() for row in flat[: len(some)])

    def _recall(self, keys: list[bytes]) -> dict[bytes, bytes]:
        if not self._path:
            return {}
        query = f"SELECT * FROM features WHERE pixels IN ({','.join('?' * len(keys))})"
        with contextlib.suppress(sqlite3.Error, OSError), _opened(self._path) as database:
            os.utime(self._path)
            rows = database.execute(query, keys)
            return {key: values for key, values, check in rows if check == _checksum(key, values)}
        return {}

    def _remember(self, new: dict[bytes, bytes]) -> None:
        if not self._path:
            return
        size = sum(map(len, new.values()))
        rows = [(key, values, _checksum(key, values)) for key, values in new.items()]
        with contextlib.suppress(sqlite3.Error, OSError):
            if os.path.getsize(self._path) + size <= cache_folder.limit():
                cache_folder.make_room(size)
                with _opened(self._path) as database:
                    database.executemany("REPLACE INTO features VALUES (?, ?, ?)", rows)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute("CREATE TABLE IF NOT EXISTS features (pixels PRIMARY KEY, data, checksum)")
        yield database


def _checksum(key: bytes, values: bytes) -> bytes:
    return xxhash.xxh3_64_digest(key + values)


def _file_for(body: keras.Model) -> str:
    """Named for the body's steps, precision and weights, but not for its layers' names."""
    steps = [
        (type(step).__name__, [output.shape for output in keras.tree.flatten(step.output)])
        for model in layers_of(body)
        for step in getattr(model, "operations", ())
    ]
    digest = xxhash.xxh3_64(repr((steps, body.compute_dtype, __version__, tf.__version__)).encode())
    for weight in body.weights:
        digest.update(weight.numpy().tobytes())
    return os.path.join(cache_folder.folder(), f"{digest.hexdigest()}.features")
