"""Training, scoring and using models, from a process that does not import TensorFlow.

Each function checks its arguments here, and has its `work` done in a child process.
"""

import posixpath
from collections.abc import Sequence
from typing import Any

from shardline.config.spec import Spec
from shardline.dataset import open_dataset
from shardline.errors import InputError
from shardline.model import subprocess
from shardline.model.label_audit.suspect import Suspect
from shardline.model.registry import gate, model_folder, runs
from shardline.model.serving import card as cards
from shardline.model.serving import locations
from shardline.model.training.training_key import training_key
from shardline.runtime import ownership, storage
from shardline.tasks import METRICS

Result = dict[str, Any]


class TrainedModel(str):
    """The folder of a trained model. It is a `str`, so it works wherever a path does."""

    @property
    def files(self) -> list[str]:
        """The `.keras` file, or one for each fold."""
        return cards.model_files(self)

    @property
    def card(self) -> cards.Card:
        """The model's classes, settings and history."""
        return cards.read_card(cards.model_file(self))


class Metrics(Result):
    """What metrics.json holds, and the path of the `report`."""

    @property
    def scores(self) -> dict[str, float]:
        """Only the metrics that the data gives, without their intervals and other details."""
        return {name: self[name] for name in METRICS if self.get(name) is not None}


def train(dataset: str, out: str, spec: Spec) -> None:
    """Trains a model into `out`, or one for each fold."""
    version, out = open_dataset(dataset), storage.absolute(out)
    ownership.check_outside(out, posixpath.dirname(version.path), "dataset")
    if (spec.train.tensorboard or spec.train.profile) and storage.stat(f"{out}/logs"):
        raise InputError(f"{out}/logs is a file, and the logs need a folder there. Move it.")

    def work() -> list[str]:
        from shardline.model.training import loop

        return loop.train(version.path, out, spec)

    with model_folder.claim(out, version.manifest.folds):
        files = subprocess.call(work, one_at_a_time=_one_example_a_replica(spec))
        if model_folder.is_chief():
            for stale in set(cards.files_in(out)) - set(files):
                storage.remove(stale)


def is_trained(dataset: str, out: str, spec: Spec) -> bool:
    """Whether `out` holds, whole, the very models that `train` would make."""
    version = open_dataset(dataset)
    files = model_folder.whole_models(storage.absolute(out), version.manifest.folds)
    return {cards.read_card(file).key for file in files} == {training_key(version, spec)}


def evaluate(
    model: str, dataset: str | None, spec: Spec, out: str | None, previous: str | None = None
) -> Result:
    """The metrics. The report and the table of errors go to `out`, by default beside the model."""
    model, version = runs.find_model(model), open_dataset(dataset) if dataset else None
    out = storage.absolute(out) if out else locations.report_folder(model, version, spec.evaluate)

    def work() -> Result:
        from shardline.model.evaluation import evaluator

        return evaluator.evaluate(model, version.path if version else None, spec, out, previous)

    return subprocess.call(work) | {"report": f"{out}/report.html"}


def compare(model: str, current: str | None, dataset: str, spec: Spec) -> gate.Evidence:
    def work() -> gate.Evidence:
        from shardline.model.evaluation import comparison

        return comparison.compare(model, current, dataset, spec)

    return subprocess.call(work)


def can_fine_tune(model: str, dataset: str, spec: Spec) -> bool:
    def work() -> bool:
        from shardline.model.evaluation import comparison

        return comparison.can_fine_tune(model, dataset, spec)

    return subprocess.call(work)


def predict_images(
    file: str,
    inputs: Sequence[Any],
    draw: str | None,
    min_confidence: float | None,
    fps: float,
    previews: int | None,
) -> list[Result]:
    """A prediction for each image or frame. With `draw`, each is also drawn into that folder."""
    from shardline.model.serving import pictures

    listed, draw = pictures.listed(inputs), draw and storage.absolute(draw)
    if draw:
        # Drawings keep their folders, and none of those may lead back into a source.
        folders = {draw, *(posixpath.dirname(f"{draw}/{picture.stem}") for picture in listed)}
        for source in map(storage.absolute, filter(pictures.is_path, inputs)):
            for folder in [draw] if storage.stat(source) else sorted(folders):
                ownership.check_outside(folder, source)

    def work() -> list[Result]:
        from shardline.model.serving import prediction

        return prediction.predict_images(file, listed, draw, min_confidence, fps, previews)

    return subprocess.call(work)


def predict_rows(
    file: str,
    names: Sequence[str | int],
    columns: dict[str, list[Any]],
    min_confidence: float | None,
) -> list[Result]:
    def work() -> list[Result]:
        from shardline.model.serving import prediction

        return prediction.predict_rows(file, names, columns, min_confidence)

    return subprocess.call(work)


def export(model: str, dataset: str | None, out: str | None, *, int8: bool) -> Result:
    file = cards.model_file(runs.find_model(model))
    folder = out or f"{posixpath.dirname(file)}/export"
    present = storage.names(folder)
    is_ours = "export.json" in present or locations.UNFINISHED_EXPORT in present
    if not is_ours and any(not name.startswith(".") for name in present):
        raise InputError(f"{folder} holds other files. Choose a new or empty folder.")
    version = dataset and open_dataset(dataset).path

    def work() -> Result:
        from shardline.model.serving import export

        return export.export(file, version, folder, Spec(), int8)

    return subprocess.call(work, one_at_a_time=True)


def judge_labels(dataset: str, spec: Spec, folder: str) -> list[Suspect | None]:
    """For each row of the index, how doubtful its label is. `folder` is for temporary files."""

    def work() -> list[Suspect | None]:
        from shardline.model.label_audit import judging

        return judging.judge(open_dataset(dataset), spec, folder)

    return subprocess.call(work)


def diagnose(dataset: str, spec: Spec) -> Result:
    version = open_dataset(dataset).path

    def work() -> Result:
        from shardline.model.training import diagnosis

        return diagnosis.diagnose(version, spec)

    return subprocess.call(work, one_at_a_time=_one_example_a_replica(spec))


def check_gpu(dots: str, folder: str) -> list[tuple[str, bool, str]]:
    """Each claim about training on this machine's GPUs, whether it holds, and a detail."""

    def work() -> list[tuple[str, bool, str]]:
        from shardline.model.training import gpu_check

        return [(one.claim, one.holds, one.detail) for one in gpu_check.check(dots, folder)]

    return subprocess.call(work)


def mend(model: str) -> dict[str, bool]:
    def work() -> dict[str, bool]:
        from shardline.model.serving import mending

        return mending.mend_all(model)

    return subprocess.call(work)


def _one_example_a_replica(spec: Spec) -> bool:
    return spec.train.batch_size == (spec.train.replicas or 1)
