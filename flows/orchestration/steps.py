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
from prefect.exceptions import CancelledRun, TerminationSignal
from prefect.states import Cancelled, Completed, Failed

from shardline.config.spec import Spec
from shardline.errors import ShardlineError, SourceChangedError
from shardline.flows.orchestration.forms import in_its_words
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
        def work() -> Any:
            with _logs_to_prefect():
                return function(*args, **kwargs)

        return _run(as_task, work, wait_for=[after] if after else [])

    return call


def skipped(name: str, result: Any = None) -> State:
    """What a step returns when its work is already done."""
    log.info("Skipped %s: nothing it depends on has changed.", name)
    return Completed(name="Skipped", data=result, message="Nothing it depends on has changed.")


def run_stage(name: str, work: Callable[[], Any]) -> Any:
    """A part of a step, shown in the graph. The step that it is part of does the retrying."""
    return _run(task(name=name, cache_policy=NO_CACHE, persist_result=False), work).result()


def failed(error: ShardlineError) -> State:
    """A user's error as a state, which the UI shows as one message and not as a traceback."""
    return Failed(message=in_its_words(str(error)), data=error)


def stopped() -> State:
    return Cancelled(message="Stopped. The next run resumes from here.")


def _is_unexpected(record: logging.LogRecord) -> bool:
    """Prefect logs a traceback for any run that does not complete, even if its state says why."""
    return not (record.exc_info and isinstance(record.exc_info[1], ShardlineError | CancelledRun))


logging.getLogger("prefect.flow_runs").addFilter(_is_unexpected)


def _run(as_task: Any, work: Callable[[], Any], **options: Any) -> State:
    stops: list[BaseException] = []

    @as_task
    def guarded() -> Any:
        try:
            return work()
        except (TerminationSignal, KeyboardInterrupt) as stop:
            # Prefect calls any stopped task crashed. Only the flow knows if it was cancelled.
            stops.append(stop)
            return stopped()
        except SourceChangedError:
            raise  # To be tried again.
        except ShardlineError as error:
            return failed(error)

    state = guarded(return_state=True, **options)
    if stops:
        raise stops[0]
    state.result()
    return state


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
        self._logger.log(record.levelno, "%s", in_its_words(record.getMessage()))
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
    handler, level, propagates = _ToPrefect(), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False  # Prefect's console would print each record again, unthrottled.
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagates
