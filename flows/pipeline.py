"""The Prefect flows. Deployments name this module, these functions and their parameters."""

from shardline.flows.orchestration import prefect_setup  # noqa: F401  # isort: skip

import functools
import inspect
import json
import re
from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any

from prefect import State, flow, runtime
from prefect.blocks.core import Block
from pydantic import Field

from shardline.beam_jobs import build as build_job
from shardline.beam_jobs import verify
from shardline.config.spec import Spec
from shardline.dataset import open_dataset
from shardline.errors import CheckError, ShardlineError
from shardline.flows.orchestration import artifacts, batches, forms
from shardline.flows.orchestration.steps import asset, failed, run_stage, skipped, step, stopped
from shardline.model import api as models
from shardline.model.registry import sweep as sweeps
from shardline.model.registry.candidate import Candidate
from shardline.model.registry.runs import Runs, find_model
from shardline.model.serving import card as cards
from shardline.progress import log
from shardline.runtime import storage

Out = Annotated[str, Field(description="The folder for the results: a path, s3:// or gs://.")]
OutFile = Annotated[str, Field(description="The file to write: .jsonl, .csv, or .json for COCO.")]
DatasetPath = Annotated[str, Field(description="A dataset, or one of its versions.")]
_MODEL = "A model's file or folder. A run folder stands for its"
NewestModel = Annotated[str, Field(description=f"{_MODEL} newest model, current or only trained.")]
CurrentModel = Annotated[str, Field(description=f"{_MODEL} current model.")]
Inputs = Annotated[list[str], Field(description="Images, videos, folders of them, or tables.")]
Vary = Annotated[
    str | dict[str, list[Any]],
    Field(description="Training settings to try, one to a line, such as learning_rate=0.001,0.003"),
]
Changes = dict[str, Any] | None

TRAINED = "trained"
"""The folder, within a run folder, of the model that the train deployment makes."""


def _flow(name: str) -> Callable[[Callable[..., Any]], Any]:
    """A flow that also takes the form's `settings`, and shows a user's error as its state."""

    def declare(function: Callable[..., Any]) -> Any:
        @functools.wraps(function)
        def guarded(spec: Spec, out: str, *args: Any, settings: Changes = None, **more: Any) -> Any:
            try:
                spec = forms.changed(spec, settings or {})
                return function(spec, storage.absolute(out), *args, **more)
            except ShardlineError as error:
                return failed(error)
            except KeyboardInterrupt:
                if not runtime.deployment.id:
                    raise  # For the program that called the flow.
                return stopped()

        own = inspect.signature(function)
        form = Parameter("settings", Parameter.KEYWORD_ONLY, default=None, annotation=Changes)
        guarded.__signature__ = own.replace(parameters=[*own.parameters.values(), form])  # type: ignore[attr-defined]
        guarded.__annotations__ = function.__annotations__ | {"settings": Changes}
        return flow(name=name, persist_result=False)(guarded)

    return declare


@_flow("shardline")
def pipeline(spec: Spec, out: Out) -> dict[str, Any]:
    """Everything: builds, trains and scores, and makes the model current if it passes the gate."""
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
    artifacts.of_dataset(dataset, verify.index_problems(dataset) if is_new else [], is_new=is_new)
    return dataset.path if is_new else skipped("build", dataset.path)


def train(candidate: Candidate) -> State | None:
    if candidate.is_trained():
        return skipped("train")
    candidate.train()
    return None


def evaluate(candidate: Candidate) -> State | None:
    if candidate.is_evaluated():
        return skipped("evaluate")
    candidate.evaluate()
    return None


