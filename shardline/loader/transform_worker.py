"""Running users' `transform` on a batch, in a worker process. Imports little, to start quickly."""

import functools
import pickle
import random
from typing import Any

import numpy as np
import xxhash

from shardline import usercode
from shardline.errors import InputError

Arrays = dict[str, np.ndarray]


@functools.cache
def _function(packed: bytes | str) -> Any:
    return usercode.load(packed) if isinstance(packed, str) else pickle.loads(packed)


def get_ready(packed: bytes | str) -> None:
    """Does the function's imports. If they fail, they will again in `apply`, which reports it."""
    _function(packed)


def apply(packed: bytes | str, batch: Arrays, seed: int, like: Arrays | None) -> Arrays:
    """The batch with each example transformed. `like` is a batch whose images it must match."""
    function, results = _function(packed), []
    for i, identifier in enumerate(batch["id"].tolist()):
        random.seed(own_seed := xxhash.xxh32_intdigest(f"{seed} {identifier}".encode()))
        np.random.seed(own_seed)
        with usercode.blamed(action := f"The transform, on example {identifier},"):
            result = _transformed(function, {name: values[i] for name, values in batch.items()})
        image, model = result["image"], like["image"][0] if like else result["image"]
        if (image.shape, image.dtype) != (model.shape, model.dtype):
            raise InputError(
                f"{action} gave {image.dtype} {image.shape} where it gave {model.dtype} "
                f"{model.shape} before. Make it give one shape and type."
            )
        results.append(result)
    return {name: np.stack([result[name] for result in results]) for name in batch}


def _transformed(function: Any, example: Arrays) -> Arrays:
    if "label" in example:
        image, label = _pair(function(example["image"], int(example["label"])))
        return example | {"image": image, "label": np.asarray(label, np.int32).reshape(())}
    real = (example["classes"] >= 0) & ~example["crowd"]
    given = {"boxes": example["boxes"][real], "classes": example["classes"][real]}
    image, label = _pair(function(example["image"], given))
    boxes, classes = np.zeros_like(example["boxes"]), np.full_like(example["classes"], -1)
    if (count := len(label["classes"])) > len(classes):
        raise ValueError(f"it gave {count} objects, and batches have room for {len(classes)}")
    boxes[:count], classes[:count] = np.reshape(label["boxes"], (count, 4)), label["classes"]
    return example | {"image": image, "boxes": boxes, "classes": classes, "crowd": classes < -1}


def _pair(result: Any) -> tuple[np.ndarray, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError("it must return (image, label)")
    image = np.atleast_3d(np.asarray(result[0]))
    return image.astype(np.float32) if image.dtype == np.float64 else image, result[1]
