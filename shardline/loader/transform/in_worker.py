"""Running users' `transform` on a batch, in a worker process. Imports little, to start quickly."""

import functools
import pickle
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash

from shardline.errors import InputError
from shardline.runtime import usercode

Arrays = dict[str, np.ndarray]
# The user's function, seeded for one example.
Call = Callable[[np.ndarray, Any], tuple[np.ndarray, Any]]
# A task's way to hand an example to that function, and to take the result back.
Contract = Callable[[Call, Arrays], Arrays]


@functools.cache
def _function(packed: bytes | str) -> Any:
    return usercode.load(packed) if isinstance(packed, str) else pickle.loads(packed)


def get_ready(packed: bytes | str) -> None:
    """Does the function's imports. If they fail, they will again in `apply`, which reports it."""
    _function(packed)


def apply(
    packed: bytes | str, contract: Contract, batch: Arrays, seed: int, like: Arrays | None
) -> Arrays:
    """The batch with each example transformed. `like` is a batch whose images it must match."""
    function, results = _function(packed), []
    for i, identifier in enumerate(batch["id"].tolist()):
        call = functools.partial(_call, function, f"{seed} {identifier}")
        with usercode.blamed(action := f"The transform, on example {identifier},"):
            result = contract(call, {name: values[i] for name, values in batch.items()})
        image, model = result["image"], like["image"][0] if like else result["image"]
        if (image.shape, image.dtype) != (model.shape, model.dtype):
            raise InputError(
                f"{action} gave {image.dtype} {image.shape} where it gave {model.dtype} "
                f"{model.shape} before. Make it give one shape and type."
            )
        results.append(result)
    return {name: np.stack([result[name] for result in results]) for name in batch}


def _call(function: Any, seed: str, image: np.ndarray, label: Any) -> tuple[np.ndarray, Any]:
    random.seed(number := xxhash.xxh32_intdigest(seed.encode()))
    np.random.seed(number)
    result = function(image, label)
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError("it must return (image, label)")
    image = np.atleast_3d(np.asarray(result[0]))
    return image.astype(np.float32) if image.dtype == np.float64 else image, result[1]


def with_one_label(call: Call, example: Arrays) -> Arrays:
    """The contract for a task with one `label`: a number or an array, which keeps its shape."""
    given = example["label"]
    image, label = call(example["image"], given if given.ndim else given.item())
    return example | {"image": image, "label": np.asarray(label, given.dtype).reshape(given.shape)}
