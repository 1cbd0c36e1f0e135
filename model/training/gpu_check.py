"""Checking on the machine at hand that training is right on its GPUs, in every precision."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from shardline.config.spec import Spec, Train
from shardline.dataset import Dataset, open_dataset
from shardline.errors import CheckError
from shardline.loader.arrays import Batches
from shardline.model.evaluation.split_reader import SplitReader
from shardline.model.training import loop
from shardline.model.training.epochs import Job, Training
from shardline.model.training.hardware import devices as device_setup
from shardline.model.training.hardware import gpus
from shardline.model.training.hardware.devices import Devices
from shardline.model.training.hardware.precision import policy_for
from shardline.model.training.trainer import Trainer

_EPOCHS, _LEAST_SCORE = 6, 0.9
_TIMED_STEPS = 25


class Check(NamedTuple):
    claim: str
    holds: bool
    detail: str = ""


def check(path: str, folder: str) -> list[Check]:
    """`path` is a small dataset of dots. A lone GPU is divided into two replicas."""
    found = tf.config.list_physical_devices("GPU")
    dataset, devices = open_dataset(path), device_setup.set_up(max(2, len(found)))
    checks = [Check("TensorFlow finds a GPU", bool(found), gpus.unusable() or gpus.in_use())]
    if found:
        list(Batches(dataset, "val"))
        held = tf.config.experimental.get_memory_info("GPU:0")["peak"]
        checks.append(Check("NumPy batches stay off the GPU", held < 1 << 20, f"{held:,} bytes"))
    for policy in dict.fromkeys([policy_for("auto"), "mixed_float16"]):
        checks += _learning(dataset, f"{folder}/{policy}", policy, devices)
    return [*checks, *stepping(dataset, devices)]


def _learning(dataset: Dataset, folder: str, policy: str, devices: Devices) -> Iterator[Check]:
    spec = Spec.model_validate({"train": {"precision": policy, "epochs": _EPOCHS}})
    network = loop.first_network(dataset, 0, spec.train, devices)
    training = Training(Job(dataset, 0, folder, spec, policy, devices), network)
    claim = f"{devices.replicas} replicas learn in {policy}"
    try:
        training.run()
    except CheckError as error:
        yield Check(claim, False, str(error))
    else:
        score = max(epoch["val_f1"] or 0 for epoch in training.position.history)
        yield Check(claim, score >= _LEAST_SCORE, f"f1 {score:.3f}")


def stepping(dataset: Dataset, devices: Devices) -> Iterator[Check]:
    """Single steps in float16. In one of them only the last replica overflows."""
    settings = Train(precision="mixed_float16")
    network = loop.first_network(dataset, 0, settings, devices)
    # An example whose id is made -1 then has a loss far too large for float16.
    defaults = network.plan.defaults._replace(weigh=lambda b: tf.where(b["id"] == -1, 1e20, 1.0))
    network = network._replace(plan=network.plan._replace(defaults=defaults))
    trainer = Trainer(network, SplitReader(dataset, "train", 0, network.design), settings, devices)
    batches = trainer.batches(0, 0, None)
    shares = next(batches)
    places = [tf.DeviceSpec.from_string(share["image"].device) for share in shares]
    own = [tf.DeviceSpec.from_string(name) for name in devices.strategy.extended.worker_devices]
    yield Check("Batches wait on their replicas' devices", places == own)

    first = _copies(network.core, devices)
    for _ in range(2):  # The first round is for compiling.
        start = time.perf_counter()
        float([trainer.step(next(batches)) for _ in range(_TIMED_STEPS)][-1])
    pace = f"{1000 * (time.perf_counter() - start) / _TIMED_STEPS:.1f} ms a step"
    weights = _copies(network.core, devices)
    is_shared = (weights == devices.mean(weights[0])).all() and (weights != first).any()
    yield Check("Replicas keep equal weights and BatchNorm statistics", bool(is_shared), pace)

    before = _copies(network.core, devices, trainable=True)
    if devices.worker == devices.workers - 1:
        shares[-1] = shares[-1] | {"id": -tf.ones_like(shares[-1]["id"])}
    trainer.step(shares)
    is_skipped = np.array_equal(before, _copies(network.core, devices, trainable=True))
    yield Check("An overflow on one replica skips the step on all", is_skipped)


def _copies(core: keras.Model, devices: Devices, *, trainable: bool = False) -> np.ndarray:
    """[replicas,N] each of this worker's replicas' own weights."""
    weights = core.trainable_weights if trainable else core.weights
    each = [devices.strategy.experimental_local_results(weight.value) for weight in weights]
    return np.concatenate([np.reshape(copies, (len(copies), -1)) for copies in each], axis=1)
