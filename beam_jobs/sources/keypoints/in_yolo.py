"""The points at the end of YOLO's rows, and what its settings say of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardline.beam_jobs.sources.annotations.yolo.yolo_config import Config
from shardline.beam_jobs.sources.interface import LabelError
from shardline.beam_jobs.sources.keypoints import values
from shardline.errors import InputError
from shardline.tasks.keypoints.names import MAX_POINTS
from shardline.tasks.objects.box import Point


@dataclass(frozen=True)
class Pose:
    count: int
    each: int
    """How many values a point has: x, y and perhaps a visibility."""
    names: dict[int, list[str]]
    """For the classes whose points have any."""
    mirrored: list[int]

    def points_in(self, ending: Sequence[float], label: int, where: str) -> dict[str, Point]:
        """A row may also have a confidence and a track number after its points."""
        if not ending:
            return {}
        if not 0 <= len(ending) - self.count * self.each <= 2:
            raise LabelError(
                f"{where} has {len(ending)} values after its box, where {self.count} points of "
                f"{self.each} values each are expected. Fix the row or kpt_shape."
            )
        ending = ending[: self.count * self.each]
        return values.from_flat(ending, self.names.get(label, ()), self.each, where)

    def mirrors(self) -> dict[str, str]:
        every = [*self.names.values()] or [list(map(str, range(self.count)))]
        return {names[k]: names[other] for names in every for k, other in enumerate(self.mirrored)}


def from_settings(config: Config, classes: Mapping[int, str]) -> Pose:
    settings = config.settings
    shape, mirrored = (_whole_numbers(settings.get(key)) for key in ("kpt_shape", "flip_idx"))
    if len(shape) != 2 or not 0 < shape[0] <= MAX_POINTS or shape[1] not in (2, 3):
        raise InputError(
            f"{config.name}: kpt_shape is {settings['kpt_shape']}. Give the number of points, up "
            f"to {MAX_POINTS:,}, and 2 or 3 values for each, such as [17, 3]."
        )
    plain, given = list(range(shape[0])), settings.get("kpt_names")
    # Exports write 0, 1, 2, ... whatever the points are, so that order says nothing.
    is_told = plain == sorted(mirrored) != mirrored and [mirrored[k] for k in mirrored] == plain
    names = {}
    for number, label in classes.items():
        own = given.get(str(number)) or given.get(label) if isinstance(given, dict) else given
        if isinstance(own, list) and len(own) == shape[0]:
            names[number] = values.distinct(list(map(str, own)))
    return Pose(shape[0], shape[1], names, mirrored if is_told else [])


def from_rows(endings: Sequence[Sequence[float]]) -> Pose:
    """From what follows the box in rows that are known to hold points."""
    lengths = list(map(len, endings))
    length = max(set(lengths), key=lengths.count)
    each = 3 if length > 2 and {v for one in endings for v in one[2::3]} <= {0, 1, 2} else 2
    return Pose(length // each, each, {}, [])


def _whole_numbers(value: Any) -> list[int]:
    texts = list(map(str, value)) if isinstance(value, list) else []
    return list(map(int, texts)) if all(t.isdecimal() and len(t) < 9 for t in texts) else []
