"""The model's steps for the command line, Python and Prefect: checked, then run in a child."""

import itertools
import json
import posixpath
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from shardline.config import settings
from shardline.config.spec import Spec
from shardline.dataset import open_dataset
from shardline.errors import InputError
from shardline.flows import child, gate, model_folder, runs
from shardline.model.serving import card as cards
from shardline.model.serving import locations
from shardline.model.training import training_key
from shardline.runtime import ownership, storage
from shardline.tasks import METRICS

MAX_TRIALS = 200


def train(dataset: str, out: str, spec: Spec) -> list[str]:
    """Trains into `out` and returns the model's file, or one for each fold."""
    version, out = open_dataset(dataset), storage.absolute(out)
    ownership.check_outside(out, posixpath.dirname(version.path), "dataset")
    if (spec.train.tensorboard or spec.train.profile) and storage.stat(f"{out}/logs"):
        raise InputError(f"{out}/logs is a file, and the logs need a folder there. Move it.")
    with model_folder.claim(out, version.manifest.folds):
        files = child.call(
            "training.loop:train", version.path, out, spec, singly=_learns_singly(spec)
        )
        if model_folder.is_chief():
            for stale in set(cards.files_in(out)) - set(files):
                storage.remove(stale)
    return files


def is_trained(dataset: str, out: str, spec: Spec) -> bool:
    """Whether `out` holds, whole, the very models that `train` would make."""
    version, files = open_dataset(dataset), cards.files_in(storage.absolute(out))
    if len(files) != max(version.manifest.folds, 1) or not all(map(cards.is_whole, files)):
        return False
    return {cards.read_card(file).key for file in files} == {
        training_key.training_key(version, spec)
    }


def evaluate(model: str, dataset: str | None, spec: Spec, out: str | None) -> dict[str, Any]:
    """The metrics. The report and the table of errors go to `out`, by default beside the model."""
    model, version = runs.find_model(model), open_dataset(dataset) if dataset else None
    out = storage.absolute(out) if out else locations.report_folder(model, version, spec.evaluate)
    metrics = child.call(
        "evaluation.evaluator:evaluate", model, version and version.path, spec, out
    )
    return metrics | {"report": f"{out}/report.html"}


def compare(model: str, current: str | None, dataset: str, spec: Spec) -> gate.Evidence:
    return gate.Evidence(
        **child.call("evaluation.comparison:compare", model, current, dataset, spec)
    )


def can_fine_tune(model: str, dataset: str, spec: Spec) -> bool:
    return child.call("evaluation.comparison:can_fine_tune", model, dataset, spec)


def predict(model: str, inputs: Sequence[str], draw: str | None = None) -> list[dict[str, Any]]:
    """A prediction for each image or table row."""
    file = cards.model_file(runs.find_model(model))
    if not inputs:
        raise InputError("There is nothing to predict. Give images, folders or tables as inputs.")
    if columns := cards.read_card(file).design.columns:
        from shardline.beam_jobs.sources.tables import feature_rows

        if draw:
            raise InputError("This model takes table rows, so there is nothing to draw.")
        read = (feature_rows.rows_to_predict(path, columns) for path in inputs)
        names, values = zip(*read, strict=True)
        joined = {column: [cell for part in values for cell in part[column]] for column in columns}
        return child.call(
            "serving.prediction:predict_rows", file, [*itertools.chain(*names)], joined
        )
    for source in inputs if draw else ():
        ownership.check_outside(storage.absolute(draw or ""), storage.absolute(source))
    return child.call(
        "serving.prediction:predict_images", file, inputs, draw and storage.absolute(draw)
    )


def export(
    model: str, dataset: str | None, out: str | None, spec: Spec, *, int8: bool = False
) -> dict[str, Any]:
    file = cards.model_file(runs.find_model(model))
    out = storage.absolute(out) if out else f"{posixpath.dirname(file)}/export"
    present = storage.names(out)
    is_ours = "export.json" in present or locations.UNFINISHED_EXPORT in present
    if not is_ours and any(not name.startswith(".") for name in present):
        raise InputError(f"{out} holds other files. Choose a new or empty folder.")
    version = dataset and open_dataset(dataset).path
    return child.call("serving.export:export", file, version, out, spec, int8, singly=True)


def diagnose(dataset: str, spec: Spec) -> dict[str, Any]:
    version = open_dataset(dataset).path
    return child.call("training.diagnosis:diagnose", version, spec, singly=_learns_singly(spec))


def _learns_singly(spec: Spec) -> bool:
    return spec.train.batch_size == (spec.train.replicas or 1)


def trial(dataset: str, out: str, spec: Spec) -> dict[str, Any]:
    """Trains one setting of a sweep, unless that is done, and scores it on `val`."""
    if not is_trained(dataset, out, spec):
        train(dataset, out, spec)
    on_val = spec.model_copy(update={"evaluate": spec.evaluate.model_copy(update={"split": "val"})})
    return evaluate(out, dataset, on_val, None)


def sweep(
    dataset: str,
    out: str,
    spec: Spec,
    vary: Mapping[str, Sequence[Any]],
    run_trial: Callable[[str, str, Spec], dict[str, Any]] = trial,
) -> list[dict[str, Any]]:
    """Trains each combination of the varied `[train]` settings, and ranks them on `val`."""
    version, out = open_dataset(dataset), storage.absolute(out)
    choices = [
        dict(zip(vary, values, strict=True))
        for values in itertools.islice(itertools.product(*vary.values()), MAX_TRIALS + 1)
    ]
    if not vary or not 0 < len(choices) <= MAX_TRIALS:
        raise InputError(
            f"A sweep has 1 to {MAX_TRIALS} trials. Give values such as learning_rate=0.001,0.003."
        )
    specs = [settings.make_spec(spec, ["train"], choice) for choice in choices]
    results = []
    for choice, own in zip(choices, specs, strict=True):
        folder = f"{out}/trial-{training_key.training_key(version, own)[:8]}"
        metrics = run_trial(version.path, folder, own)
        metric = gate.metric_of(spec.gate, metrics)
        results.append(
            {"settings": choice, "model": folder, "metric": metric, "val": metrics[metric]}
        )
    results.sort(
        key=lambda result: result["val"] or 0,
        reverse=not METRICS[results[0]["metric"]].lower_is_better,
    )
    storage.write(f"{out}/sweep.json", json.dumps(results, indent=1))
    return results
