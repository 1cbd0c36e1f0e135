"""Training several settings, and ranking them on `val`."""

import itertools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from shardline.config.settings import make_spec, pairs
from shardline.config.spec import Spec
from shardline.dataset import open_dataset
from shardline.errors import InputError
from shardline.model import api
from shardline.model.registry import gate
from shardline.model.training.training_key import training_key
from shardline.runtime import storage
from shardline.tasks import METRICS

MAX_TRIALS = 200


def from_texts(texts: Sequence[str]) -> dict[str, list[str]]:
    """The values to try, from texts such as `learning_rate=0.001,0.003`."""
    return {name.replace("-", "_"): text.split(",") for name, text in pairs(texts, "vary").items()}


def trial(dataset: str, out: str, spec: Spec) -> dict[str, Any]:
    """Trains one combination of settings, unless that is done, and scores it on `val`."""
    if not api.is_trained(dataset, out, spec):
        api.train(dataset, out, spec)
    return api.evaluate(out, dataset, make_spec(spec, ["evaluate"], {"split": "val"}), None)


def sweep(
    dataset: str,
    out: str,
    spec: Spec,
    vary: Mapping[str, Sequence[Any]],
    run_trial: Callable[[str, str, Spec], dict[str, Any]] = trial,
) -> list[dict[str, Any]]:
    """Trains each combination of the varied `[train]` settings. The best comes first."""
    version, out = open_dataset(dataset), storage.absolute(out)
    if not vary or not 0 < math.prod(map(len, vary.values())) <= MAX_TRIALS:
        raise InputError(
            f"A sweep has 1 to {MAX_TRIALS} trials. Give values such as learning_rate=0.001,0.003."
        )
    choices = [dict(zip(vary, row, strict=True)) for row in itertools.product(*vary.values())]
    specs = [make_spec(spec, ["train"], choice) for choice in choices]
    results: list[dict[str, Any]] = []
    for choice, its_spec in zip(choices, specs, strict=True):
        folder = f"{out}/trial-{training_key(version, its_spec)[:8]}"
        val = run_trial(version.path, folder, its_spec)
        metric = gate.metric_of(spec.gate, version.manifest.headlines, val)
        if metric not in val:  # A null can be the fault of this one trial.
            gate.check_given(metric, val)
        results.append({"settings": choice, "model": folder, "metric": metric, "val": val[metric]})
    results.sort(key=_rank)
    storage.write(f"{out}/sweep.json", json.dumps(results, indent=1))
    return results


def _rank(result: dict[str, Any]) -> float:
    """Lower is better. A trial without the figure, such as one that finds nothing, is the worst."""
    if result["val"] is None:
        return math.inf
    return result["val"] if METRICS[result["metric"]].lower_is_better else -result["val"]
