"""Float16, and batches for a GPU."""

import numpy as np
import pytest
import tensorflow as tf
from support import put

from shardline.config.spec import Train
from shardline.model.evaluation.split_reader import SplitReader
from shardline.model.training import loop
from shardline.model.training.hardware.devices import Devices
from shardline.model.training.schedule import schedule
from shardline.model.training.trainer import Trainer

ONE = Devices(tf.distribute.get_strategy())
NETWORK = """
import keras
def network(shape, classes):
    steps = [keras.layers.Rescaling({gain}), keras.layers.BatchNormalization(), keras.layers.Flatten()]
    sure = keras.layers.Dense(classes, "softmax", bias_initializer=keras.initializers.RandomNormal(0, 30, seed=1))
    return keras.Sequential([keras.Input(shape), *steps, sure])
"""


def stepper(dataset, folder, gain):
    reference = f"{put(folder / 'net.py', NETWORK.format(gain=gain))}:network"
    settings = Train(network=reference, precision="mixed_float16", input_size=16)
    network = loop.first_network(dataset, 0, settings, ONE)
    trainer = Trainer(network, SplitReader(dataset, "train", 0, network.design), settings, ONE)
    batch = [next(iter(trainer.loader().epochs()))]
    return network.core, lambda: float(trainer.step(batch))


def test_a_softmax_that_is_sure_and_wrong_learns_in_float16(shapes, tmp_path):
    _, step = stepper(shapes, tmp_path, gain=1)
    losses = [step() for _ in range(30)]
    assert np.isfinite(losses).all() and 0 < losses[-1] < losses[0]


def test_overflowing_activations_spoil_no_weight_and_are_reported_if_they_last(shapes, tmp_path):
    core, step = stepper(shapes, tmp_path, gain=1e9)
    before, losses = core.get_weights(), [step() for _ in range(20)]
    assert losses[0] == 0 and np.isnan(losses[-1])
    assert all(map(np.array_equal, before, core.get_weights()))


@pytest.mark.parametrize(
    ("gpus", "examples", "size"), [(0, 10**6, 16), (1, 2000, 16), (1, 7000, 32), (1, 10**6, 128)]
)
def test_a_gpu_gets_larger_batches_only_where_enough_steps_remain(dots, gpus, examples, size):
    network = loop.first_network(dots, 0, Train(), ONE)
    planned = schedule(network, Train(), examples, Devices(ONE.strategy, gpus=gpus))
    assert planned.batch_size == size
    assert planned.steps * planned.epochs >= network.plan.defaults.steps
