"""Running one of our functions as a Prefect task, with retries, live logs and lineage."""

import contextlib
import contextvars
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import quote

from prefect import get_run_logger, task
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.assets import Asset, AssetProperties, materialize
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed

from shardline.config.spec import Flow
from shardline.errors import SourceChangedError
from shardline.progress import Throttle, log


def run_step(
    name: str,
    function: Callable[[], Any],
    settings: Flow,
    *,
    skipped: Callable[[Any], bool] = lambda result: False,
    reads: Sequence[Asset] = (),
    makes: Asset | None = None,
    after: Sequence[Any] = (),
) -> Any:
    """Calls `function` as a task and returns its state. It shows as Skipped if its result says so.

    Tasks are called, never submitted: a submitted one would not see a cancellation.
    """

    def step() -> Any:
        with _logs_to_prefect():
            result = function()
        return (
            Completed(name="Skipped", data=result, message="Nothing it depends on has changed.")
            if skipped(result)
            else result
        )

    options: dict[str, Any] = {
        "name": name,
        "retries": settings.retries,
        "retry_delay_seconds": settings.retry_seconds,
        "retry_condition_fn": _is_transient,
        "timeout_seconds": settings.timeout_seconds,
        "cache_policy": NO_CACHE,
        "persist_result": False,
        "asset_deps": list(reads),
    }
    declared = materialize(makes, **options)(step) if makes else task(step, **options)
    return declared(return_state=True, wait_for=list(after))


def run_stage(name: str, work: Callable[[], Any]) -> Any:
    """A part of a step, shown in the graph. The step that it is part of does the retrying."""
    return task(name=name, cache_policy=NO_CACHE, persist_result=False)(lambda: work())()


def asset(path: str, what: str) -> Asset:
    scheme, _, rest = path.rpartition("://")
    key = f"{scheme or 'file'}://{quote(rest).replace('%', '_')}"
    return Asset(key=key[:512], properties=AssetProperties(name=what, description=path))


def _is_transient(task: Any, run: Any, state: Any) -> bool:
    """Storage, a cluster or a killed process may do better next time; bad input will not."""
    error = state.data
    lasting = (PermissionError, FileNotFoundError, TimeoutError)
    return isinstance(error, SourceChangedError | OSError) and not isinstance(error, lasting)


class _ToPrefect(logging.Handler):
    """Bound to one run's logger, because progress comes from threads that have no run context."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self._logger, self._bars = get_run_logger(), dict[str, Any]()
        self._context = contextvars.copy_context()
        self.addFilter(Throttle(5))

    def emit(self, record: logging.LogRecord) -> None:
        self._logger.log(record.levelno, "%s", record.getMessage())
        if state := getattr(record, "progress", None):
            # A server that is slow to answer must not fail the work that it only displays.
            with contextlib.suppress(Exception):
                self._context.copy().run(self._show, *state[:3])

    def _show(self, title: str, done: int, total: int) -> None:
        if title in self._bars:
            update_progress_artifact(self._bars[title], 100 * done / total)
        elif done < total:
            self._bars[title] = create_progress_artifact(100 * done / total, description=title)


@contextlib.contextmanager
def _logs_to_prefect() -> Iterator[None]:
    handler, level = _ToPrefect(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
