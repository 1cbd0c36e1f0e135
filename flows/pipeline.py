"""The Prefect flows. Each task only calls a function that the command line calls too."""

from shardline.flows.orchestration import quiet  # noqa: F401  # isort: skip

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from prefect import flow, get_client
from prefect.blocks.core import Block
from prefect.concurrency.sync import concurrency
from prefect.states import Failed
from pydantic import Field

from shardline.beam_jobs import build, verify
from shardline.config.settings import make_spec
from shardline.config.spec import Spec
from shardline.errors import CheckError, ShardlineError
from shardline.flows import predictions, steps
from shardline.flows.candidate import Candidate
from shardline.flows.orchestration import artifacts
from shardline.flows.orchestration.tasks import asset, run_stage, run_step
from shardline.flows.runs import Run, Runs
from shardline.progress import log
from shardline.runtime import hashing, storage

Out = Annotated[str, Field(description="The folder for the results: a path, s3:// or gs://.")]
DatasetPath = Annotated[str, Field(description="A dataset, or one of its versions.")]
ModelPath = Annotated[str, Field(description="A model's file or folder.")]


def _flow(name: str) -> Callable[[Callable[..., Any]], Any]:
    """A flow that has its output to itself, and shows a user's error as its state's message."""

    def declare(function: Callable[..., Any]) -> Any:
        @functools.wraps(function)
        def guarded(spec: Spec, out: str, *args: Any, **kwargs: Any) -> Any:
            try:
                with _one_at_a_time(out := storage.absolute(out)):
                    return function(make_spec(spec, (), {}), out, *args, **kwargs)
            except ShardlineError as error:
                return Failed(message=str(error), data=error)

        return flow(name=name, persist_result=False)(guarded)

    return declare


@contextlib.contextmanager
def _one_at_a_time(out: str) -> Iterator[None]:
    """A store has no locks, so there the server holds one, on a lease that a dead run loses."""
    if not storage.is_remote(out):
        yield
        return
    name = f"shardline-{hashing.of_text(out):016x}"
    with get_client(sync_client=True) as client:
        client.upsert_global_concurrency_limit_by_name(name, 1)
    with concurrency(name, strict=True, lease_duration=60):
        yield


@_flow("shardline")
def pipeline(spec: Spec, out: Out) -> dict[str, Any]:
    """Builds the dataset, trains and scores a model, and makes it current if it passes the gate."""
    runs = Runs(out)
    runs.check_ours()
    with runs.exclusively():
        built = _build(spec, f"{out}/dataset")
        candidate = Candidate(runs, built.result().dataset.path, spec)
        data, model = asset(f"{out}/dataset", "dataset"), asset(f"{out}/model", "model")
        step = functools.partial(_unless_done, spec)
        trained = step(
            "train",
            candidate.is_trained,
            candidate.train,
            after=[built],
            reads=[data],
            makes=asset(candidate.model, "candidate"),
        )
        scored = step(
            "evaluate", candidate.is_evaluated, lambda: _evaluate(candidate), after=[trained]
        )
        decide = functools.partial(_decide, candidate, runs, spec)
        step(
            "promote",
            candidate.earlier_decision,
            decide,
            after=[scored],
            reads=[asset(candidate.model, "candidate")],
            makes=model,
        )
        run = runs.find(candidate.name)
    if run.outcome == "failed":
        raise CheckError(
            f"Run {run.name} did not pass the gate, so it is not promoted. {run.reason}"
        )
    return {
        **run.model_dump(include={"name", "outcome", "reason", "val", "current_val"}),
        "is_current": runs.current() == run.name,
        "dataset": built.result().dataset.path,
        "folder": candidate.folder,
        "metrics": candidate.metrics(),
    }


@_flow("shardline-build")
def build_dataset(spec: Spec, out: Out) -> str:
    """Adds a version to the dataset at `out`, if the source has changed."""
    return _build(spec, out).result().dataset.path


@_flow("shardline-train")
def train_model(spec: Spec, out: Out, dataset: DatasetPath) -> str:
    """Trains a model into `out`."""
    is_done, train = (
        functools.partial(f, dataset, out, spec) for f in (steps.is_trained, steps.train)
    )
    _unless_done(
        spec, "train", is_done, train, reads=[asset(dataset, "dataset")], makes=asset(out, "model")
    )
    return out


