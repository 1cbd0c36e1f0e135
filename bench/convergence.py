"""Training time to a validation MSE: `python -m bench.convergence NETWORK DATASET`.

The MSE is over y, x and the one-hot colour. The clock runs during training steps, their tracing
and the making of the loader included, and stops for validation. `starting` is the part of it up to
the end of the first step. A network that has not arrived by its last epoch reports that time.
"""

import json
import sys
import time

import numpy as np

import shardline
from shardline.config.settings import make_spec
from shardline.model.evaluation.split_reader import SplitReader
from shardline.model.training import loop
from shardline.model.training.hardware import devices
from shardline.model.training.trainer import Trainer

TARGET = 7.9e-4

if __name__ == "__main__":
    name, path = sys.argv[1:]
    dataset, place = shardline.open(path), devices.set_up(None)
    settings = make_spec(None, ["train"], {"network": name}).train
    network = loop.first_network(dataset, 0, settings, place)
    trainer = Trainer(network, SplitReader(dataset, "train", 0, network.design), settings, place)
    val = SplitReader(dataset, "val", 0, network.design)
    truth, predict = val.truth(), val.predictor(network.core, place, cache="auto", with_loss=False)
    # The tutorial's raw outputs come in the loader's order, and `predict`'s in the index's.
    images, labels = next(iter(shardline.batches(dataset, "val", batch_size=len(val.rows))))
    truth = labels if name == "tutorial" else truth

    def vectors(objects: dict[str, np.ndarray]) -> np.ndarray:
        box = objects["boxes"][:, 0]
        return np.concatenate(
            [(box[:, :2] + box[:, 2:]) / 2, np.eye(3)[objects["classes"][:, 0]]], axis=1
        )

    _, steps, epochs, _ = trainer.schedule
    between = steps if name == "tutorial" else 5
    seconds, start, done, error = 0.0, time.perf_counter(), 0, np.inf
    batches, starting = trainer.batches(0, 0, None), 0.0
    while error > TARGET and done < steps * epochs:
        for _ in range(between):
            float(trainer.step(next(batches)))
            starting = starting or time.perf_counter() - start
        seconds, done = seconds + time.perf_counter() - start, done + between
        outputs = network.core(images).numpy() if name == "tutorial" else vectors(predict())
        error, start = float(np.mean((outputs - vectors(truth)) ** 2)), time.perf_counter()
    print(json.dumps({"seconds": seconds, "starting": starting, "steps": done, "mse": error}))
