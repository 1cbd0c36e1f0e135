"""The keywords of `load`, checked."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardline.config.spec import MAX_SIDE, Augment
from shardline.errors import InputError, suggest
from shardline.imaging.letterboxing import Size


@dataclass(frozen=True, kw_only=True)
class Options:
    """`load` describes each."""

    batch_size: int = 32
    image_size: int | Size | None = None
    channels: int | None = None
    shuffle: bool | None = None
    seed: int = 0
    augment: bool | Augment = False
    transform: Callable[..., Any] | str | None = None
    cache: str = "auto"
    drop_remainder: bool = False
    epoch: int = 0
    step: int = 0
    worker: int = 0
    workers: int = 1
    fold: int = 0

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Options":
        known = cls.__dataclass_fields__.keys()
        for name in keywords.keys() - known:
            raise InputError(f'"{name}" is not an option. {suggest(name, known)}')
        return cls(**keywords)

    def __post_init__(self) -> None:
        least = {"batch_size": 1, "workers": 1, "worker": 0, "epoch": 0, "step": 0, "seed": 0}
        for name, floor in least.items():
            if not isinstance(value := getattr(self, name), int | np.integer) or value < floor:
                raise InputError(f"{name} is {value!r}. Give a whole number from {floor}.")
        if self.worker >= self.workers:
            raise InputError(f"worker is {self.worker}. It must be below workers, {self.workers}.")
        if self.cache not in (places := ("auto", "memory", "disk", "none")):
            raise InputError(f'cache is "{self.cache}". The choices are: {", ".join(places)}.')
        if self.channels not in (None, 1, 3):
            raise InputError(f"channels is {self.channels!r}. Give 1 or 3.")
        sides = np.ravel(1 if self.image_size is None else self.image_size)
        if len(sides) > 2 or sides.dtype.kind != "i" or not all((sides > 0) & (sides <= MAX_SIDE)):
            raise InputError(f"image_size is {self.image_size!r}. Give a side or (height, width).")
