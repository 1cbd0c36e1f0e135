"""A lock in a bucket, which has none of its own.

Whoever wants it writes a file into the lock's folder and then lists that folder. Stores show every
finished write in a listing, so two cannot both find themselves alone. The holder keeps writing its
file, and one that has not been written for a while is a dead process's.
"""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator

from shardline.errors import InputError
from shardline.runtime import storage

LEASE_SECONDS = 90.0


@contextlib.contextmanager
def held(folder: str, on_waiting: Callable[[], None]) -> Iterator[None]:
    mine, released = f"{folder}/{time.time_ns():020d}-{uuid.uuid4().hex[:8]}", threading.Event()

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 9):
            with contextlib.suppress(OSError, InputError):
                storage.write(mine, b"")

    renewer = threading.Thread(target=renew, daemon=True)
    try:
        if not _take(folder, mine):
            on_waiting()
            while not _take(folder, mine):
                time.sleep(LEASE_SECONDS / 90)
        renewer.start()
        yield
    finally:
        released.set()
        if renewer.is_alive():
            renewer.join()
        storage.remove(mine)


def _take(folder: str, mine: str) -> bool:
    storage.write(mine, b"")
    written = {file.path: file.stamp for file in storage.walk(folder)}
    # Both times are the store's own, so no machine's clock matters.
    oldest_alive = written.pop(mine) - LEASE_SECONDS * 1e9
    rivals = [path for path, stamp in written.items() if stamp >= oldest_alive]
    for dead in written.keys() - rivals:
        storage.remove(dead)
    if any(rival < mine for rival in rivals):
        storage.remove(mine)  # Of those who wait, only the first in line keeps its file.
    return not rivals
