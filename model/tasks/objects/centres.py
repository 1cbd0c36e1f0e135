"""The metric for located objects: right is a centre near a true one of the same class."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from shardline.loader.tensors import joined
from shardline.model.evaluation.outcome import rates

Tensors = Mapping[str, Any]

_SINGLE = ("single", "position_color", "position", "color", "error_px")
_PER_EXAMPLE = (*_SINGLE, "total_miscount", "examples")
_PER_CLASS = ("hits", "predicted", "actual", "miscount")
_IMAGES_AT_ONCE, _OBJECTS_AT_ONCE = 512, 1 << 18


def in_blocks(function: Callable[..., Any], *sides: Any) -> Any:
    """`function` of a few images of each argument at a time, which bounds the memory it takes."""
    arrays, results = tf.nest.flatten(sides), []
    objects = max(values.shape[1] for values in arrays if values.ndim > 1)
    step = min(_IMAGES_AT_ONCE, max(1, _OBJECTS_AT_ONCE // objects))
    for start in range(0, len(arrays[0]), step):
        block = [values[start : start + step] for values in arrays]
        results.append(function(*tf.nest.pack_sequence_as(sides, block)))
    return joined(results)


def is_real(truth: Tensors) -> Any:
    """[B,N] the objects that are neither padding nor crowd regions."""
    return (truth["classes"] >= 0) & ~truth["crowd"]


def _centres(boxes: tf.Tensor) -> tf.Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def match(truth: Tensors, predicted: Tensors, reach: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Gives each prediction in turn the nearest unmatched true centre of its class within reach.

    Args:
        truth: `boxes` [B,N,4] in pixels, `classes` [B,N] padded with -1, `crowd` [B,N].
        predicted: `boxes` [B,K,4] and `classes` [B,K], the most confident first.
        reach: [B] in pixels.

    Returns:
        [B,K] the distance to its match, infinite without one; [B,K] whether a prediction without
        one lies in a crowd of its class, and so is not counted; [B,K] its match, or -1.
    """
    points, labels = _centres(predicted["boxes"]), predicted["classes"]
    return _match(truth["boxes"], truth["classes"], truth["crowd"], points, labels, reach)


@tf.function(
    input_signature=[
        tf.TensorSpec([None, None, 4]),
        tf.TensorSpec([None, None], tf.int32),
        tf.TensorSpec([None, None], tf.bool),
        tf.TensorSpec([None, None, 2]),
        tf.TensorSpec([None, None], tf.int32),
        tf.TensorSpec([None]),
    ],
    autograph=False,
)
def _match(boxes: Any, classes: Any, crowd: Any, points: Any, labels: Any, reach: Any) -> Any:
    """Measures one prediction of each image at a time, so that no tensor is [B,K,N]."""
    numbers = tf.range(tf.shape(classes)[1])
    used = tf.reduce_max(tf.where(classes >= 0, numbers, 0)) + 1
    ys, xs = tf.unstack(_centres(boxes[:, :used]), axis=-1)
    numbers, kinds = numbers[:used], classes[:, :used]

    def step(k: tf.Tensor, free: tf.Tensor, distances: Any, partners: Any) -> tuple[Any, ...]:
        y, x, label = (tf.gather(values, k) for values in in_turn)
        squares = tf.math.squared_difference(ys, y) + tf.math.squared_difference(xs, x)
        squares = tf.where(free & (kinds == label), squares, float("inf"))
        nearest = tf.sqrt(tf.reduce_min(squares, axis=1))
        partner = tf.where(nearest <= reach, tf.argmin(squares, 1, tf.int32), -1)
        free &= numbers != partner[:, None]
        return k + 1, free, distances.write(k, nearest), partners.write(k, partner)

    in_turn = tuple(tf.transpose(v)[..., None] for v in (points[..., 0], points[..., 1], labels))
    count = tf.shape(labels)[1]
    lists = (tf.TensorArray(kind, count, element_shape=[None]) for kind in (tf.float32, tf.int32))
    start = 0, (kinds >= 0) & ~crowd[:, :used], *lists
    results = tf.while_loop(
        lambda k, *_: k < count, step, start, parallel_iterations=1, maximum_iterations=count
    )
    nearest, partner = (tf.transpose(result.stack()) for result in results[2:])

    places = tf.where(crowd)
    image, region = places[:, 0], tf.gather_nd(boxes, places)[:, None]
    theirs = tf.gather(points, image)
    inside = tf.reduce_all((theirs >= region[..., :2]) & (theirs <= region[..., 2:]), axis=-1)
    inside &= tf.gather(labels, image) == tf.gather_nd(classes, places)[:, None]
    in_crowd = tf.math.unsorted_segment_sum(tf.cast(inside, tf.int32), image, tf.size(reach)) > 0
    return tf.where(partner < 0, float("inf"), nearest), in_crowd & (partner < 0), partner


