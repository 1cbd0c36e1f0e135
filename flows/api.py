"""Shardline's commands as Python functions. Keywords are the settings of the spec, by name."""

import os
import posixpath
import re
from collections.abc import Sequence
from typing import Any

from shardline.config.settings import is_spec_file, make_spec
from shardline.config.spec import Spec
from shardline.dataset import Dataset, open_dataset
from shardline.errors import CheckError
from shardline.runtime import storage

Path = str | os.PathLike[str]

# The settings that each command takes.
BUILD = ("data", "split", "runner")
AUDIT = (
    "data.format",
    "data.images",
    "data.exclude",
    "data.class_from",
    "data.rename",
    "data.examples",
    "data.table",
    "data.records",
    "split.identity",
    "split.copies",
    "runner.workers",
)
TRAIN = ("train", "evaluate.max_distance")
EVALUATE = ("evaluate", "train.replicas")
RUN = (*BUILD, *TRAIN, "flow")


def _path(value: Path | Dataset) -> str:
    return value.path if isinstance(value, Dataset) else storage.absolute(value)


def build(source: Path | Spec, out: Path, **settings: Any) -> Dataset:
    """Builds a source (a path, `dots`, `file.py:name`, or a spec) into the dataset at `out`."""
    from shardline.beam_jobs import build as job

    return job.build(make_spec(source, BUILD, settings), _path(out)).dataset


def verify(dataset: Path | Dataset, *, repair: bool = False, **settings: Any) -> list[str]:
    """Reads a whole version and raises on any damage or leak. Returns the repaired shards."""
    from shardline.beam_jobs import verify as job

    verdict = job.verify(
        open_dataset(dataset), make_spec(None, ["runner"], settings), repair=repair
    )
    if verdict.problems:
        hint = ["`shardline verify --repair` rewrites damaged shards from the source."] * (
            not repair
        )
        raise CheckError("\n".join(verdict.problems + hint))
    return verdict.repaired


def audit(
    source: Path | Spec | Dataset, *, page: Path | None = None, **settings: Any
) -> dict[str, Any]:
    """The leaks and label faults of a source or dataset. `page` is where to show the pairs."""
    from shardline.beam_jobs import audit as job

    spec = make_spec(source.path if isinstance(source, Dataset) else source, AUDIT, settings)
    return job.audit(spec, _path(page) if page else None)


def train(
    dataset: Path | Dataset, out: Path, *, spec: Path | Spec | None = None, **settings: Any
) -> str:
    """Trains a model into the folder `out`, and returns that folder."""
    from shardline.model import api as models

    models.train(_path(dataset), _path(out), make_spec(spec, TRAIN, settings))
    return _path(out)


def evaluate(
    model: Path, dataset: Path | Dataset | None = None, *, out: Path | None = None, **settings: Any
) -> dict[str, Any]:
    """A model's metrics, by default on the `test` split of its own dataset."""
    from shardline.model import api as models

    spec = make_spec(None, EVALUATE, settings)
    return models.evaluate(
        _path(model), _path(dataset) if dataset else None, spec, _path(out) if out else None
    )


def predict(
    model: Path, inputs: Path | Sequence[Path], *, draw: Path | None = None
) -> list[dict[str, Any]]:
    """A prediction for each image (files or folders) or table row."""
    from shardline.flows import predictions

    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    return predictions.predict(_path(model), list(map(_path, paths)), _path(draw) if draw else None)


def export(
    model: Path,
    dataset: Path | Dataset | None = None,
    *,
    out: Path | None = None,
    int8: bool = False,
) -> dict[str, Any]:
    """Writes a SavedModel and a LiteRT file. Returns the size, latency and score of each."""
    from shardline.model import api as models

    return models.export(
        _path(model),
        _path(dataset) if dataset else None,
        _path(out) if out else None,
        int8=int8,
    )


def name_of(source: Path | Spec | None, spec: Spec) -> str:
    """A short name for a run: that of its spec file, else of its source."""
    path = (
        os.fspath(source)
        if not isinstance(source, Spec) and source and is_spec_file(source)
        else spec.data.source
    )
    return (
        re.sub(r"[^\w.-]+", "-", posixpath.basename(path.rstrip("/")).removesuffix(".toml")).strip(
            "-."
        )
        or "run"
    )


def run_folder(source: Path | Spec | None, spec: Spec, out: Path | None) -> str:
    return _path(out or f"shardline-runs/{name_of(source, spec)}")


def prepare_run(
    source: Path | Spec | None, out: Path | None, settings: dict[str, Any]
) -> tuple[Spec, str]:
    """A run's spec and folder, after every check that needs no server."""
    from shardline.beam_jobs import build as job
    from shardline.model.registry.runs import Runs

    spec = make_spec(source, RUN, settings)
    folder = run_folder(source, spec, out)
    job.check(spec, folder)
    Runs(folder).check_ours()
    return spec, folder


def run(
    source: Path | Spec | None = None, out: Path | None = None, **settings: Any
) -> dict[str, Any]:
    """The whole pipeline as a Prefect flow. Returns the run's outcome, folder and metrics."""
    spec, folder = prepare_run(source, out, settings)
    from shardline.flows.orchestration import prefect_setup
    from shardline.flows.pipeline import pipeline

    prefect_setup.start_embedded_server()
    return pipeline(spec, folder) | {"out": folder}
