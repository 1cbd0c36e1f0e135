"""Objects through users' `transform`. Workers import this, so it does without TensorFlow."""

import contextlib

import numpy as np

from shardline.loader.transform.in_worker import Arrays, Call

_NOT_LABELS = {"id", "image", "crowd", "cut"}


def with_objects(call: Call, example: Arrays) -> Arrays:
    """The function gets the labels without padding, and may drop, add or reorder."""
    given, room = example["classes"] >= 0, len(example["classes"])
    image, objects = _called(call, example, given)
    names = example.keys() & {"crowd", "cut"}
    flags = {name: _flags(call, example, name, image, _rows(objects)) for name in names}
    # Crowd regions come last, and are the first to give way where there is no room.
    if (count := int((~flags["crowd"]).sum())) > room:
        raise ValueError(f"it gave {count} objects, and batches have room for {room}")
    order = np.argsort(flags["crowd"], kind="stable")[:room]
    result = example | {"image": image}
    for name, values in (flags | objects).items():
        result[name] = np.full_like(example[name], -1 if name == "classes" else 0)
        result[name][: len(order)] = values[order]
    return result


def _called(call: Call, example: Arrays, given: np.ndarray) -> tuple[np.ndarray, Arrays]:
    """The image and the objects that come back when the function gets the `given` objects."""
    image, label = call(example["image"].copy(), _labels(example, given))
    count, like = len(label["classes"]), _labels(example, given)
    return image, {n: np.reshape(label[n], (count, *like[n].shape[1:])) for n in like}


def _labels(example: Arrays, given: np.ndarray) -> Arrays:
    return {name: values[given] for name, values in example.items() if name not in _NOT_LABELS}


def _rows(objects: Arrays) -> np.ndarray:
    """[N,5]: each box with its class."""
    return np.column_stack([objects["boxes"], objects["classes"]]).astype(np.float32)


def _flags(
    call: Call, example: Arrays, name: str, image: np.ndarray, objects: np.ndarray
) -> np.ndarray:
    """Which of the transformed objects come from those that had the flag `name`.

    The function knows of no flags. So it is called again, with the same seed and without the
    flagged objects: those that are then missing had the flag.
    """
    given = example["classes"] >= 0
    before, flagged = _rows(example)[given], example[name][given]
    if not flagged.any():
        return np.zeros(len(objects), bool)
    if np.array_equal(before, objects):
        return flagged
    with contextlib.suppress(Exception):  # It may fail without the flagged objects.
        again, others = _called(call, example, given & ~example[name])
        if np.array_equal(again, image):
            unflagged = set(map(bytes, _rows(others).round(5)))
            return np.array([bytes(row) not in unflagged for row in objects.round(5)], bool)
    # The function does not repeat itself. Unless it seems to have kept the objects in order, all
    # that could have had the flag get it: they are left out of the loss, which is the safe side.
    if np.array_equal(before[:, 4], objects[:, 4]):
        return flagged
    return np.isin(objects[:, 4], before[flagged, 4])
