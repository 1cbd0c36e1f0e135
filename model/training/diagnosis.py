"""Whether input or compute limits a training, by how much, and what to change."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

from shardline.config.spec import Spec
from shardline.dataset import open_dataset
from shardline.errors import InputError
from shardline.model.evaluation.split_reader import SplitReader, explained
from shardline.model.training import loop
from shardline.model.training.hardware import devices as device_setup
from shardline.model.training.trainer import Trainer
from shardline.progress import Progress

_SECONDS_EACH, _ROUNDS = 1.5, 3
_FILLING_SECONDS = 20
# More than the loader can hold ready, so that batches made in advance are not timed.
_DRAIN_BATCHES = 12


def diagnose(path: str, spec: Spec) -> dict[str, Any]:
    """Times steps on real batches, steps on one replayed batch, and the loader alone."""
    dataset, devices = open_dataset(path), device_setup.set_up(spec.train.replicas)
    network = loop.first_network(dataset, 0, spec.train, devices)
    if network.design.tile:
        raise InputError(
            f"{dataset.path} trains on tiles, which are cut once, so the loader cannot hold it up. "
            "There is nothing to diagnose."
        )
    trainer = Trainer(
        network, SplitReader(dataset, "train", 0, network.design), spec.train, devices
    )
    loader = trainer.loader()
    batches = devices.prefetched(loader.epochs().repeat())
    with explained(dataset):
        trainer.step(replayed := next(batches))
        first_epoch = _pace(lambda: next(batches), _FILLING_SECONDS, loader.steps)
        jobs: dict[str, Callable[[], Any]] = {
            "replayed": lambda: float(trainer.step(replayed)),
            "loader": lambda: next(batches),
            "real": lambda: float(trainer.step(next(batches))),
        }
        progress, times = Progress("Timing", _ROUNDS), {name: list[float]() for name in jobs}
        for done in range(1, _ROUNDS + 1):
            for name, job in jobs.items():
                if name == "loader":
                    _drain(batches)
                times[name].append(_pace(job, _SECONDS_EACH))
            progress.update(done)
    replay, alone, real = (sorted(times[name])[_ROUNDS // 2] for name in jobs)
    bottleneck = "input" if alone > replay else "compute"
    return {
        "bottleneck": bottleneck,
        "factor": max(alone, replay) / min(alone, replay),
        "waiting": max(0.0, 1 - replay / real),
        "batch_size": trainer.schedule.batch_size,
        "cache": loader.reader.cache_place,
        "step_ms": {
            "real": 1000 * real,
            "replayed": 1000 * replay,
            "loader": 1000 * alone,
            "loader_first_epoch": 1000 * first_epoch,
        },
        "advice": _advice(
            bottleneck, spec, loader.reader.cache_place, loader.parse.is_stored_ready
        ),
    }


def _drain(batches: Iterator[Any]) -> None:
    for _ in itertools.islice(batches, _DRAIN_BATCHES):
        pass


def _pace(job: Callable[[], Any], seconds: float, most: int | None = None) -> float:
    """Seconds for each call, over about `seconds` or `most` calls."""
    start, calls = time.perf_counter(), 0
    while calls < 2 or (time.perf_counter() - start < seconds and calls != most):
        job()
        calls += 1
    return (time.perf_counter() - start) / calls


def _advice(bottleneck: str, spec: Spec, cache: str, is_stored_ready: bool) -> str:
    if bottleneck == "compute":
        return "The loader keeps up. To go faster, use a GPU, or lower --input-size."
    if spec.train.transform:
        return "Make the --transform function faster, or use the built-in augmentation."
    if cache == "none" and spec.train.cache == "none":
        return "Set --cache auto, so that images are decoded only once."
    if cache == "none" and not is_stored_ready:
        return "The decoded images fit no cache. Build with --resize, or raise SHARDLINE_CACHE_GB."
    if spec.train.augment is not False:
        return "Use more cores, or lighten the augmentation: --no-augment, or --scale 0 --shift 0."
    return "Raise --batch-size, and keep the dataset on a fast local disk."
