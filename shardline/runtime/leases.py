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

from shardline.errors import CheckError, InputError
from shardline.runtime.storage import buckets

LEASE_SECONDS = 90.0


@contextlib.contextmanager
def held(folder: str, on_waiting: Callable[[], None]) -> Iterator[None]:
    """Holds the lock. If another process takes it over, this one's changes to buckets fail."""
    lease, released = _Lease(folder), threading.Event()

    def keep() -> None:
        while not released.wait(LEASE_SECONDS / 9):
            with contextlib.suppress(OSError, InputError):
                lease.renew()

    with contextlib.ExitStack() as on_leaving:
        on_leaving.callback(buckets.delete, lease.file)
        if not lease.take():
            on_waiting()
            while not lease.take():
                time.sleep(LEASE_SECONDS / 90)
        keeper = threading.Thread(target=keep, daemon=True)
        keeper.start()
        on_leaving.callback(keeper.join)
        on_leaving.callback(released.set)
        buckets.guards.append(lease.check)
        on_leaving.callback(buckets.guards.remove, lease.check)
        yield


class _Lease:
    def __init__(self, folder: str) -> None:
        self.file = f"{folder}/{time.time_ns():020d}-{uuid.uuid4().hex[:8]}"
        self._folder, self._renewing = folder, threading.Lock()
        self._written, self._is_lost = 0.0, False

    def take(self) -> bool:
        self._write()
        written = {file.path: file.stamp for file in buckets.walk(self._folder)}
        if self.file not in written:
            return False
        # Both times are the store's own, so the machines' clocks need not agree.
        oldest_alive = written.pop(self.file) - LEASE_SECONDS * 1e9
        rivals = [path for path, stamp in written.items() if stamp >= oldest_alive]
        for dead in written.keys() - rivals:
            buckets.delete(dead)
        if any(rival < self.file for rival in rivals):
            buckets.delete(self.file)  # Of those who wait, only the first in line keeps its file.
        return not rivals

    def renew(self) -> None:
        """After a long pause, the lock is still ours only if nobody else has come for it."""
        with self._renewing:
            if self._is_lost:
                return
            if self._is_fresh():
                self._write()
                return
            before = self._written
            try:
                self._is_lost = not (buckets.stat(self.file) and self.take())
            except BaseException:
                self._written = before
                raise

    def check(self) -> None:
        if not self._is_fresh():
            self.renew()
        with self._renewing:
            if self._is_lost:
                raise CheckError(
                    f"Another process took over {self._folder} while this one was paused or "
                    "offline, so this one stops. Run the same command again."
                )

    def _write(self) -> None:
        started = time.time()  # The monotonic clock stops while a laptop sleeps.
        buckets.touch(self.file)
        self._written = started

    def _is_fresh(self) -> bool:
        return time.time() - self._written < LEASE_SECONDS * 2 / 3
