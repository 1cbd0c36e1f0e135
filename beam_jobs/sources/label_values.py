"""A label that comes as a list, an array or a dict, as in JSON, Parquet and Python."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardline.beam_jobs.sources.interface import Example, LabelError
from shardline.beam_jobs.sources.parsing import label_text


def decoded(label: Any) -> Any:
    """A label that comes as bytes, as text. Any other stays as it is."""
    try:
        return label.decode() if isinstance(label, bytes) else label
    except UnicodeDecodeError:
        raise LabelError(f"its label {label!r:.60} is not UTF-8 text. Fix the label.") from None


def take_several(
    example: Example, value: Any, names: Sequence[str] = (), *, is_vector: bool = False
) -> None:
    """Gives the example `tags` or `targets`. A dict has a number for each name.

    A list has classes, unless it has floats or repeats a number. Then, or if it `is_vector`, its
    numbers are one for each of the `names`, as a network gives them.
    """
    if not isinstance(value, Mapping):
        items = value if isinstance(value, list) else np.ravel(value).tolist()
        items = list(map(decoded, items))
        if any(isinstance(item, list | dict) for item in items):
            raise LabelError("its label is a structure. Give classes or numbers.")
        has_text = any(isinstance(item, str) for item in items)
        is_vector |= len(set(items)) < len(items) or any(isinstance(i, float) for i in items)
        if has_text or not (items and is_vector):
            example.tags = list(map(label_text, items))
            return
        keys = names if len(names) == len(items) else range(len(items))
        value = dict(zip(keys, items, strict=True))
    try:
        example.targets = {
            label_text(k): math.nan if v is None else float(v) for k, v in value.items()
        }
    except (TypeError, ValueError, OverflowError):
        raise LabelError("its label is a structure. Give classes or numbers.") from None
