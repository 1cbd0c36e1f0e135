"""Images of one shape and their label bytes, each at even steps in a file."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.indexing.references import Spool
from shardline.beam_jobs.sources.interface import Example, Item, Reader, chunks
from shardline.runtime import storage
from shardline.runtime.storage import File

_BYTES_PER_READER = 16 << 20


class Steps(NamedTuple):
    """Where item i lies: at `start + i * step`."""

    file: File
    start: int
    step: int

    def read(self, span: range, length: int) -> np.ndarray:
        """[N,length] bytes of these items."""
        size = (len(span) - 1) * self.step + length
        content = storage.read(self.file.path, self.start + span.start * self.step, size)
        return np.ndarray((len(span), length), np.uint8, content, strides=(self.step, 1))


class Arrays(NamedTuple):
    name: str
    split: str | None
    pixels: Steps
    labels: Steps
    shape: tuple[int, ...]
    in_planes: bool = False
    """Whether an image's pixels come one colour at a time."""

    def readers(self, count: int) -> list[Reader]:
        most = min(20_000, max(1, _BYTES_PER_READER // self.pixels.step))
        return [functools.partial(self._read, span) for span in chunks(range(count), most)]

    def _read(self, span: range, spool: Spool) -> Iterator[Item]:
        (file, start, step), shape, length = self.pixels, self.shape, math.prod(self.shape)
        if self.in_planes:
            planes = self.pixels.read(span, length).reshape(-1, shape[2], *shape[:2])
            images = list(map(spool.add, planes.transpose(0, 2, 3, 1)))
        else:
            images = [references.part(file, start + i * step, length, shape) for i in span]
        labels = self.labels.read(span, 1).ravel().tolist()
        for i, image, label in zip(span, images, labels, strict=True):
            yield Example(f"{self.name}#{i}", image, str(label), split=self.split, anonymous=True)
