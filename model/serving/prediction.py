"""Predictions for image files and table rows."""

import concurrent.futures
import itertools
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from shardline.errors import InputError
from shardline.imaging import drawing, images
from shardline.loader import pixels
from shardline.model import tasks
from shardline.model.networks.inputs import DTYPES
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

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)])
    def prepare(content: tf.Tensor) -> Any:
        return pixels.from_encoded(content, size, channels)

    @tf.function(reduce_retracing=True, autograph=False)
    def answer(batch: tf.Tensor, sides: tf.Tensor) -> Any:
        return saving.answers(core, card, batch, tf.cast(sides, tf.float32))

    def read(path: str) -> Any:
        try:
            content = storage.read(path, 0, images.MAX_FILE_BYTES)
            return prepare(images.for_tensorflow(content, card.levels))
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
            answers = answer(*map(tf.stack, zip(*good, strict=True))) if good else {}
            found = _predictions(answers, card)
            for path, one in zip(paths, prepared, strict=True):
                if isinstance(one, str):
                    results.append({"input": path, "error": one})
                    continue
                height, width = one[1].numpy().tolist()
                results.append({"input": path, "width": width, "height": height, **next(found)})
                if draw:
                    _draw(results[-1], card, draw, names)
            progress.update(len(results))
    return results


def predict_rows(
    file: str, names: Sequence[str], columns: dict[str, list[Any]]
) -> list[Prediction]:
    card, core = cards.read_card(file), saving.load_core(file)
    kinds, found = card.design.columns, list[Prediction]()
    inputs = {name: tf.constant(columns[name], DTYPES[kind]) for name, kind in kinds.items()}
    for batch in tf.data.Dataset.from_tensor_slices(inputs).batch(4096):
        found += _predictions(saving.answers(core, card, batch), card)
    return [{"input": name, **one} for name, one in zip(names, found, strict=True)]


def _image_files(inputs: Sequence[str]) -> Iterator[str]:
    for given in inputs:
        if not (found := images.files_at(storage.absolute(given))):
            raise InputError(f"{given}: no such image, nor a folder with images. Check the path.")
        yield from (file.path for file in found)


def _predictions(answers: dict[str, tf.Tensor], card: Card) -> Iterator[Prediction]:
    task = tasks.named(card.design.task)
    for values in zip(*(tensor.numpy() for tensor in answers.values()), strict=True):
        yield task.prediction(dict(zip(answers, values, strict=True)), card.design.classes)


def _draw(prediction: Prediction, card: Card, folder: str, taken: set[str]) -> None:
    marks = tasks.named(card.design.task).marks(prediction, card.design.classes)
    stem = posixpath.splitext(posixpath.basename(prediction["input"]))[0]
    candidates = (f"{stem}{f'-{n}' * bool(n)}.predicted.png" for n in itertools.count())
    taken.add(name := next(candidate for candidate in candidates if candidate not in taken))
    image = drawing.marked(
        images.decode(storage.read(prediction["input"]), levels=card.levels), marks
    )
    storage.write(f"{folder}/{name}", images.encode(image, "png"), durable=False)
