"""CVAT's tracks as shapes on frames. A file may hold only the keyframes, which are then joined."""

import copy
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from shardline.beam_jobs.sources.annotations.xml_files import text_of
from shardline.beam_jobs.sources.interface import LabelError
from shardline.beam_jobs.sources.parsing import number

MAX_SHAPES = 5_000_000
_MEASURES = re.compile(r"[xy](tl|br|bl|tr)[12]?|[cr][xy]|points|rotation")


def frames_of(task: Element) -> range:
    """The numbers of a task's frames in its video. Empty if the file does not say."""
    first, last = (int(text_of(task, f"{end}_frame") or -1) for end in ("start", "stop"))
    return range(max(first, 0), last + 1, int(text_of(task, "frame_filter").partition("=")[2] or 1))


def offsets(tasks: Sequence[Element]) -> dict[Element, int]:
    """A project numbers the frames of its tasks on from one another, within each subset."""
    found = {}
    for _, same in itertools.groupby(tasks, lambda task: text_of(task, "subset")):
        offset = 0
        for task in same:
            found[task], frames = offset, frames_of(task)
            offset += frames.start + frames.step * len(frames)
    return found


def by_frame(tracks: Sequence[Element], frames: range, offset: int) -> dict[int, list[Element]]:
    """The shapes of one task's tracks, each with its track's attributes, and its tags.

    `frames` are the task's own, and the file counts from `offset` where its numbers fit that.
    """
    drawn = [_shapes(track) for track in tracks]
    if not all(frame - offset in frames for shapes in drawn for frame in shapes):
        offset = 0
    is_whole = any(one.get("keyframe") == "0" for track in tracks for one in track.iter())
    found, room = defaultdict(list), MAX_SHAPES
    for track, shapes in zip(tracks, drawn, strict=True):
        keys = sorted(shapes)
        for frame, following in zip(keys, [*keys[1:], frames.stop + offset], strict=False):
            found[frame - offset].append(shape := shapes[frame])
            if is_whole or track.tag == "tag" or _is_outside(shape):
                continue
            between = range(frame + frames.step, following, frames.step)
            if (room := room - len(between)) < 0:
                raise LabelError(f"its tracks have over {MAX_SHAPES:,} shapes. Split the task.")
            for one in between:
                share = (one - frame) / (following - frame)
                found[one - offset].append(_between(shape, shapes.get(following, shape), share))
    return found


def _shapes(track: Element) -> dict[int, Element]:
    shapes = [track] if track.tag == "tag" else list(track)
    for shape in shapes:
        shape.attrib = track.attrib | shape.attrib
    return {int(shape.attrib["frame"]): shape for shape in shapes}


def _is_outside(shape: Element) -> bool:
    parts = shape.findall("points") if shape.tag == "skeleton" else []
    return shape.get("outside") == "1" or bool(parts and all(map(_is_outside, parts)))


def _between(start: Element, end: Element, share: float) -> Element:
    """An outline whose number of points changes stays as it is until the next keyframe."""
    if start is end or start.tag != end.tag:
        return start
    shape = copy.copy(start)
    shape.attrib = start.attrib | dict(_measures(start, end, share))
    if len(start) == len(end):
        shape[:] = [_between(a, b, share) for a, b in zip(start, end, strict=True)]
    return shape


def _measures(start: Element, end: Element, share: float) -> Iterator[tuple[str, str]]:
    for name in filter(_MEASURES.fullmatch, start.attrib | end.attrib):
        texts = [one.get(name, "0" if name == "rotation" else "") for one in (start, end)]
        try:
            first, last = ([number(c, name) for c in re.split("[,;]", text)] for text in texts)
        except LabelError:
            continue  # The keyframe itself is rejected when it is read.
        if name == "rotation":
            last = [first[0] + (last[0] - first[0] + 180) % 360 - 180]
        if len(first) == len(last):
            cells = [f"{a + share * (b - a):.3f}" for a, b in zip(first, last, strict=True)]
            pairs = (",".join(cells[i : i + 2]) for i in range(0, len(cells), 2))
            yield name, ";".join(pairs)
