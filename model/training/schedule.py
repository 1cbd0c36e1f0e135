"""How large a training's batches are, how many it takes, and at which rate it learns."""

import math
from typing import NamedTuple

from shardline.config.spec import Train
from shardline.errors import InputError
from shardline.model.networks.assembly import Network
from shardline.model.training.hardware.devices import Devices

_MOST_EPOCHS = 100
# Memory grows with the heat-map cells in a batch. This many take about 1.5 GB.
_MOST_CELLS = 1 << 20
# The most that one GPU is given: about 80 images of 224×224, and this many usual batches.
_MOST_GPU_PIXELS, _MOST_GPU_GROWTH = 1 << 22, 8


class Schedule(NamedTuple):
    batch_size: int
    """Global."""
    steps: int
    """In an epoch."""
    epochs: int
    learning_rate: float


def schedule(network: Network, settings: Train, examples: int, devices: Devices) -> Schedule:
    """Every batch is full: BatchNorm turns a replica's share of a short one into NaN weights."""
    defaults, replicas = network.plan.defaults, devices.replicas
    if examples < replicas:
        raise InputError(f"train has {examples} examples, too few for {replicas} replicas.")
    if settings.batch_size and settings.batch_size % replicas:
        raise InputError(
            f"batch_size {settings.batch_size} does not divide among {replicas} replicas. "
            "Choose a multiple."
        )
    # A GPU is worth a batch of its own; logical devices share the cores that one would have had.
    count = max(devices.gpus, 1) * devices.workers
    usual = max(_for_each_device(network, examples, devices) * count, 2 * replicas)
    batch_size = min(settings.batch_size or usual, examples) // replicas * replicas
    steps = examples // batch_size
    needed = round(defaults.steps * defaults.batch_size / (steps * batch_size))
    epochs = settings.epochs or min(max(needed, defaults.least_epochs), _MOST_EPOCHS)
    growth = batch_size / defaults.batch_size
    rate = defaults.learning_rate * (growth if defaults.plain_sgd else math.sqrt(growth))
    return Schedule(batch_size, steps, epochs, settings.learning_rate or rate)


def _for_each_device(network: Network, examples: int, devices: Devices) -> int:
    """A GPU gets larger batches than a CPU, for as long as the data leaves enough steps."""
    defaults, size = network.plan.defaults, network.design.size
    each = defaults.batch_size
    if devices.gpus:
        spare = (
            examples * defaults.least_epochs // (defaults.steps * devices.gpus * devices.workers)
        )
        most = min(spare, _MOST_GPU_GROWTH * each, _MOST_GPU_PIXELS // math.prod(size or [1]))
        while 2 * each <= most:
            each *= 2
    cells = math.prod(side or 1 for side in network.core.output.shape[1:-1])
    return min(each, _MOST_CELLS // cells)
