"""TensorBoard logs and a profile, on request."""

import contextlib
import importlib.util
import tempfile
from collections.abc import Iterator, Mapping

import tensorflow as tf

from shardline.config.spec import Train
from shardline.errors import InputError
from shardline.runtime import storage


class TensorBoardLogs:
    def __init__(self, folder: str, settings: Train, is_chief: bool) -> None:
        if settings.tensorboard and not importlib.util.find_spec("tensorboard"):
            raise InputError("TensorBoard logs need Shardline's `tensorboard` extra.")
        self._folder, self._profile = folder, settings.profile and is_chief
        # TensorFlow cannot write to S3, so logs for a store are kept here until the end.
        self._staging = tempfile.TemporaryDirectory() if storage.is_remote(folder) else None
        self._local = self._staging.name if self._staging else folder
        is_writing = settings.tensorboard and is_chief
        self._writer = tf.summary.create_file_writer(self._local) if is_writing else None

    def record(self, epoch: int, figures: Mapping[str, float | None]) -> None:
        if self._writer:
            with self._writer.as_default():
                for name, value in figures.items():
                    if value is not None:
                        tf.summary.scalar(name, value, step=epoch)
            self._writer.flush()

    @contextlib.contextmanager
    def profiling(self, epoch: int, epochs: int) -> Iterator[None]:
        """Profiles the second epoch, as the first traces graphs and fills the cache."""
        wanted = self._profile and epoch == min(1, epochs - 1)
        with tf.profiler.experimental.Profile(self._local) if wanted else contextlib.nullcontext():
            yield

    def close(self) -> None:
        if self._staging:
            for file in storage.walk(self._local):
                storage.copy(file.path, self._folder + file.path[len(self._local) :])
