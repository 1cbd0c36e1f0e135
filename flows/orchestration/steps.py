"""A step is one of our functions run as a Prefect task, with retries, live logs and lineage."""

import contextlib
import contextvars
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec
from urllib.parse import quote

from prefect import State, get_run_logger, task
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.assets import Asset, AssetProperties, materialize
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed

from shardline.config.spec import Spec
from shardline.errors import SourceChangedError
from shardline.progress import Throttle, log

P = ParamSpec("P")


def step(
    function: Callable[P, Any],
    spec: Spec,
    *,
    after: State | None = None,
    reads: Sequence[Asset] = (),
    makes: Asset | None = None,
) -> Callable[P, Any]:
    """`function` as a task of the same name. A call returns its state, or raises its error.

    Tasks are called, never submitted: a submitted one would not see a cancellation.
    """
    options: dict[str, Any] = {
        "name": function.__name__,
        "retries": spec.flow.retries,
        "retry_delay_seconds": spec.flow.retry_seconds,
        "retry_condition_fn": _is_transient,
        "timeout_seconds": spec.flow.timeout_seconds,
        "cache_policy": NO_CACHE,
        "persist_result": False,
        "asset_deps": list(reads),
    }
    as_task: Any = materialize(makes, **options) if makes else task(**options)

    def call(*args: P.args, **kwargs: P.kwargs) -> State:
        @as_task
        def work() -> Any:
            with _logs_to_prefect():
                return function(*args, **kwargs)

        state = work(return_state=True, wait_for=[after] if after else [])
        state.result()
        return state

    return call


def skipped(name: str, result: Any = None) -> State:
    """What a step returns when its work is already done."""
    log.info("Skipped %s: nothing it depends on has changed.", name)
    return Completed(name="Skipped", data=result, message="Nothing it depends on has changed.")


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
    """Keeps its run's logger, because progress comes from threads that Prefect cannot see."""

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
