"""Running users' `transform` on a batch, in a worker process. Imports little, to start quickly."""

import contextlib
import functools
import pickle
import random
from typing import Any

import numpy as np
import xxhash

from shardline.errors import InputError
from shardline.runtime import usercode

Arrays = dict[str, np.ndarray]

_FLAGS = ("crowd", "cut")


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
        call = functools.partial(_call, function, f"{seed} {identifier}")
        with usercode.blamed(action := f"The transform, on example {identifier},"):
            result = _transformed(call, {name: values[i] for name, values in batch.items()})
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


def _transformed(call: Any, example: Arrays) -> Arrays:
    if "label" in example:
        image, label = call(example["image"], int(example["label"]))
        return example | {"image": image, "label": np.asarray(label, np.int32).reshape(())}
    given, room = example["classes"] >= 0, len(example["classes"])
    image, objects = _with_objects(call, example, given)
    flags = {
        name: _flags(call, example, name, image, objects) for name in _FLAGS if name in example
    }
    # Crowd regions come last, and are the first to give way where there is no room.
    if (count := int((~flags["crowd"]).sum())) > room:
        raise ValueError(f"it gave {count} objects, and batches have room for {room}")
    order = np.argsort(flags["crowd"], kind="stable")[:room]
    result = example | {"image": image}
    for name, values in (flags | {"boxes": objects[:, :4], "classes": objects[:, 4]}).items():
        result[name] = np.full_like(example[name], -1 if name == "classes" else 0)
        result[name][: len(order)] = values[order]
    return result


def _with_objects(call: Any, example: Arrays, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The image and the objects that come back when the function gets the `given` objects."""
    label = {"boxes": example["boxes"][given], "classes": example["classes"][given]}
    image, label = call(example["image"].copy(), label)
    return image, _rows(label["boxes"], label["classes"])


def _rows(boxes: Any, classes: Any) -> np.ndarray:
    """[N,5]: each box with its class."""
    return np.column_stack([np.reshape(boxes, (len(classes), 4)), classes]).astype(np.float32)


def _flags(
    call: Any, example: Arrays, name: str, image: np.ndarray, objects: np.ndarray
) -> np.ndarray:
    """Which of the transformed objects come from those that had the flag `name`.

    The function knows of no flags, and may drop, add or reorder objects. So it is called again,
    with the same seed and without the flagged objects: those that are then missing had the flag.
    """
    given = example["classes"] >= 0
    before, flagged = _rows(example["boxes"], example["classes"])[given], example[name][given]
    if not flagged.any():
        return np.zeros(len(objects), bool)
    if np.array_equal(before, objects):
        return flagged
    with contextlib.suppress(Exception):  # It need not work for objects that it is never given.
        again, others = _with_objects(call, example, given & ~example[name])
        if np.array_equal(again, image):
            unflagged = set(map(bytes, others.round(5)))
            return np.array([bytes(row) not in unflagged for row in objects.round(5)], bool)
    # The function does not repeat itself. Unless it seems to have kept the objects in order, all
    # that could have had the flag get it, which teaches less but nothing wrong.
    if np.array_equal(before[:, 4], objects[:, 4]):
        return flagged
    return np.isin(objects[:, 4], before[flagged, 4])
