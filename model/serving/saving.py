"""The saved model: the trained core between its preprocessing and decoding, in stock layers."""

import os
import tempfile
import warnings
from typing import Any

import keras
import numpy as np
from keras import ops

from shardline.errors import InputError
from shardline.imaging import letterboxing
from shardline.model import tasks
from shardline.model.networks import inputs
from shardline.model.serving import card as cards
from shardline.model.serving import modes
from shardline.model.serving.card import Card
from shardline.model.training.hardware.kernels import layers_of
from shardline.runtime import storage


def answers(core: keras.Model, card: Card, given: Any, sides: Any = None) -> dict[str, Any]:
    """A core's outputs as users get them, without the class names.

    Places are in the images' own pixels if their `sides` [B,2] are given, else from 0 to 1 in the
    letterbox.
    """
    task, design = tasks.named(card.design.task), card.design
    decoded = task.heads[design.head].decode(core(given, training=False), design)
    return task.served(decoded, card, None if sides is None else (sides[:, :1], sides[:, 1:]))


def _letterbox(images: Any, height: Any, width: Any, size: letterboxing.Size) -> Any:
    """The loader's letterbox in Keras operations. `Resizing` would pad by whole pixels instead."""
    scale = letterboxing.fit(height, width, size)
    moved = ops.image.scale_and_translate(
        ops.cast(images, "float32"),
        (None, *size, images.shape[-1]),
        scale=ops.stack([scale, scale]),
        translation=ops.stack([(size[0] - height * scale) / 2, (size[1] - width * scale) / 2]),
        spatial_dims=(1, 2),
        method="linear",
    )
    return ops.cast(ops.clip(moved + 0.5, 0, 255), "uint8")


def _standalone(core: keras.Model, card: Card) -> keras.Model:
    """Takes uint8 images of any size, or a dict of columns, and adds `names` to the answers."""
    design = card.design
    if design.size:
        given = keras.Input((None, None, design.channels), dtype="uint8", name="images")
        # A functional model cannot ask for a shape that varies, but it can count.
        lines = (given[:, :, 0, 0], given[:, 0, :, 0])
        sides = ops.stack([ops.sum(ops.ones_like(line, "float32"), axis=1) for line in lines], 1)
        prepared = _letterbox(given, sides[0, 0], sides[0, 1], design.size)
        results = answers(core, card, prepared, sides)
    else:
        results = answers(core, card, given := inputs.of(design))
    if (numbers := results.get("classes")) is not None:
        results["names"] = keras.layers.StringLookup(
            vocabulary=design.classes, invert=True, oov_token="", name="class_names"
        )(numbers + 1)
    return keras.Model(given, results, name="shardline")


def check_portable(core: keras.Model, name: str) -> None:
    """Refuses, before any time is spent on it, a network that stock Keras could not load again."""
    foreign = {
        type(layer).__name__
        for layer in layers_of(core)
        if not type(layer).__module__.startswith("keras.") or isinstance(layer, keras.layers.Lambda)
    }
    if foreign:
        raise InputError(
            f"The network {name} uses {', '.join(sorted(foreign))}, so the saved model would not "
            "load with stock Keras. Build it from built-in layers and keras.ops."
        )


def save(core: keras.Model, card: Card, fingerprints: dict[str, np.ndarray], file: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        draft, local = (os.path.join(folder, name) for name in ("draft.keras", cards.MODEL_FILE))
        _standalone(core, card).save(draft)
        modes.copy_in_inference_mode(draft, local)
        cards.attach(local, card, fingerprints)
        storage.copy(local, file)


def load_core(file: str) -> keras.Model:
    if not cards.is_whole(file):
        raise InputError(f"{file} is damaged. Restore it, or train again.")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        storage.copy(file, local := os.path.join(folder, cards.MODEL_FILE))
        return keras.saving.load_model(local, compile=False).get_layer("network")
