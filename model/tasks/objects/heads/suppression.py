"""From a grid of candidates to one box for each object, in Keras operations and without loops."""

from typing import Any

import numpy as np
from keras import ops

# Boxes that overlap by more than this are taken for one object.
_SAME_OBJECT = 0.5
# Only a box that agrees this well with a peak's own has a say in where its edges are.
_AGREEMENT = 0.6
# Only this many boxes can suppress others, so that dense scenes cost no more than their number.
_MOST_SUPPRESSORS = 300


def peaks(logits: Any, most: int) -> tuple[Any, Any, Any]:
    """[B,K] the scores, cells and classes of the highest peaks of logits [B,h,w,C], in order."""
    rows, columns, count = logits.shape[1:]
    # Peaks are found on logits: confident neighbours would tie once a sigmoid had flattened them.
    is_peak = ops.greater_equal(logits, ops.max_pool(logits, 3, 1, "same"))
    heights = ops.sigmoid(logits) * ops.cast(is_peak, "float32")
    heights = ops.reshape(heights, (-1, rows * columns * count))
    scores, places = ops.top_k(heights, min(most, rows * columns * count))
    cells = places // count
    return scores, cells, places - cells * count


def shared_and_union(a: Any, b: Any) -> tuple[Any, Any]:
    """The areas that boxes [...,4] have in common and cover together."""
    shared = area(ops.minimum(a[..., 2:], b[..., 2:]) - ops.maximum(a[..., :2], b[..., :2]))
    both = area(a[..., 2:] - a[..., :2]) + area(b[..., 2:] - b[..., :2])
    return shared, ops.maximum(both - shared, 1e-12)


def area(sides: Any) -> Any:
    sides = ops.maximum(sides, 0.0)
    return sides[..., 0] * sides[..., 1]


def voted(boxes: Any, scores: Any) -> Any:
    """[B,K,4] the mean of each peak's `boxes` [B,K,V,4], of which the middle one is its own."""
    middle = boxes.shape[2] // 2
    own = boxes[:, :, middle : middle + 1]
    shared, union = shared_and_union(own, boxes)
    votes = ops.square(scores) * ops.cast(ops.greater(shared, _AGREEMENT * union), "float32")
    votes = ops.expand_dims(votes, -1)
    return own[:, :, 0] + ops.sum(votes * (boxes - own), 2) / (ops.sum(votes, 2) + 1e-12)


def without_repeats(boxes: Any, classes: Any, scores: Any) -> dict[str, Any]:
    """Predictions in order. A repeat of an earlier one of its class goes last, with score 0."""
    ranks = np.arange(boxes.shape[1], dtype=np.int32)
    first = min(len(ranks), _MOST_SUPPRESSORS)
    shared, union = shared_and_union(
        ops.expand_dims(boxes, 2), ops.expand_dims(boxes[:, :first], 1)
    )
    same_class = ops.equal(ops.expand_dims(classes, 2), ops.expand_dims(classes[:, :first], 1))
    numbers = ops.zeros_like(classes) + ranks
    is_later = ops.greater(ops.expand_dims(numbers, 2), ops.expand_dims(numbers[:, :first], 1))
    overlap = ops.max(
        shared / union * ops.cast(ops.logical_and(same_class, is_later), "float32"), 2
    )
    scores, order = ops.top_k(
        ops.where(ops.greater(overlap, _SAME_OBJECT), 0.0, scores), len(ranks)
    )
    return {
        "boxes": ops.take_along_axis(boxes, ops.expand_dims(order, -1), axis=1),
        "classes": ops.take_along_axis(classes, order, axis=1),
        "scores": scores,
    }
