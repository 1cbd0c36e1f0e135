"""Notes and progress, sent as records of the `shardline` logger.

Whoever started the work decides where they go: the terminal, a parent process or Prefect.
"""

import logging
import time

log = logging.getLogger("shardline")

_INTERVAL_SECONDS = 0.2


class Progress:
    """Reports how far a job is. Its records carry `progress = (title, done, total, detail)`."""

    def __init__(self, title: str, total: int) -> None:
        self._title, self._total = title, total
        self._reported = 0.0
        self.update(0)

    def update(self, done: int, detail: str = "") -> None:
        now = time.monotonic()
        if done < self._total and now - self._reported < _INTERVAL_SECONDS:
            return
        self._reported = now
        state = (self._title, done, self._total, detail)
        share = done / max(self._total, 1)
        log.info("%s: %.0f%% %s", self._title, 100 * share, detail, extra={"progress": state})


class Throttle(logging.Filter):
    """For logs that cannot redraw a bar: lets progress through at its end and every few seconds."""

    def __init__(self, seconds: float = 10) -> None:
        super().__init__()
        self._seconds, self._passed = seconds, time.monotonic()

    def filter(self, record: logging.LogRecord) -> bool:
        if state := getattr(record, "progress", None):
            if state[1] < state[2] and time.monotonic() - self._passed < self._seconds:
                return False
            self._passed = time.monotonic()
        return True