@_flow("shardline-evaluate")
def evaluate_model(spec: Spec, out: Out, model: ModelPath, dataset: DatasetPath) -> dict[str, Any]:
    """Scores a model into `out`. A test report there is kept: val then goes to `out`-val."""
    earlier = storage.stat(f"{out}/metrics.json")
    if (
        earlier
        and json.loads(storage.read(earlier.path)).get("split") == "test" != spec.evaluate.split
    ):
        out = f"{out}-{spec.evaluate.split}"
    evaluate = functools.partial(steps.evaluate, model, dataset, spec, out)
    metrics = run_step(
        "evaluate", evaluate, spec.flow, reads=[asset(model, "model"), asset(dataset, "dataset")]
    ).result()
    artifacts.of_metrics(
        f"Metrics on {metrics['split']}", {metrics["split"]: metrics}, *metrics["notes"]
    )
    artifacts.of_evaluation(out)
    return metrics


@_flow("shardline-predict")
def predict_batch(
    spec: Spec,
    out: Annotated[str, Field(description="The file to write: .jsonl, .csv, or .json for COCO.")],
    model: ModelPath,
    inputs: Annotated[list[str], Field(description="Images, folders of them, or tables.")],
) -> str:
    """Writes a prediction for each input."""
    predict = functools.partial(predictions.predict_to_file, model, inputs, out)
    run_step(
        "predict",
        predict,
        spec.flow,
        reads=[asset(model, "model")],
        makes=asset(out, "predictions"),
    ).result()
    return out


@_flow("shardline-sweep")
def sweep(
    spec: Spec,
    out: Out,
    dataset: DatasetPath,
    vary: Annotated[dict[str, list[Any]], Field(description="Values to try, by [train] setting.")],
) -> list[dict[str, Any]]:
    """Trains every combination of the varied settings, and ranks them on `val`."""

    def as_task(*arguments: Any) -> dict[str, Any]:
        return run_step("trial", functools.partial(steps.trial, *arguments), spec.flow).result()

    results = steps.sweep(dataset, out, spec, vary, as_task)
    artifacts.of_sweep(results)
    return results


def _build(spec: Spec, out: str) -> Any:
    def build_and_show() -> build.Built:
        built = build.build(spec, out, run_stage)
        if built.is_new:
            artifacts.of_dataset(built.dataset, verify.index_problems(built.dataset))
        return built

    source = asset(spec.data.source, "source")
    return run_step(
        "build",
        build_and_show,
        spec.flow,
        skipped=lambda built: not built.is_new,
        reads=[source],
        makes=asset(out, "dataset"),
    )


def _unless_done(
    spec: Spec, name: str, is_done: Callable[[], Any], work: Callable[[], Any], **links: Any
) -> Any:
    def step() -> bool:
        if is_done():
            log.info("Skipped %s: nothing it depends on has changed.", name)
            return False
        work()
        return True

    state = run_step(name, step, spec.flow, skipped=lambda worked: not worked, **links)
    state.result()
    return state


def _evaluate(candidate: Candidate) -> None:
    candidate.evaluate()
    artifacts.of_evaluation(candidate.folder)


def _decide(candidate: Candidate, runs: Runs, spec: Spec) -> Run:
    previous = runs.read(current) if (current := runs.current()) else None
    run = candidate.decide()
    artifacts.of_decision(run, previous, spec.data.source, candidate.folder)
    if run.outcome != "promoted" and spec.gate and spec.gate.notify:
        message = f"Run {run.name} in {runs.root} was not promoted. {run.reason}"
        try:
            block: Any = Block.load(spec.gate.notify)
            with block.raise_on_failure():
                block.notify(message, subject=f"Shardline: model {run.outcome}")
        except Exception as error:
            # Its text may hold the block's secret address, so only its kind is shown.
            log.warning(
                "Could not notify through %s (%s). Check the block.",
                spec.gate.notify,
                type(error).__name__,
            )
    return run
