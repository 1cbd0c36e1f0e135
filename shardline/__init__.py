"""Labelled images to leak-free sharded TFRecords and a trained, evaluated Keras model.

Every name is imported on first use, so `import shardline` costs nothing and only the calls that
need TensorFlow, Beam or Prefect load them.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.3.0"

_COMMANDS = "audit build diff evaluate export inspect predict run train verify"
_HOMES = {name: f"flows.api:{name}" for name in _COMMANDS.split()} | {
    "Augment": "config.spec:Augment",
    "CentreMetric": "model.tasks.objects.centres:CentreMetric",
    "Dataset": "dataset:Dataset",
    "ShardlineError": "errors:ShardlineError",
    "Spec": "config.spec:Spec",
    "batches": "loader.arrays:Batches",
    "example": "loader.arrays:example",
    "load": "loader.loading:load",
    "mix": "loader.mixing:mix",
    "open": "dataset:open_dataset",
}

if TYPE_CHECKING:  # Type checkers see the same names as plain imports, and so refuse any other.
    from shardline.config.spec import Augment, Spec
    from shardline.dataset import Dataset
    from shardline.dataset import open_dataset as open
    from shardline.errors import ShardlineError
    from shardline.flows.api import (
        audit,
        build,
        diff,
        evaluate,
        export,
        inspect,
        predict,
        run,
        train,
        verify,
    )
    from shardline.loader.arrays import Batches as batches
    from shardline.loader.arrays import example
    from shardline.loader.loading import load
    from shardline.loader.mixing import mix
    from shardline.model.tasks.objects.centres import CentreMetric

    __all__ = [
        "Augment", "CentreMetric", "Dataset", "ShardlineError", "Spec", "audit", "batches", "build",
        "diff", "evaluate", "example", "export", "inspect", "load", "mix", "open", "predict", "run",
        "train", "verify",
    ]  # fmt: skip
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'shardline' has no attribute {name!r}")
        module, attribute = _HOMES[name].split(":")
        return getattr(importlib.import_module(f"shardline.{module}"), attribute)


def __dir__() -> list[str]:
    return sorted(_HOMES)