def tally(
    truth: Tensors, predicted: Tensors, reach: tf.Tensor, min_confidence: Any, classes: int
) -> dict[str, tf.Tensor]:
    """What each example adds to the figures: [B] for images with one object, [B,C] by class."""
    matched, excused, _ = match(truth, predicted, reach)
    counted = (predicted["scores"] >= min_confidence) & ~excused & (predicted["classes"] >= 0)
    real = is_real(truth)

    def by_class(labels: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.one_hot(tf.where(mask, labels, -1), classes), axis=1)

    counts = {
        "hits": by_class(predicted["classes"], counted & tf.math.is_finite(matched)),
        "predicted": by_class(predicted["classes"], counted),
        "actual": by_class(truth["classes"], real),
    }
    surplus = counts["predicted"] - counts["actual"]
    only = tf.argmax(tf.cast(real, tf.int32), axis=1)
    box, label = (tf.gather(truth[key], only, batch_dims=1) for key in ("boxes", "classes"))
    error = tf.norm(_centres(predicted["boxes"][:, 0]) - _centres(box), axis=-1)
    single = (tf.reduce_sum(counts["actual"], axis=1) == 1) & ~tf.reduce_any(truth["crowd"], axis=1)
    near, same = error <= reach, predicted["classes"][:, 0] == label
    flags = {"single": single, "position_color": near & same, "position": near, "color": same}
    return {
        **counts,
        **{name: tf.cast(flag & single, tf.float32) for name, flag in flags.items()},
        "error_px": tf.where(single, error, 0.0),
        "miscount": tf.abs(surplus),
        "total_miscount": tf.abs(tf.reduce_sum(surplus, axis=1)),
        "examples": tf.ones_like(reach),
    }


def figures(sums: Tensors, total: Any) -> dict[str, Any]:
    """The figures from summed tallies, as NumPy arrays or tensors. `total` sums over classes.

    Those of images with one object are NaN if there is none.
    """
    return {
        "position_color_accuracy": sums["position_color"] / sums["single"],
        "position_accuracy": sums["position"] / sums["single"],
        "color_accuracy": sums["color"] / sums["single"],
        "mean_error_px": sums["error_px"] / sums["single"],
        **rates(*(total(sums[name]) for name in ("hits", "predicted", "actual"))),
        "count_error": sums["total_miscount"] / sums["examples"],
    }


@keras.saving.register_keras_serializable("shardline")
class CentreMetric(keras.metrics.Metric):
    """Position and class accuracy, precision, recall and F1, by centres.

    Labels and predictions are dicts of `boxes` [B,N,4] from 0 to 1 and `classes` [B,N], padded
    with -1; predictions also have `scores` [B,N]. For a network that finds one object, both may
    be vectors [B,2+C] of y, x and one-hot class instead.

    Args:
        classes: how many there are.
        image_size: (height, width) in pixels, unless the labels have their own `size` [B,2].
        max_distance: how near a right prediction is, as a share of the image's longer side.
        min_confidence: predictions below it do not count towards precision and recall.
    """

    def __init__(
        self,
        classes: int,
        image_size: tuple[int, int] = (1, 1),
        max_distance: float = 0.05,
        min_confidence: float = 0.5,
        name: str = "centres",
        dtype: str | None = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        self.classes, self.image_size = classes, tuple(image_size)
        self.max_distance, self.min_confidence = max_distance, min_confidence
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(_PER_EXAMPLE, ())
        shapes |= dict.fromkeys(_PER_CLASS, (classes,))
        self._sums = {
            key: self.add_variable(shape, "zeros", dtype="float64", name=key)
            for key, shape in shapes.items()
        }

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        truth, predicted = _as_objects(y_true), _as_objects(y_pred)
        size = tf.cast(truth.get("size", [self.image_size]), tf.float32)
        size *= tf.ones_like(truth["boxes"][:, 0, :2])
        order = tf.math.top_k(predicted["scores"], tf.shape(predicted["scores"])[1]).indices
        for key in ("boxes", "classes", "scores"):
            predicted[key] = tf.gather(predicted[key], order, batch_dims=1)
        for objects in (truth, predicted):
            objects["boxes"] *= tf.tile(size, [1, 2])[:, None]
        truth.setdefault("crowd", tf.zeros_like(truth["classes"], tf.bool))
        reach = self.max_distance * tf.reduce_max(size, axis=1)
        weights = tf.ones_like(reach) if sample_weight is None else tf.reshape(sample_weight, [-1])
        tallies = tally(truth, predicted, reach, self.min_confidence, self.classes)
        for key, values in tallies.items():
            weighted = tf.tensordot(tf.cast(weights, tf.float64), tf.cast(values, tf.float64), 1)
            self._sums[key].assign_add(weighted)

    def result(self) -> dict[str, tf.Tensor]:
        # Tensors, not the variables: `fit` would let validation overwrite the training values.
        sums = {key: tf.identity(total) for key, total in self._sums.items()}
        return figures(sums, tf.reduce_sum)

    def get_config(self) -> dict[str, Any]:
        names = ("classes", "image_size", "max_distance", "min_confidence")
        return super().get_config() | {name: getattr(self, name) for name in names}


def _as_objects(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        vectors = tf.cast(value, tf.float32)[:, None]
        value = {
            "boxes": tf.tile(vectors[..., :2], [1, 1, 2]),
            "classes": tf.argmax(vectors[..., 2:], axis=-1),
            "scores": tf.reduce_max(vectors[..., 2:], axis=-1),
        }
    boxes, classes = tf.cast(value["boxes"], tf.float32), tf.cast(value["classes"], tf.int32)
    return {**value, "boxes": boxes, "classes": classes}
