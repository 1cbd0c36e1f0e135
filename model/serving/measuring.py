"""Running each exported format over a split: all its answers, and how long one example takes."""

import math
import operator
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from shardline.fileformats import record_keys, records
from shardline.imaging import images
from shardline.loader.tensors import joined
from shardline.model.evaluation.outcome import Arrays
from shardline.model.evaluation.split_reader import SplitReader, explained
from shardline.progress import Progress

# A batch of inputs to its answers.
Serve = Callable[[Any], dict[str, Any]]

_MOST_PER_BATCH, _PIXELS_PER_BATCH = 256, 1 << 19
_MOST_TIMINGS, _LEAST_TIMINGS, _TIMING_SECONDS = 50, 5, 1


class Format(NamedTuple):
    path: str
    serve: Serve
    takes_files: bool = False
    """It gets encoded images, so that its own decoding is scored too."""


def measure(formats: Mapping[str, Format], split: SplitReader) -> dict[str, tuple[Arrays, float]]:
    """Each format's predictions for the split, and its median seconds for one example."""
    size = min(_MOST_PER_BATCH, max(1, _PIXELS_PER_BATCH // math.prod(split.design.size or ())))
    progress, done = Progress("Scoring the formats", len(formats) * len(split.rows)), 0
    answers: dict[str, list[Arrays]] = {name: [] for name in formats}
    seconds: dict[str, float] = {}
    with explained(split.dataset):
        for takes_files in {one.takes_files for one in formats.values()}:
            alike = {name: one for name, one in formats.items() if one.takes_files == takes_files}
            for ids, inputs in (_files if takes_files else _tensors)(split, size):
                for name, (_, serve, _) in alike.items():
                    found = {k: np.asarray(v) for k, v in serve(inputs).items() if k != "names"}
                    answers[name].append(found | {"id": ids})
                    if name not in seconds:
                        seconds[name] = _latency(serve, inputs, len(ids))
                    progress.update(done := done + len(ids))
    return {name: (split.aligned(joined(answers[name])), seconds[name]) for name in formats}


def _tensors(split: SplitReader, size: int) -> Iterator[tuple[np.ndarray, Any]]:
    for batch in split.loader(batch_size=size, shuffle=False, cache="none").epochs():
        yield batch["id"].numpy(), split.inputs(batch)


def _files(split: SplitReader, size: int) -> Iterator[tuple[np.ndarray, Any]]:
    def file(row: dict[str, Any], record: bytes) -> bytes:
        if record_keys.RAW not in (example := records.parse(record)):
            return example[record_keys.ENCODED][0]
        shape = row["height"], row["width"], row["channels"]
        return images.encode(images.from_raw(example[record_keys.RAW][0], shape), "png")

    stored = split.dataset.records(split.rows)
    for rows in split.rows.select(["id", "height", "width", "channels"]).to_batches(size):
        files = [file(row, next(stored)) for row in rows.to_pylist()]
        yield rows["id"].to_numpy(), tf.constant(files)


def _latency(serve: Serve, inputs: Any, count: int) -> float:
    seconds = list[float]()
    while len(seconds) < (_MOST_TIMINGS if sum(seconds[1:]) < _TIMING_SECONDS else _LEAST_TIMINGS):
        i = len(seconds) % count
        example = tf.nest.map_structure(operator.itemgetter(slice(i, i + 1)), inputs)
        start = time.perf_counter()
        serve(example)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)
