"""Shardline's commands as Python functions. Each imports Beam or Prefect only if it needs them."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import Parameter, cleandoc, signature
from typing import Any, TypeVar, Unpack

from shardline.config import keywords
from shardline.config.keywords import Path
from shardline.config.settings import by_keyword, is_spec_file, make_spec
from shardline.config.spec import Spec
from shardline.dataset import Dataset, open_dataset, previous, summary
from shardline.errors import CheckError
from shardline.flows import predictions
from shardline.imaging.videos import DEFAULT_FPS
from shardline.model import api as models
from shardline.model import subprocess
from shardline.model.api import Metrics, Result, TrainedModel
from shardline.model.registry.runs import Runs
from shardline.runtime import storage

F = TypeVar("F", bound=Callable[..., Any])

# The settings that each command takes.
BUILD = ("data", "split", "runner")
_READING = (
    "format",
    "task",
    "images",
    "exclude",
    "class_from",
    "rename",
    "examples",
    "fps",
    "table",
    "records",
)
AUDIT = (
    *(f"data.{name}" for name in (*_READING, "corrections")),
    *("split.identity", "split.copies", "runner.workers"),
)
TRAIN = ("train", "evaluate.max_distance")
EVALUATE = ("evaluate", "train.replicas")
RUN = (*BUILD, *TRAIN, "flow")


def _takes(scopes: Sequence[str]) -> Callable[[F], F]:
    """Makes `help()` list each setting, with its default and meaning, in place of `**settings`."""

    def document(function: Any) -> Any:
        declared, lines = signature(function), [cleandoc(function.__doc__), "", "Settings:"]
        *parameters, _ = declared.parameters.values()
        for name, setting in by_keyword(scopes).items():
            parameters.append(
                Parameter(name, Parameter.KEYWORD_ONLY, default=setting.field.default)
            )
            lines.append(f"    {name}: {setting.field.description}")
        function.__signature__ = declared.replace(parameters=parameters)
        function.__doc__ = "\n".join(lines)
        return function

    return document


def _path(value: Path | Dataset) -> str:
    return value.path if isinstance(value, Dataset) else storage.absolute(value)


def _optional(value: Path | Dataset | None) -> str | None:
    return _path(value) if value else None


@_takes(BUILD)
def build(source: Path | Spec, out: Path, **settings: Unpack[keywords.Build]) -> Dataset:
    """Builds a source (a path, `dots`, `file.py:name`, or a spec) into the dataset at `out`."""
    from shardline.beam_jobs import build as job

    return job.build(make_spec(source, BUILD, settings), _path(out)).dataset


def inspect(dataset: Path | Dataset) -> Result:
    """A dataset's counts, classes, files and statistics, as `inspect --json` prints them."""
    version = open_dataset(dataset)
    return summary.describe(version) | {"statistics": summary.statistics(version)}


def diff(old: Path | Dataset, new: Path | Dataset | None = None) -> Result:
    """What changed between two versions. Given one, between the version before it and that one."""
    after = open_dataset(new or old)
    return summary.difference(open_dataset(old) if new else previous(after), after)


@_takes(["runner"])
def verify(
    dataset: Path | Dataset, *, repair: bool = False, **settings: Unpack[keywords.Verify]
) -> list[str]:
    """Reads a whole version and raises on any damage or leak. Returns the repaired shards."""
    from shardline.beam_jobs import verify as job

    spec = make_spec(None, ["runner"], settings)
    verdict = job.verify(open_dataset(dataset), spec, repair=repair)
    if verdict.problems:
        hint = "\n`shardline verify --repair` rewrites damaged shards from the source."
        raise CheckError("\n".join(verdict.problems) + ("" if repair else hint))
    return verdict.repaired


