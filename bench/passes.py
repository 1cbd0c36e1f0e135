"""Timing a contender's passes over its data, in its own process."""

import json
import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

BATCH, SIDE = 32, 128
CORES = len(os.sched_getaffinity(0))


def time_them(
    make: Callable[[], Iterable[Any]],
    labels_of: Callable[[Any], Any],
    epochs: int,
    counts: list[int] | None,
    files: Sequence[Path],
    *,
    is_cold: bool,
) -> None:
    """Prints the seconds from making a pipeline to its first batch, first epoch and last epoch.

    An epoch must have the `counts` of each class. The `files` are first put into the system's page
    cache, or taken out of it.
    """
    for file in files:
        with file.open("rb") as stream:
            if is_cold:
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            else:
                stream.read()
    start, waited, ends = time.perf_counter(), 0.0, []
    pipeline = make()
    for _ in range(epochs):
        labels = []
        for batch in pipeline:
            waited = waited or time.perf_counter() - start
            labels.append(labels_of(batch))
        ends.append(time.perf_counter() - start)
    if counts:
        seen = np.bincount(np.concatenate([np.ravel(batch) for batch in labels]))
        assert seen.tolist() == counts, seen
    print("\n" + json.dumps({"batch": waited, "first": ends[0], "seconds": ends[-1]}), flush=True)