def promote(candidate: Candidate, runs: Runs, spec: Spec) -> State | None:
    earlier = candidate.earlier_decision()
    run = earlier or candidate.decide()
    dataset = f"{runs.root}/dataset/{run.version}"
    lineage = {"Model": candidate.model, "Dataset": dataset, "Source": spec.data.source}
    artifacts.of_metrics(candidate.folder, lineage, run)
    if earlier:
        return skipped("promote")
    artifacts.of_pictures(candidate.folder)
    if run.outcome != "promoted" and spec.gate and spec.gate.notify:
        message = f"Run {run.name} in {runs.root} was not promoted. {run.reason}"
        _notify(spec.gate.notify, f"Shardline: model {run.outcome}", message)
    return None


@_flow("shardline-build")
def build_dataset(spec: Spec, out: Out) -> str:
    """Only builds: adds a version to the dataset, if the source has changed."""
    source = asset(spec.data.source, "source")
    return step(build, spec, reads=[source], makes=asset(out, "dataset"))(spec, out).result()


@_flow("shardline-train")
def train_model(spec: Spec, out: Out, dataset: DatasetPath) -> str:
    """Only trains, on the newest dataset. The current model stays as it is."""

    def train() -> State | None:
        if models.is_trained(dataset, out, spec):
            return skipped("train")
        models.train(dataset, out, spec)
        return None

    step(train, spec, reads=[asset(dataset, "dataset")], makes=asset(out, "model"))()
    artifacts.of_training(out, open_dataset(dataset))
    return out


@_flow("shardline-evaluate")
def evaluate_model(
    spec: Spec, out: Out, model: NewestModel, dataset: DatasetPath
) -> dict[str, Any]:
    """Only scores the newest model, beside the current one, and writes its report."""
    split, earlier = spec.evaluate.split, storage.stat(f"{out}/metrics.json")
    holds_test = earlier and json.loads(storage.read(earlier.path)).get("split") == "test"
    if holds_test and split != "test":
        out = f"{out}-{split}"  # So that the test report stays.
    found = _models_of(model)
    current, model = found[0], max(found, key=_saved_at)
    reads = [asset(model, "model"), asset(dataset, "dataset")]
    scoring = step(models.evaluate, spec, reads=reads)
    metrics = scoring(model, dataset, spec, out, current if current != model else None).result()
    artifacts.of_metrics(out, {"Model": model, "Dataset": metrics["dataset"]})
    artifacts.of_pictures(out)
    return metrics


@_flow("shardline-predict")
def predict_batch(spec: Spec, out: OutFile, model: CurrentModel, inputs: Inputs) -> str:
    """Predicts for the inputs that you give, with the current model. Earlier results are kept."""
    model = _models_of(model)[0]
    predict = step(
        batches.predict, spec, reads=[asset(model, "model")], makes=asset(out, "predictions")
    )
    predict(model, inputs, out)
    return out


@_flow("shardline-sweep")
def sweep(spec: Spec, out: Out, dataset: DatasetPath, vary: Vary) -> list[dict[str, Any]]:
    """Trains a model for every combination of some settings, and ranks them on val."""
    trial = step(sweeps.trial, spec)
    values = (
        sweeps.from_texts(re.split(r"\s+(?=\S+=)", vary.strip())) if isinstance(vary, str) else vary
    )
    results = sweeps.sweep(dataset, out, spec, values, lambda *given: trial(*given).result())
    artifacts.of_sweep(results)
    return results


def _models_of(path: str) -> list[str]:
    """A run folder's current model and the train deployment's, or else the model at `path`."""
    runs = Runs(path)
    own = (runs.current_model(), f"{runs.root}/{TRAINED}")
    return [model for model in own if model and cards.files_in(model)] or [find_model(path)]


def _saved_at(model: str) -> int:
    return max(file.stamp for file in map(storage.stat, cards.model_files(model)) if file)


def _notify(name: str, subject: str, message: str) -> None:
    try:
        block: Any = Block.load(name)
        with block.raise_on_failure():
            block.notify(message, subject=subject)
    except Exception as error:
        # Its text may hold the block's secret address, so only its kind is shown.
        kind = type(error).__name__
        log.warning("Could not notify through %s (%s). Check the block.", name, kind)
