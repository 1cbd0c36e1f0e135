"""A training in progress, stored so that a killed one can go on to the very same weights."""

import io
import json
import math
import zipfile
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from shardline.runtime import storage

CHECKPOINT = "checkpoint.npz"


@dataclass
class Position:
    attempt: int = 0
    """Which of the networks that are tried in turn."""
    epoch: int = 0
    step: int = 0
    loss_sum: float = 0.0
    """Over the steps of this epoch so far."""
    seconds: float = 0.0
    best_score: float = -math.inf
    best_epoch: int = 0
    """From 1."""
    min_confidence: float | list[float] = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Checkpoint:
    position: Position
    state: list[np.ndarray]
    best_weights: list[np.ndarray]


def save(folder: str, key: str, checkpoint: Checkpoint) -> None:
    arrays: dict[str, Any] = {f"state/{i}": values for i, values in enumerate(checkpoint.state)}
    arrays |= {f"best/{i}": values for i, values in enumerate(checkpoint.best_weights)}
    with storage.create(f"{folder}/{CHECKPOINT}") as stream:
        np.savez(stream, key=key, position=json.dumps(asdict(checkpoint.position)), **arrays)


def load(folder: str, key: str) -> Checkpoint | None:
    """The checkpoint in `folder`, if it is whole and is of the training that `key` stands for."""
    try:
        stored = dict(np.load(io.BytesIO(storage.read(f"{folder}/{CHECKPOINT}"))))
    except (FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile):
        return None
    if stored.get("key") != key:
        return None
    state, best = (
        [v for name, v in stored.items() if name.startswith(p)] for p in ("state/", "best/")
    )
    return Checkpoint(Position(**json.loads(str(stored["position"]))), state, best)
