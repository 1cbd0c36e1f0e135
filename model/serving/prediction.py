"""Predictions for images, frames of videos and table rows."""

import concurrent.futures
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from shardline.imaging import drawing, images, letterboxing, videos
from shardline.loader import pixels
from shardline.model import tasks
from shardline.model.networks.inputs import DTYPES
from shardline.model.serving import card as cards
from shardline.model.serving import pictures, saving
from shardline.model.serving.card import Card
from shardline.model.serving.pictures import Picture
from shardline.progress import Progress
from shardline.runtime import storage, workers

Prediction = dict[str, Any]

_PIXELS_PER_BATCH = 1 << 22


class _Prepared(NamedTuple):
    letterbox: np.ndarray
    sides: tuple[int, int]
    """The upright picture's own height and width."""
    original: bytes | Image.Image | None
    """Kept only to be drawn on."""


class _Preparer:
    """Brings a picture into the network's letterbox as the loader would, decoding it once."""

    def __init__(self, card: Card, *, keep: bool) -> None:
        design, self._levels = card.design, card.levels
        assert design.size and design.channels
        size, channels = design.size, design.channels
        self._size, self._channels, self._keep = size, channels, keep

        def letterbox(image: tf.Tensor, sides: tf.Tensor, ratio: tf.Tensor) -> tf.Tensor:
            return pixels.letterbox(pixels.with_channels(image, channels), size, sides, ratio)

        traced = tf.function(letterbox, autograph=False).get_concrete_function
        numbers = tf.TensorSpec([2], tf.int32), tf.TensorSpec([], tf.int32)
        self._letterbox = {
            depth: traced(tf.TensorSpec([None, None, depth], tf.uint8), *numbers)
            for depth in (1, 3)
        }

    def __call__(self, picture: Picture) -> _Prepared | Exception:
        if isinstance(content := picture.content, Exception):
            return content
        try:
            limit = images.MAX_FILE_BYTES
            original = storage.read(content, 0, limit) if isinstance(content, str) else content
            image, sides, ratio = self._decoded(original)
        except (images.ImageError, OSError) as error:
            return error
        arguments = image, np.array(sides, np.int32), np.int32(ratio)
        letterbox = self._letterbox[image.shape[2]](*map(tf.constant, arguments)).numpy()
        return _Prepared(letterbox, sides, original if self._keep else None)

    def _decoded(self, original: bytes | Image.Image) -> tuple[np.ndarray, tuple[int, int], int]:
        """The pixels at 1/ratio of the picture's sides, those sides, and the ratio."""
        if isinstance(original, bytes) and (sides := images.plain_jpeg_sides(original)):
            room = 1 / letterboxing.fit(*sides, self._size)
            ratio = max(one for one in pixels.JPEG_RATIOS if one <= max(1, room + 1e-6))
            wanted = math.ceil(sides[0] / ratio), math.ceil(sides[1] / ratio)
            found = images.sound_jpeg(original, wanted, colour=self._channels == 3)
            if found is not None:
                return np.atleast_3d(found), sides, ratio
        image = images.for_model(original, self._levels)
        return np.atleast_3d(np.asarray(image)), (image.height, image.width), 1