@_takes(AUDIT)
def audit(
    source: Path | Spec | Dataset,
    *,
    labels: bool = False,
    page: Path | None = None,
    **settings: Unpack[keywords.Audit],
) -> Result:
    """The leaks and label faults of a source or dataset. `page` is where to show them.

    With `labels`, models also rank the examples by how likely their labels are wrong. Those go on
    the page, with a corrections file and the page of leaks beside it.
    """
    from shardline.beam_jobs.audit import job

    spec = make_spec(source.path if isinstance(source, Dataset) else source, AUDIT, settings)
    if not labels:
        return job.audit(spec, _optional(page))
    from shardline.flows import label_audit

    leaks = job.audit(spec, label_audit.beside(_path(page), "leaks.html") if page else None)
    return leaks | {"leaks_page": leaks["page"]} | label_audit.audit(spec, _optional(page))


@_takes(TRAIN)
def train(
    dataset: Path | Dataset,
    out: Path,
    *,
    spec: Path | Spec | None = None,
    **settings: Unpack[keywords.Train],
) -> TrainedModel:
    """Trains a model into the folder `out`, and returns that folder."""
    models.train(_path(dataset), _path(out), make_spec(spec, TRAIN, settings))
    return TrainedModel(_path(out))


@_takes(EVALUATE)
def evaluate(
    model: Path,
    dataset: Path | Dataset | None = None,
    *,
    out: Path | None = None,
    **settings: Unpack[keywords.Evaluate],
) -> Metrics:
    """A model's metrics, by default on the `test` split of its own dataset."""
    spec = make_spec(None, EVALUATE, settings)
    return Metrics(models.evaluate(_path(model), _optional(dataset), spec, _optional(out)))


def predict(
    model: Path,
    inputs: Any,
    *,
    draw: Path | None = None,
    min_confidence: float | None = None,
    fps: float = DEFAULT_FPS,
) -> list[Result]:
    """A prediction for each image, frame of a video or table row.

    `inputs` is a path, a Pillow image, an array or a dict of columns, or a list of them.
    """
    is_one = isinstance(inputs, str | bytes | Mapping) or hasattr(inputs, "__array__")
    several = list(inputs) if isinstance(inputs, Iterable) and not is_one else [inputs]
    return predictions.predict(_path(model), several, _optional(draw), min_confidence, fps)


def export(
    model: Path,
    dataset: Path | Dataset | None = None,
    *,
    out: Path | None = None,
    int8: bool = False,
) -> Result:
    """Writes SavedModel, LiteRT and ONNX files. Returns the size, latency and score of each."""
    return models.export(_path(model), _optional(dataset), _optional(out), int8=int8)


@_takes(RUN)
def run(
    source: Path | Spec | None = None, out: Path | None = None, **settings: Unpack[keywords.Run]
) -> Result:
    """Builds, trains, evaluates and promotes. Returns the run's outcome, folder and metrics."""
    spec, folder = prepare_run(source, out, settings)
    # A first run is sure to train and to evaluate. Those get ready while Prefect starts.
    with subprocess.started_early(0 if Runs(folder).current() else 2):
        from shardline.flows.orchestration import prefect_setup
        from shardline.flows.pipeline import pipeline

        prefect_setup.start_embedded_server()
        return pipeline(spec, folder) | {"out": folder}


def name_of(source: Path | Spec | None, spec: Spec) -> str:
    """A short name for a run: that of its spec file, else of its source."""
    path = str(source) if is_spec_file(source) else spec.data.source
    name = os.path.basename(path.rstrip("/")).removesuffix(".toml")
    return re.sub(r"[^\w.-]+", "-", name).strip("-.") or "run"


def run_folder(source: Path | Spec | None, spec: Spec, out: Path | None) -> str:
    return _path(out or f"shardline-runs/{name_of(source, spec)}")


def prepare_run(
    source: Path | Spec | None, out: Path | None, settings: Mapping[str, Any]
) -> tuple[Spec, str]:
    """A run's spec and folder, after every check that needs no server."""
    from shardline.beam_jobs import build as job

    spec = make_spec(source, RUN, settings)
    folder = run_folder(source, spec, out)
    job.check(spec, folder)
    Runs(folder).check_ours()
    return spec, folder
