"""Worker processes that end with the process that started them."""

import contextlib
import gc
import os
import signal
import subprocess
import threading
import time
import warnings
from collections.abc import Iterator
from typing import Any

# By default glibc hands each large block back to the system, and then faults its pages in again.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}
# Each worker is meant to fill one core; thread pools inside it would only compete.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}


def cores() -> int:
    """The cores that this process may use, container limits included."""
    import loky  # Here, because a cluster's workers import this module and have no pools.

    return loky.cpu_count()


def pool(size: int) -> Any:
    """An executor of fresh interpreters.

    Unlike those of `multiprocessing`, they neither fork a process that holds TensorFlow's threads
    nor run the user's script again, and they take lambdas and closures.
    """
    from concurrent.futures import ThreadPoolExecutor
    from multiprocessing import resource_tracker

    import loky

    # Loky replaces a worker that has grown, which does no harm, and warns of a leak when it does.
    warnings.filterwarnings("ignore", "A worker was restarted", UserWarning)
    executor = loky.ProcessPoolExecutor(
        size, initializer=follow_parent, initargs=(os.getpid(),), env=_ONE_THREAD | KEEP_MEMORY
    )

    def start() -> None:
        resource_tracker.ensure_running()  # First, because starting it unblocks the signal.
        # Workers inherit the block, so Ctrl-C cannot reach one before it has chosen to ignore it.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        executor.submit(int)

    # In a thread of its own, where no KeyboardInterrupt can leave a worker half started.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(start).result()
    return executor


@contextlib.contextmanager
def no_collection() -> Iterator[None]:
    """For making millions of lasting objects, which the collector would search again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def follow_parent(parent: int) -> None:
    """Leaves Ctrl-C to `parent`, and ends this process once that is gone, even by SIGKILL."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def tied(process: subprocess.Popen[Any]) -> Iterator[None]:
    """Ends a program that cannot call `follow_parent`, if this process is killed in the block."""
    # Its input closes when we are gone.
    watch = ["sh", "-c", f"read _; kill {process.pid}"]
    with subprocess.Popen(watch, stdin=subprocess.PIPE, start_new_session=True) as watcher:
        try:
            yield
        finally:
            watcher.kill()
