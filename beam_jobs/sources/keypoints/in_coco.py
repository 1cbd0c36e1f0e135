"""The `keypoints` of COCO's annotations, which its categories name."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from shardline.beam_jobs.sources.keypoints import values
from shardline.beam_jobs.sources.parsing import label_text
from shardline.tasks.objects.box import Point


def names_in(categories: Iterable[Mapping[str, Any]]) -> dict[str, list[str]]:
    """For each category's id, the names of its points."""
    given = {label_text(one["id"]): one.get("keypoints") or () for one in categories}
    return {key: values.distinct(list(map(label_text, names))) for key, names in given.items()}


def points_of(annotation: Mapping[str, Any], names: Sequence[str], what: str) -> dict[str, Point]:
    if not (given := annotation.get("keypoints")):
        return {}
    if isinstance(given[0], list):
        return values.from_flat([v for one in given for v in one], names, len(given[0]), what)
    has_visibility = len(given) != 2 * len(names) or (
        set(given[2::3]) <= {0, 1, 2} and not len(given) % 3
    )
    return values.from_flat(given, names, 3 if has_visibility else 2, what)
