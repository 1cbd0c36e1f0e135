"""Adding a box to an example, removing one, or changing its class."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardline.fileformats.corrections import Change, CorrectionError
from shardline.tasks.task import Row

# A box is named by its corners, which people round.
_SAME_BOX = 0.8


def overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[M,N] the intersection over union of boxes [M,4] and others [N,4]."""
    near = np.maximum(boxes[:, None, :2], others[:, :2])
    shared = (np.minimum(boxes[:, None, 2:], others[:, 2:]) - near).clip(0).prod(axis=2)
    first, second = ((some[:, 2:] - some[:, :2]).prod(axis=1) for some in (boxes, others))
    return shared / np.maximum(first[:, None] + second - shared, 1e-30)


def in_pixels(box: Sequence[float], row: Row) -> tuple[float, ...]:
    """A box of the index as a corrections file gives it."""
    ymin, xmin, ymax, xmax = (np.array(box, float) * _sides(row)).round(1).tolist()
    return xmin, ymin, xmax, ymax


def corrected(row: Row, change: Change, classes: Sequence[str]) -> tuple[dict[str, Any], str]:
    boxes = np.reshape(row["boxes"], (-1, 4)).astype(np.float32)
    objects = list(zip(boxes.tolist(), row["classes"], row["crowd"], strict=True))
    if change.action == "add":
        box, label = _box_of(change, row), classes.index(change.label)
        # The source may have been given the box since.
        if not ((overlaps(box, boxes)[0] >= _SAME_BOX) & np.equal(row["classes"], label)).any():
            objects.append((box[0].tolist(), label, False))
        said = f"Added a {change.label} box at {_shown(box[0], row)}."
    else:
        corners, old, is_crowd = objects[i := _meant(change, row, boxes, classes)]
        what = f"the {classes[old]} box at {_shown(corners, row)}"
        if change.action == "remove":
            del objects[i]
            said = f"Removed {what}."
        else:
            objects[i] = corners, classes.index(change.label), is_crowd
            said = f"Changed {what} to {change.label}."
    return {
        "boxes": [corner for one in objects for corner in one[0]],
        "classes": [one[1] for one in objects],
        "crowd": [one[2] for one in objects],
    }, said


def _meant(change: Change, row: Row, boxes: np.ndarray, classes: Sequence[str]) -> int:
    """Which of the boxes a change is for. An only box needs no corners."""
    if not change.box and len(boxes) == 1:
        return 0
    fit = overlaps(_box_of(change, row), boxes)[0]
    if not (fit >= _SAME_BOX).any():
        nearest = f"The nearest is at {_shown(boxes[fit.argmax()], row)}. " if fit.any() else ""
        raise CorrectionError(f"it has no box there. {nearest}Fix or remove the line.")
    # Of two boxes in one place, the one of the class that is named is removed, or else is spared.
    is_named = np.array([classes[label] == change.label for label in row["classes"]])
    return int((fit + 1e-3 * (is_named == (change.action == "remove"))).argmax())


def _box_of(change: Change, row: Row) -> np.ndarray:
    """[1,4] as in the index."""
    if not change.box:
        raise CorrectionError("say which box, in the columns xmin, ymin, xmax and ymax.")
    xmin, ymin, xmax, ymax = change.box
    box = (np.array([[ymin, xmin, ymax, xmax]]) / _sides(row)).clip(0, 1).astype(np.float32)
    if (box[0, 2:] <= box[0, :2]).any() or max(change.box) <= 1:
        size = f"{row['source_width']}×{row['source_height']}"
        raise CorrectionError(f"give xmin, ymin, xmax and ymax in pixels, within its {size}.")
    return box


def _sides(row: Row) -> list[int]:
    return [row["source_height"], row["source_width"]] * 2


def _shown(box: Any, row: Row) -> str:
    return f"({', '.join(f'{corner:g}' for corner in in_pixels(box, row))})"
