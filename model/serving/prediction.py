"""Predictions for image files and table rows."""

import concurrent.futures
import itertools
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from shardline.errors import InputError
from shardline.imaging import drawing, images
from shardline.loader import pixels
from shardline.model.serving import card as cards
from shardline.model.serving import saving
from shardline.model.serving.card import Card
from shardline.progress import Progress
from shardline.runtime import storage, workers

Prediction = dict[str, Any]

_BATCH = 32


def predict_images(file: str, inputs: Sequence[str], draw: str | None) -> list[Prediction]:
    """A prediction for each image file, in its original pixels; `error` for one that is unreadable.

    With `draw`, each image is also written to that folder with its prediction on it.
    """
    card, files = cards.read_card(file), list(_image_files(inputs))
    core, design = saving.load_core(file), card.design
    assert design.size and design.channels
    size, channels = design.size, design.channels
    prepare = tf.function(
        lambda content: pixels.from_encoded(content, size, channels), [tf.TensorSpec([], tf.string)]
    )

    @tf.function(reduce_retracing=True, autograph=False)
    def answer(batch: tf.Tensor, sides: tf.Tensor) -> Any:
        sides = tf.cast(sides, tf.float32)
        return saving.answers(
            core(batch, training=False), design, card.min_confidence, (sides[:, :1], sides[:, 1:])
        )

    def read(path: str) -> Any:
        try:
            return prepare(images.for_tensorflow(storage.read(path, 0, images.MAX_FILE_BYTES)))
        except (images.ImageError, OSError, tf.errors.InvalidArgumentError) as error:
            return str(error).splitlines()[0]

    results: list[Prediction] = []
    progress, names = Progress("Predicting", len(files)), set[str]()
    with concurrent.futures.ThreadPoolExecutor(workers.cores()) as threads:
        for start in range(0, len(files), _BATCH):
            paths = files[start : start + _BATCH]
            prepared = list(threads.map(read, paths))
            good = [one for one in prepared if not isinstance(one, str)]
            good *= 2 if len(good) == 1 else 1  # oneDNN can take 100 times as long for one image.
            answers = _each(answer(*map(tf.stack, zip(*good, strict=True)))) if good else iter(())
            for path, one in zip(paths, prepared, strict=True):
                if isinstance(one, str):
                    results.append({"input": path, "error": one})
                    continue
                height, width = one[1].numpy().tolist()
                results.append(
                    {"input": path, "width": width, "height": height, **_plain(next(answers), card)}
                )
                if draw:
                    _draw(results[-1], card, draw, names)
            progress.update(len(results))
    return results


def predict_rows(
    file: str, names: Sequence[str], columns: dict[str, list[Any]]
) -> list[Prediction]:
    card, core = cards.read_card(file), saving.load_core(file)
    kinds = {"number": tf.float32, "text": tf.string}
    inputs = {
        name: tf.constant(columns[name], kinds[kind]) for name, kind in card.design.columns.items()
    }
    batches = tf.data.Dataset.from_tensor_slices(inputs).batch(4096)
    answers = (
        _each(saving.answers(core(batch, training=False), card.design, 0, None))
        for batch in batches
    )
    every = itertools.chain.from_iterable(answers)
    return [
        {"input": name, **_plain(answer, card)} for name, answer in zip(names, every, strict=True)
    ]


def _image_files(inputs: Sequence[str]) -> Iterator[str]:
    for given in inputs:
        if not (found := images.files_at(storage.absolute(given))):
            raise InputError(f"{given}: no such image, nor a folder with images. Check the path.")
        yield from (file.path for file in found)


def _each(answers: dict[str, tf.Tensor]) -> Iterator[dict[str, np.ndarray]]:
    arrays = {name: values.numpy() for name, values in answers.items()}
    return (dict(zip(arrays, values, strict=True)) for values in zip(*arrays.values(), strict=True))


def _plain(answer: dict[str, Any], card: Card) -> Prediction:
    names = card.design.classes
    if "probabilities" in answer:
        chances = dict(
            zip(names, answer["probabilities"].astype(float).round(6).tolist(), strict=True)
        )
        return {
            "class": names[answer["classes"]],
            "score": max(chances.values()),
            "probabilities": chances,
        }
    objects = []
    for label, score, box in zip(
        answer["classes"], answer["scores"].tolist(), answer["boxes"].tolist(), strict=True
    ):
        ymin, xmin, ymax, xmax = box
        place = {
            "x": (xmin + xmax) / 2,
            "y": (ymin + ymax) / 2,
            "xmin": xmin,
            "ymin": ymin,
            "xmax": xmax,
            "ymax": ymax,
        }
        if label >= 0:
            objects.append(
                {
                    "class": names[label],
                    "score": round(score, 4),
                    **{k: round(v, 2) for k, v in place.items()},
                }
            )
    return {"objects": objects}


def _draw(prediction: Prediction, card: Card, folder: str, taken: set[str]) -> None:
    sides = np.array([prediction["height"], prediction["width"]] * 2)
    marks = [
        drawing.Mark(
            [
                one.get(corner, whole)
                for corner, whole in zip(
                    ("ymin", "xmin", "ymax", "xmax"), sides * [0, 0, 1, 1], strict=True
                )
            ]
            / sides,
            f"{one['class']} {one['score']:.2f}",
            drawing.colour_of(card.design.classes.index(one["class"])),
        )
        for one in prediction.get("objects", [prediction])
    ]
    stem = posixpath.splitext(posixpath.basename(prediction["input"]))[0]
    candidates = (f"{stem}{f'-{n}' * bool(n)}.predicted.png" for n in itertools.count())
    taken.add(name := next(candidate for candidate in candidates if candidate not in taken))
    image = drawing.marked(images.decode(storage.read(prediction["input"])), marks)
    storage.write(f"{folder}/{name}", images.encode(image, "png"), durable=False)
