"""What the terminal shows: notes and progress on standard error, results on standard output."""

import contextlib
import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from shardline.progress import Throttle, log
from shardline.reports.pages import figure

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text without the control characters with which a file's name could drive the terminal."""
    return _CONTROLS.sub("\ufffd", text.encode(errors="replace").decode())


def say(text: str = "", *, error: bool = False) -> None:
    print(printable(text), file=sys.stderr if error else sys.stdout, flush=True)


def say_json(content: Any) -> None:
    print(json.dumps(content, indent=1))


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Text to the left and numbers to the right. It never wraps or cuts, so it can be piped."""
    from rich.console import Console
    from rich.table import Table

    rows, grid = list(rows), Table(box=None, pad_edge=False)
    for number, title in enumerate(header):
        is_text = all(isinstance(row[number], str) for row in rows)
        grid.add_column(printable(title), justify="left" if is_text else "right")
    for row in rows:
        grid.add_row(*(printable(cell) if isinstance(cell, str) else figure(cell) for cell in row))
    console = Console(width=sys.maxsize, markup=False, emoji=False, highlight=False)
    for line in console.render_lines(grid, pad=False):
        say("".join(segment.text for segment in line).rstrip())


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage().rstrip(), error=True)


class _Bars(logging.Handler):
    """A live bar for the job in progress; a finished one stays as a line."""

    def __init__(self) -> None:
        from rich import console, progress, table

        super().__init__()
        self._console = console.Console(stderr=True, markup=False, highlight=False, emoji=False)
        rest_of_line = table.Column(ratio=1, no_wrap=True)
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(20),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[detail]}", markup=False, table_column=rest_of_line),
            console=self._console,
            transient=True,
            expand=True,
            redirect_stdout=False,
        )
        self._title: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if not (state := getattr(record, "progress", None)):
            self._console.print(printable(record.getMessage()), soft_wrap=True)
            return
        title, done, total, detail = state
        if title != self._title:
            self.close()
            self._title, self._task = title, self._bar.add_task(title, total=total, detail="")
            self._bar.start()
        self._bar.update(self._task, completed=done, detail=detail)
        if done >= total:
            seconds = self._bar.tasks[0].elapsed or 0
            self.close()
            self._console.print(f"✓ {title} ({seconds:.1f} s) {detail}".rstrip(), soft_wrap=True)

    def close(self) -> None:
        if self._title:
            self._bar.stop()
            self._bar.remove_task(self._task)
            self._title = None


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    handler: logging.Handler = _Bars() if sys.stderr.isatty() else _Lines()
    if isinstance(handler, _Lines):
        handler.addFilter(Throttle())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    # Beam logs through the root logger, which prints to the terminal if it has no handler.
    root = logging.StreamHandler() if os.environ.get("SHARDLINE_VERBOSE") else logging.NullHandler()
    logging.getLogger().addHandler(root)
    logging.captureWarnings(True)
    try:
        yield
    finally:
        log.removeHandler(handler)
        logging.getLogger().removeHandler(root)
        handler.close()
