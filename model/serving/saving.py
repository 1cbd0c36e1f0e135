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
from shardline.model.networks import classifier
from shardline.model.networks.assembly import HEADS
from shardline.model.serving import card as cards
from shardline.model.serving import modes
from shardline.model.serving.card import Card, Design
from shardline.model.training.kernels import layers_of
from shardline.runtime import storage


def answers(
    outputs: Any, design: Design, min_confidence: float, sides: tuple[Any, Any] | None
) -> dict[str, Any]:
    """A core's outputs as users get them, without the class names.

    Objects: `boxes` [B,K,4] (ymin, xmin, ymax, xmax), `scores` and `classes` [B,K], with class -1
    below the confidence cut. With `sides` ([B,1] heights and widths) boxes are in the images' own
    pixels, else from 0 to 1 in the letterbox. Classes: `probabilities` [B,C] and `classes` [B].
    """
    decoded = HEADS[design.head].decode(outputs, design)
    if design.task != "objects":
        return decoded | {
            "classes": ops.top_k(decoded["probabilities"], 1)[1][:, 0]
        }  # LiteRT lacks argmax's bit tricks.
    boxes = ops.clip(decoded["boxes"], 0, 1)
    if sides and design.size:
        corners = letterboxing.out_of_letterbox(
            [boxes[..., i] for i in range(4)], *sides, design.size
        )
        boxes = ops.stack(
            [ops.clip(c, 0, 1) * side for c, side in zip(corners, sides * 2, strict=True)], axis=-1
        )
    confident = ops.greater_equal(decoded["scores"], min_confidence)
    return decoded | {"boxes": boxes, "classes": ops.where(confident, decoded["classes"], -1)}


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


def _standalone(core: keras.Model, design: Design, min_confidence: float) -> keras.Model:
    """Takes uint8 images of any size, or a dict of columns, and adds `names` to the answers."""
    inputs: Any
    if design.size:
        inputs = keras.Input((None, None, design.channels), dtype="uint8", name="images")
        # A functional model cannot ask for a shape that varies, but it can count.
        lines = (inputs[:, :, 0, 0], inputs[:, 0, :, 0])
        height, width = (
            ops.sum(ops.ones_like(line, "float32"), axis=1, keepdims=True) for line in lines
        )
        prepared = _letterbox(inputs, height[0, 0], width[0, 0], design.size)
        results = answers(core(prepared), design, min_confidence, (height, width))
    else:
        inputs = classifier.column_inputs(design)
        results = answers(core(inputs), design, min_confidence, None)
    names = keras.layers.StringLookup(
        vocabulary=design.classes, invert=True, oov_token="", name="class_names"
    )
    return keras.Model(inputs, results | {"names": names(results["classes"] + 1)}, name="shardline")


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
        _standalone(core, card.design, card.min_confidence).save(draft)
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
