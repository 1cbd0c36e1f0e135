"""Each task's part of the loader: the `TASK` in the module that has the task's name.

Transform workers import this package, so this file imports next to nothing.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shardline.loader.tasks.task import LoaderTask
    from shardline.tasks import Task


def part_of(task: "Task") -> "LoaderTask":
    return importlib.import_module(f"{__name__}.{task.name}").TASK
