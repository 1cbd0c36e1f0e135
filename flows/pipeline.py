"""The Prefect flows. Deployments name this module, these functions and their parameters."""

from shardline.flows.orchestration import prefect_setup  # noqa: F401  # isort: skip

import functools
import json
from collections.abc import Callable
from typing import Annotated, Any

from prefect import State, flow
from prefect.blocks.core import Block
from prefect.states import Failed
from pydantic import Field

from shardline.beam_jobs import build as build_job
from shardline.beam_jobs import verify
from shardline.config.settings import make_spec
from shardline.config.spec import Spec
from shardline.errors import CheckError, ShardlineError
from shardline.flows import predictions
from shardline.flows.orchestration import artifacts
from shardline.flows.orchestration.steps import asset, run_stage, skipped, step
from shardline.model import api as models
from shardline.model.registry import sweep as sweeps
from shardline.model.registry.candidate import Candidate
from shardline.model.registry.runs import Runs
from shardline.progress import log
from shardline.runtime import storage

Out = Annotated[str, Field(description="The folder for the results: a path, s3:// or gs://.")]
OutFile = Annotated[str, Field(description="The file to write: .jsonl, .csv, or .json for COCO.")]
DatasetPath = Annotated[str, Field(description="A dataset, or one of its versions.")]
ModelPath = Annotated[str, Field(description="A model's file or folder.")]
Inputs = Annotated[list[str], Field(description="Images, folders of them, or tables.")]
Vary = Annotated[dict[str, list[Any]], Field(description="Values to try, by [train] setting.")]


def _flow(name: str) -> Callable[[Callable[..., Any]], Any]:
    """A flow that shows a user's error as its state's message."""

    def declare(function: Callable[..., Any]) -> Any:
        @functools.wraps(function)
        def guarded(spec: Spec, out: str, *args: Any, **kwargs: Any) -> Any:
            try:
                return function(make_spec(spec, (), {}), storage.absolute(out), *args, **kwargs)
            except ShardlineError as error:
                return Failed(message=str(error), data=error)

        return flow(name=name, persist_result=False)(guarded)

    return declare


@_flow("shardline")
def pipeline(spec: Spec, out: Out) -> dict[str, Any]:
    """Builds the dataset, trains and scores a model, and makes it current if it passes the gate."""
    source, data = asset(spec.data.source, "source"), asset(f"{out}/dataset", "dataset")
    runs, current = Runs(out), asset(f"{out}/model", "model")
    runs.check_ours()
    with runs.exclusively():
        built = step(build, spec, reads=[source], makes=data)(spec, f"{out}/dataset")
        candidate = Candidate(runs, built.result(), spec)
        model = asset(candidate.model, "candidate")
        trained = step(train, spec, after=built, reads=[data], makes=model)(candidate)
        scored = step(evaluate, spec, after=trained)(candidate)
        step(promote, spec, after=scored, reads=[model], makes=current)(candidate, runs, spec)
        run = runs.find(candidate.name)
    if run.outcome == "failed":
        raise CheckError(f"Run {run.name} failed the gate, so it is not promoted. {run.reason}")
    return {
        **run.model_dump(include={"name", "outcome", "reason", "val", "current_val"}),
        "is_current": runs.current() == run.name,
        "dataset": built.result(),
        "folder": candidate.folder,
        "metrics": candidate.metrics(),
    }


def build(spec: Spec, out: str) -> str | State:
    dataset, is_new = build_job.build(spec, out, run_stage)
    for note in dataset.manifest.notes:
        log.info("%s", note)
    if not is_new:
        return skipped("build", dataset.path)
    artifacts.of_dataset(dataset, verify.index_problems(dataset))
    return dataset.path


def train(candidate: Candidate) -> State | None:
    if candidate.is_trained():
        return skipped("train")
    candidate.train()
    return None


def evaluate(candidate: Candidate) -> State | None:
    if candidate.is_evaluated():
        return skipped("evaluate")
    candidate.evaluate()
    artifacts.of_evaluation(candidate.folder)
    return None


def promote(candidate: Candidate, runs: Runs, spec: Spec) -> State | None:
    if candidate.earlier_decision():
        return skipped("promote")
    previous = runs.read(current) if (current := runs.current()) else None
    run = candidate.decide()
    artifacts.of_decision(run, previous, spec.data.source, candidate.folder)
    if run.outcome != "promoted" and spec.gate and spec.gate.notify:
        message = f"Run {run.name} in {runs.root} was not promoted. {run.reason}"
        _notify(spec.gate.notify, f"Shardline: model {run.outcome}", message)
    return None


@_flow("shardline-build")
def build_dataset(spec: Spec, out: Out) -> str:
    """Adds a version to the dataset at `out`, if the source has changed."""
    source = asset(spec.data.source, "source")
    return step(build, spec, reads=[source], makes=asset(out, "dataset"))(spec, out).result()


@_flow("shardline-train")
def train_model(spec: Spec, out: Out, dataset: DatasetPath) -> str:
    """Trains a model into `out`."""

    def train() -> State | None:
        if models.is_trained(dataset, out, spec):
            return skipped("train")
        models.train(dataset, out, spec)
        return None

    step(train, spec, reads=[asset(dataset, "dataset")], makes=asset(out, "model"))()
    return out


@_flow("shardline-evaluate")
def evaluate_model(spec: Spec, out: Out, model: ModelPath, dataset: DatasetPath) -> dict[str, Any]:
    """Scores a model into `out`. A test report there is kept: val then goes to `out`-val."""
    split, earlier = spec.evaluate.split, storage.stat(f"{out}/metrics.json")
    if earlier and json.loads(storage.read(earlier.path)).get("split") == "test" != split:
        out = f"{out}-{split}"
    reads = [asset(model, "model"), asset(dataset, "dataset")]
    metrics = step(models.evaluate, spec, reads=reads)(model, dataset, spec, out).result()
    artifacts.of_metrics(
        f"Metrics on {split}", {split: metrics}, *metrics["verdict"], *metrics["notes"]
    )
    artifacts.of_evaluation(out)
    return metrics


@_flow("shardline-predict")
def predict_batch(spec: Spec, out: OutFile, model: ModelPath, inputs: Inputs) -> str:
    """Writes a prediction for each input."""

    def predict() -> None:
        predictions.predict_to_file(model, inputs, out)

    step(predict, spec, reads=[asset(model, "model")], makes=asset(out, "predictions"))()
    return out


@_flow("shardline-sweep")
def sweep(spec: Spec, out: Out, dataset: DatasetPath, vary: Vary) -> list[dict[str, Any]]:
    """Trains every combination of the varied settings, and ranks them on `val`."""
    trial = step(sweeps.trial, spec)
    results = sweeps.sweep(dataset, out, spec, vary, lambda *given: trial(*given).result())
    artifacts.of_sweep(results)
    return results


def _notify(name: str, subject: str, message: str) -> None:
    try:
        block: Any = Block.load(name)
        with block.raise_on_failure():
            block.notify(message, subject=subject)
    except Exception as error:
        # Its text may hold the block's secret address, so only its kind is shown.
        kind = type(error).__name__
        log.warning("Could not notify through %s (%s). Check the block.", name, kind)
