"""Following a job by the results that appear, which needs nothing from the runner."""

import contextlib
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from shardline.beam_jobs.execution.work_units import ERROR, Step
from shardline.progress import Progress
from shardline.runtime import storage

# A step, and a call for the results that it must give; None while they are not known.
Expected = tuple[Step, Callable[[], Sequence[str] | None]]


def present(folder: str) -> set[str]:
    return {f"{folder}/{name}" for name in storage.names(folder)}


def discard_stale(step: Step, still_good: Callable[[pa.Table], bool] = lambda result: True) -> None:
    """Removes the failures and the damaged results that an interrupted job left."""
    for path in present(step.folder):
        # A power cut can leave a result's name without its content.
        with contextlib.suppress(pa.ArrowInvalid):
            if not path.endswith(ERROR) and still_good(storage.read_table(path)):
                continue
        storage.remove(path)


def stored_failure(step: Step) -> Exception | None:
    failures = sorted(path for path in present(step.folder) if path.endswith(ERROR))
    return pickle.loads(storage.read(failures[0])) if failures else None


@contextlib.contextmanager
def reporting(steps: Sequence[Expected]) -> Iterator[None]:
    """Reports the progress of one step after the other while the block lasts."""
    remaining, bars, finished = list(steps), dict[Step, Progress](), threading.Event()

    def report() -> None:
        while remaining and (wanted := remaining[0][1]()) is not None:
            step = remaining[0][0]
            done = len(present(step.folder).intersection(wanted))
            if wanted:
                bars[step] = bars.get(step) or Progress(step.title, len(wanted))
                bars[step].update(done)
            if done < len(wanted):
                return
            del remaining[0]

    def watch() -> None:
        while not finished.wait(2 if storage.is_remote(steps[0][0].folder) else 0.25):
            with contextlib.suppress(OSError):
                report()

    report()
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
    watcher.join()
    report()
