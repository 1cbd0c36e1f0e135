"""Each task's networks, losses and scores: the `TASK` of the folder that has the task's name."""

import importlib

from shardline import tasks
from shardline.model.tasks.task import ModelTask


def named(name: str) -> ModelTask:
    """The part of the task that a manifest or a model's card names."""
    return importlib.import_module(f"{__name__}.{tasks.named(name).name}.task").TASK
