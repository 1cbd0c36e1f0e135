"""What can be asked of an example. Each task's other parts are in `loader/` and `model/`."""

from shardline.tasks.classification import Classification
from shardline.tasks.keypoints import Keypoints
from shardline.tasks.masks import Masks
from shardline.tasks.multilabel import Multilabel
from shardline.tasks.objects import Objects
from shardline.tasks.regression import Regression
from shardline.tasks.task import Metric, Task

ALL: tuple[Task, ...] = (
    Objects(),
    Classification(),
    Masks(),
    Keypoints(),
    Multilabel(),
    Regression(),
)
METRICS: dict[str, Metric] = {name: one for task in ALL for name, one in task.metrics.items()}


def named(name: str) -> Task:
    """The task that a manifest or a model's card names."""
    return next(task for task in ALL if name in (task.name, task.name_for_tables))
