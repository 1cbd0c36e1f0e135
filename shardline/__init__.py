"""Labelled images to leak-free sharded TFRecords and a trained, evaluated Keras model.

Every name is imported on first use, so `import shardline` costs nothing and only the calls that
need TensorFlow, Beam or Prefect load them.
"""

import importlib
from typing import Any

__version__ = "0.3.0"

_HOMES = {
    "Augment": "config.spec:Augment",
    "CentreMetric": "model.tasks.objects.centres:CentreMetric",
    "Dataset": "dataset:Dataset",
    "ShardlineError": "errors:ShardlineError",
    "Spec": "config.spec:Spec",
    "audit": "flows.api:audit",
    "batches": "loader.arrays:Batches",
    "build": "flows.api:build",
    "evaluate": "flows.api:evaluate",
    "example": "loader.arrays:example",
    "export": "flows.api:export",
    "load": "loader.pipeline:load",
    "mix": "loader.mixing:mix",
    "open": "dataset:open_dataset",
    "predict": "flows.api:predict",
    "run": "flows.api:run",
    "train": "flows.api:train",
    "verify": "flows.api:verify",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shardline' has no attribute {name!r}")
    module, attribute = _HOMES[name].split(":")
    return getattr(importlib.import_module(f"shardline.{module}"), attribute)


def __dir__() -> list[str]:
    return sorted(_HOMES)
