"""A network before it is built, and how it learns best."""

from collections.abc import Callable
from typing import Any, NamedTuple

from shardline.loader.tensors import Batch
from shardline.model.networks.frozen import Views
from shardline.model.serving.card import Design


class TrainingDefaults(NamedTuple):
    batch_size: int
    learning_rate: float
    """For that batch size."""
    steps: int
    """About how many steps a small dataset needs."""
    plain_sgd: bool = False
    augment: bool = True
    least_epochs: int = 8
    weight_decay: float | None = None
    views: Views | None = None
    """With these, a frozen body's features are computed once. Without, in every step."""
    weigh: Callable[[Batch], Any] | None = None
    """[B] how much each example's loss counts."""


FINE_TUNING = TrainingDefaults(16, 5e-4, 600)


class Plan(NamedTuple):
    name: str
    design: Design
    defaults: TrainingDefaults
    body: Callable[[Any], Any]
    """From prepared inputs to features. A user's `file.py:function` takes its place."""
    neck: Callable[[list[Any]], Any] | None = None
    """With a neck, the body is frozen. The neck learns to turn its list of features into what the
    task's head takes."""
    variant: str = ""
    """What sets it apart from other plans of its name."""

    @property
    def title(self) -> str:
        return f"{self.name} {self.variant}".strip()

    def with_design(self, **fields: Any) -> "Plan":
        return self._replace(design=self.design.model_copy(update=fields))