def predict_images(
    file: str,
    inputs: Sequence[Picture],
    draw: str | None = None,
    min_confidence: float | None = None,
    fps: float = videos.DEFAULT_FPS,
    previews: int | None = None,
) -> list[Prediction]:
    """A prediction for each image or frame, in its own pixels; `error` for one that is unreadable.

    With `draw`, each is also written to that folder with its prediction on it. With `previews`,
    only that many are, as small tiles.
    """
    card, core = _card(file, min_confidence), saving.load_core(file)
    prepare, drawn = _Preparer(card, keep=bool(draw)), set[str]()
    most = tasks.named(card.design.task).images_at_once
    size = min(most, max(2, _PIXELS_PER_BATCH // math.prod(card.design.size or ())))

    @tf.function(reduce_retracing=True, autograph=False)
    def answer(batch: tf.Tensor, sides: tf.Tensor) -> Any:
        return saving.answers(core, card, batch, sides)

    def for_batch(prepared: list[_Prepared]) -> Iterator[Prediction]:
        prepared *= 2 if len(prepared) == 1 else 1  # oneDNN can take 100 times as long for one.
        batch, sides, _ = zip(*prepared, strict=True)
        yield from _predictions(answer(np.stack(batch), np.array(sides, np.float32)), card)

    results: list[Prediction] = []
    waiting = _one_by_one(inputs, fps)
    with concurrent.futures.ThreadPoolExecutor(workers.cores()) as threads:
        while batch := list(itertools.islice(waiting, size)):
            prepared, drawings = list(threads.map(prepare, batch)), []
            found = for_batch([one for one in prepared if isinstance(one, _Prepared)])
            for picture, one in zip(batch, prepared, strict=True):
                if isinstance(one, Exception):
                    results.append(picture.origin | {"error": str(one).splitlines()[0]})
                    continue
                height, width = one.sides
                results.append(picture.origin | {"width": width, "height": height} | next(found))
                if one.original and len(drawn) != previews:
                    path = f"{draw}/{_unused_name(picture.stem, drawn)}"
                    work = one.original, results[-1], card, path, bool(previews)
                    drawings.append(threads.submit(_draw, *work))
            for one_drawing in drawings:
                one_drawing.result()
    return list(with_clips(results, card))


def with_clips(results: list[Prediction], card: Card) -> Iterator[Prediction]:
    """After the frames of each sound video, the prediction for the whole, if the task has one."""
    task, start = tasks.named(card.design.task), 0
    for i, (result, following) in enumerate(itertools.pairwise([*results, {}])):
        yield result
        start = start if result.get("frame") else i
        is_damaged = "error" in following and following["input"] == result["input"]
        is_last = "frame" in result and not following.get("frame") and not is_damaged
        if is_last and (whole := task.of_clip(results[start : i + 1], card)):
            sides = {name: result[name] for name in ("width", "height")}
            yield {"input": result["input"], "frames": i + 1 - start, **sides, **whole}


def predict_rows(
    file: str,
    names: Sequence[str | int],
    columns: dict[str, list[Any]],
    min_confidence: float | None = None,
) -> list[Prediction]:
    card, core = _card(file, min_confidence), saving.load_core(file)
    kinds, found = card.design.columns, list[Prediction]()
    inputs = {name: tf.constant(columns[name], DTYPES[kind]) for name, kind in kinds.items()}
    for batch in tf.data.Dataset.from_tensor_slices(inputs).batch(4096):
        found += _predictions(saving.answers(core, card, batch), card)
    return [{"input": name, **one} for name, one in zip(names, found, strict=True)]


def _card(file: str, min_confidence: float | None) -> Card:
    changed = {} if min_confidence is None else {"min_confidence": min_confidence}
    return cards.read_card(file).model_copy(update=changed)


def _one_by_one(inputs: Sequence[Picture], fps: float) -> Iterator[Picture]:
    progress = Progress("Predicting", len(inputs))
    for done, given in enumerate(inputs):
        for picture in pictures.with_frames(given, fps):
            seconds = picture.origin.get("seconds")
            progress.update(done, f"{given.stem} at {seconds:.0f} s" if seconds else "")
            yield picture
    progress.update(len(inputs))


def _predictions(answers: dict[str, tf.Tensor], card: Card) -> Iterator[Prediction]:
    task = tasks.named(card.design.task).for_design(card.design)
    for values in zip(*(tensor.numpy() for tensor in answers.values()), strict=True):
        yield task.prediction(dict(zip(answers, values, strict=True)), card.design.classes)


def _unused_name(stem: str, taken: set[str]) -> str:
    """`a.jpg` and `a.png` must not share a drawing, even where case makes no difference."""
    names = (f"{stem}-{n}" if n else stem for n in itertools.count())
    name = next(name for name in names if name.casefold() not in taken)
    taken.add(name.casefold())
    return f"{name}.predicted.png"


def _draw(
    original: bytes | Image.Image, prediction: Prediction, card: Card, path: str, small: bool
) -> None:
    marks = tasks.named(card.design.task).marks(prediction, card.design.classes)
    image = images.for_model(original, card.levels)
    drawn = (drawing.tile if small else drawing.marked)(image, marks)
    storage.write(path, images.encode(drawn, "png"), durable=False)
