"""Video files to upright frames, at a chosen rate."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from shardline.imaging import images
from shardline.runtime import storage

DEFAULT_FPS = 2.0
EXTENSIONS = {
    ".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".m2ts",
    ".wmv", ".flv", ".ogv",
}  # fmt: skip
# FFmpeg's other readers include playlists, which open further files and addresses.
_CONTAINERS = "mov,avi,matroska,mpeg,mpegvideo,mpegts,asf,flv,ogg"
# Containers round times, so a frame can be stamped just before the moment that it is for.
_ROUNDING_SECONDS = 1e-3


class VideoError(images.ImageError):
    """The file is not a usable video. The message completes "<file>: "."""


class Frame(NamedTuple):
    number: int
    """Its place among all the video's frames, from 0."""
    seconds: float
    """Since the first frame."""
    image: Image.Image
    """Upright, in mode RGB."""


def is_video(path: str) -> bool:
    return path.lower().endswith(tuple(EXTENSIONS))


def frames(path: str, fps: float = DEFAULT_FPS) -> Iterator[Frame]:
    """The first frame of every 1/`fps` seconds. No frame comes twice, however high `fps` is.

    Damage raises a `VideoError`, after the frames before it.
    """
    import av

    options = {"format_whitelist": _CONTAINERS, "max_pixels": str(images.MAX_PIXELS)}
    try:
        with (
            storage.sequential(path) as file,
            av.open(file, "r", options=options, metadata_errors="replace") as container,
        ):
            if not (stream := container.streams.best("video")):
                raise VideoError("it has no pictures. Remove it.")
            taken = -1
            for number, (seconds, frame) in enumerate(_timed(container, stream)):
                if (period := math.floor((seconds + _ROUNDING_SECONDS) * fps)) > taken:
                    taken = period
                    yield Frame(number, seconds, _upright(frame))
    except (av.FFmpegError, OSError) as error:
        cause = error.strerror or error
        raise VideoError(f"not a video that can be read ({cause}). Convert or remove it.") from None
    if taken < 0:
        raise VideoError("it has no frame that can be read. Replace or remove it.")


def _timed(container: Any, stream: Any) -> Iterator[tuple[float, Any]]:
    """Each frame with its time. A frame without one gets it from the video's rate."""
    rate, start = float(stream.guessed_rate or 25), None
    for number, frame in enumerate(container.decode(stream)):
        time = number / rate if frame.time is None else frame.time
        start = time if start is None else start
        yield time - start, frame


def _upright(frame: Any) -> Image.Image:
    """Phones store their frames as the sensor lay, with a matrix that turns or mirrors them."""
    pixels = frame.to_ndarray(format="rgb24")
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        # A pixel at (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5]
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return Image.fromarray(pixels)
