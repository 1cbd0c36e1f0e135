"""What `predict` is given, as one picture after another. No TensorFlow here."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from shardline.errors import InputError
from shardline.imaging import images, videos
from shardline.runtime import storage


class Picture(NamedTuple):
    origin: dict[str, Any]
    """The start of its prediction: `input` and, in a video, `frame` and `seconds`."""
    stem: str
    """The path of its drawing within the folder of drawings, without an ending."""
    content: str | bytes | Image.Image | images.ImageError
    """A file's path or bytes, an image, or why there are none."""


def listed(inputs: Sequence[Any]) -> list[Picture]:
    """A picture for each image or video file, Pillow image, and array or entry of a batch."""
    paths = {i: storage.absolute(one) for i, one in enumerate(inputs) if is_path(one)}
    folders = [posixpath.dirname(path) if storage.stat(path) else path for path in paths.values()]
    shared = len(os.path.commonprefix([folder.split("/") for folder in folders]))  # noqa: RUF071
    found: list[Picture] = []
    for i, given in enumerate(inputs):
        if i not in paths:
            for image in _in_memory(given, i):
                found.append(Picture({"input": len(found)}, str(len(found)), image))
            continue
        if not (files := images.files_at(paths[i], {*images.EXTENSIONS, *videos.EXTENSIONS})):
            raise InputError(
                f"{paths[i]}: no such image or video, nor a folder with any. Check the path."
            )
        for file in files:
            below = "/".join(p for p in file.path.split("/")[shared:] if p not in ("", ".."))
            found.append(Picture({"input": file.path}, posixpath.splitext(below)[0], file.path))
    return found


def is_path(given: object) -> bool:
    return isinstance(given, str | os.PathLike)


def with_frames(picture: Picture, fps: float) -> Iterator[Picture]:
    """The picture itself or, if it is a video, its frames."""
    if not (isinstance(picture.content, str) and videos.is_video(picture.content)):
        yield picture
        return
    try:
        for frame in videos.frames(picture.content, fps):
            origin = picture.origin | {"frame": frame.number, "seconds": round(frame.seconds, 3)}
            yield Picture(origin, f"{picture.stem}/{frame.number:06d}", frame.upright())
    except videos.VideoError as error:
        yield picture._replace(content=error)


def _in_memory(given: Any, place: int) -> list[bytes | Image.Image]:
    try:
        if isinstance(given, bytes):
            return [given]
        if isinstance(given, Image.Image):
            return [given.copy()]
        array = np.asarray(given)
        is_batch = array.ndim == 4 or (array.ndim == 3 and array.shape[2] > 4)
        if is_batch and array.ndim == 3 and len(array) == 3:
            raise images.ImageError(
                f"its shape {array.shape} can be three grey images, or one with its channels "
                "first. Give a list of images, each [H,W] or [H,W,C]."
            )
        entries = array if is_batch else [array]
        return [images.from_array(entry) for entry in entries]
    except (images.ImageError, OSError, ValueError) as error:
        raise InputError(f"Input {place}: {error}") from None
