"""Who may write where: never inside a source, and one process at a time."""

import contextlib
import os
from collections.abc import Iterator

from shardline.errors import InputError
from shardline.progress import log
from shardline.runtime import leases, storage


def check_outside(out: str, source: str, what: str = "source") -> None:
    if not storage.is_remote(out):
        out, source = os.path.realpath(out), os.path.realpath(source)
    if f"{out}/".startswith(f"{source.rstrip('/')}/"):
        raise InputError(
            f"The output {out} lies inside the {what} {source}, which is never written to. "
            "Choose a place outside it."
        )


@contextlib.contextmanager
def locked(path: str, busy: str) -> Iterator[None]:
    """Holds a lock that is released when this process ends, however it ends."""
    if storage.is_remote(path):
        waiting = "%s; waiting for it. If it was killed, that takes up to %d seconds."
        with leases.held(path, lambda: log.info(waiting, busy, leases.LEASE_SECONDS)):
            yield
        return
    import filelock

    os.makedirs(os.path.dirname(path), exist_ok=True)
    lock = filelock.FileLock(path)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        log.info("%s; waiting for it.", busy)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
