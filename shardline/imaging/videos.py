"""Video files to upright frames, at a chosen rate."""

import contextlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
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
_ENDINGS = tuple(EXTENSIONS)
# FFmpeg's other readers include playlists, which open further files and addresses.
_CONTAINERS = "mov,avi,matroska,mpeg,mpegvideo,mpegts,asf,flv,ogg"
# Containers round times, so a frame can be stamped just before the moment that it is for.
_ROUNDING_SECONDS = 1e-3
# A video is cut short if its frames end this much before the length that it declares.
_MISSING_SECONDS, _MISSING_SHARE = 0.5, 0.1
_FRAME_NAME = re.compile(
    rf"(?is)(.+(?:{'|'.join(map(re.escape, sorted(EXTENSIONS)))}))#(\d{{1,15}})"
)


class VideoError(images.ImageError):
    """The file is not a usable video. The message completes "<file>: "."""


class Frame(NamedTuple):
    number: int
    """Its place among all the video's frames, from 0."""
    seconds: float
    """Since the first frame."""
    decoded: Any

    def upright(self) -> Image.Image:
        """In mode RGB."""
        return _upright(self.decoded)


class Span(NamedTuple):
    """A stretch of a video: in seconds up to `end`, or in frames including it."""

    start: float = 0
    end: float = math.inf
    in_frames: bool = False

    def has(self, frame: Frame) -> bool:
        if self.in_frames:
            return self.start <= frame.number <= self.end
        return self.start <= frame.seconds + _ROUNDING_SECONDS < self.end

    def __str__(self) -> str:
        return f"{self.start:g} to {self.end:g}{'' if self.in_frames else ' seconds'}"


@dataclass
class Pace:
    """Picks the first frame of every 1/`fps` seconds. None comes twice, however high `fps` is."""

    fps: float
    _taken: float = -math.inf

    def is_due(self, seconds: float) -> bool:
        period = math.floor((seconds + _ROUNDING_SECONDS) * self.fps)
        is_due, self._taken = period > self._taken, max(period, self._taken)
        return is_due


def is_video(path: str) -> bool:
    return path.lower().endswith(_ENDINGS)


def frame_name(video: str, number: int) -> str:
    return f"{video}#{number}"


def split_name(name: str) -> tuple[str, int | None]:
    """The video and the number in a `frame_name`. Any other name comes back whole, with None."""
    match = "#" in name and _FRAME_NAME.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, None)


def frames(path: str, fps: float = DEFAULT_FPS) -> Iterator[Frame]:
    """Those of `every_frame` that a `Pace` picks."""
    pace = Pace(fps)
    return (frame for frame in every_frame(path) if pace.is_due(frame.seconds))


def every_frame(path: str) -> Iterator[Frame]:
    """Damage raises a `VideoError`, after the frames before it."""
    import av

    options = {"format_whitelist": _CONTAINERS, "max_pixels": str(images.MAX_PIXELS)}
    with contextlib.ExitStack() as opened:
        # A store that fails for a moment is no fault of the video.
        with _explained(FileNotFoundError, PermissionError):
            file = opened.enter_context(storage.sequential(path))
        with (
            _explained(av.FFmpegError, OSError),
            av.open(file, "r", options=options, metadata_errors="replace") as container,
        ):
            if not (stream := container.streams.best("video")) or not stream.codec_context:
                raise VideoError("it has no pictures that can be read. Convert or remove it.")
            # Without these, some decoders round differently on different processors.
            stream.codec_context.options |= {"flags": "+bitexact", "idct": "simple"}
            yield from _timed(container, stream)


@contextlib.contextmanager
def _explained(*kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        cause = getattr(error, "strerror", None) or error
        raise VideoError(f"not a video that can be read ({cause}). Convert or remove it.") from None


def _timed(container: Any, stream: Any) -> Iterator[Frame]:
    """A frame without a time gets it from the video's rate."""
    rate, start, seconds, end = float(stream.guessed_rate or 25), None, 0.0, 0.0
    for number, frame in enumerate(container.decode(stream)):
        time = number / rate if frame.time is None else frame.time
        start = time if start is None else start
        # AVI has no times of its own, so frames that are stored out of order get each other's.
        seconds = number / rate if container.format.name == "avi" else time - start
        if frame.is_corrupt:
            raise VideoError(f"it is damaged at {seconds:.1f} seconds. Replace or remove it.")
        end = time + max(1 / rate, float((frame.duration or 0) * stream.time_base))
        yield Frame(number, seconds, frame)
    if start is None:
        raise VideoError("it has no frame that can be read. Replace or remove it.")
    length = _declared_seconds(container, stream)
    if length - end > max(_MISSING_SECONDS, _MISSING_SHARE * length):
        raise VideoError(f"it ends after {end:.1f} of its {length:.1f} seconds. Fetch it again.")


def _declared_seconds(container: Any, stream: Any) -> float:
    """0 where the file does not say. Its sound can go on for longer than its pictures."""
    if container.format.name == "avi":
        return 0  # It counts frames that were dropped in recording.
    if clock := re.fullmatch(r"(\d+):(\d+):(\d+(?:\.\d+)?)", stream.metadata.get("DURATION", "")):
        return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3])
    is_exact = container.format.name.startswith("mov")
    return float((stream.duration or 0) * stream.time_base) if is_exact else 0


def _upright(frame: Any) -> Image.Image:
    """Phones store their frames as the sensor lay, with a matrix that turns or mirrors them."""
    import av
    from av.video.reformatter import Interpolation as Flag

    # The quick conversions give other pixels on other processors.
    exact = Flag.BILINEAR | Flag.ACCURATE_RND | Flag.BITEXACT | Flag.FULL_CHR_H_INT
    with _explained(av.FFmpegError):
        pixels = frame.to_ndarray(format="rgb24", interpolation=exact, threads=1)
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        # A pixel at (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5]
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return Image.fromarray(pixels)
