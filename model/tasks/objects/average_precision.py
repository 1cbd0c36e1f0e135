"""Average precision by box overlap, as COCO defines it."""

import numpy as np

from shardline.model.evaluation.outcome import Arrays
from shardline.model.tasks.objects.centres import in_blocks
from shardline.tasks.objects import MOST_DETECTIONS

THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)


class AveragePrecision:
    """Matches once, and then scores any weighting of the images, as resampling needs.

    `truth` and `predicted` are as for `centres.match`, and `predicted` has `scores`.
    """

    def __init__(self, truth: Arrays, predicted: Arrays, classes: int) -> None:
        predicted = _most_confident(predicted, classes)
        hit, excused = in_blocks(_match, truth, predicted)
        self._classes = []
        for label in range(classes):
            image, place = np.nonzero(predicted["classes"] == label)
            order = np.argsort(-predicted["scores"][image, place], kind="stable")
            image, place = image[order], place[order]
            actual = ((truth["classes"] == label) & ~truth["crowd"]).sum(axis=1)
            # Whatever follows the last hit cannot raise the precision at any recall.
            end = np.flatnonzero(hit[image, place].any(axis=1)).max(initial=-1) + 1
            image, place = image[:end], place[:end]
            self._classes.append((actual, image, hit[image, place].T, ~excused[image, place].T))

    def __call__(self, weights: np.ndarray) -> dict[str, float]:
        """The mean over the classes that have objects."""
        by_class = self.by_class(weights)
        present = np.isfinite(by_class["ap"])
        return {n: v[present].mean() if present.any() else np.nan for n, v in by_class.items()}

    def by_class(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """[C] `ap50` and `ap`, which are NaN for a class without objects."""
        scores = np.full((len(self._classes), len(THRESHOLDS)), np.nan)
        for label, (actual, image, hit, counted) in enumerate(self._classes):
            if not (objects := weights @ actual):
                continue
            found, tried = ((mask * weights[image]).cumsum(axis=1) for mask in (hit, counted))
            precision = np.pad(found / np.maximum(tried, 1e-30), ((0, 0), (0, 1)))
            best = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
            places = (np.searchsorted(row / objects, _RECALLS) for row in found)
            scores[label] = [row[at].mean() for row, at in zip(best, places, strict=True)]
        return {"ap50": scores[:, 0], "ap": scores.mean(axis=1)}


def _most_confident(predicted: Arrays, classes: int) -> Arrays:
    """The predictions that COCO counts, moved to the front: the first of each class in an image."""
    counted = np.zeros(predicted["classes"].shape, bool)
    for label in range(classes):
        own = predicted["classes"] == label
        counted |= own & (own.cumsum(axis=1) <= MOST_DETECTIONS)
    places = np.argsort(~counted, axis=1, kind="stable")[:, : max(1, counted.sum(axis=1).max())]
    kept = np.arange(len(places))[:, None], places
    predicted = predicted | {"classes": np.where(counted, predicted["classes"], -1)}
    return {name: predicted[name][kept] for name in ("boxes", "scores", "classes")}


def _match(truth: Arrays, predicted: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """[B,K,T] whether each prediction hits at each threshold, and whether a crowd excuses it."""
    objects = np.nonzero(truth["classes"] >= 0)[1].max(initial=0) + 1
    theirs, labels, crowd = (truth[key][:, :objects] for key in ("boxes", "classes", "crowd"))
    theirs = theirs.astype(np.float64)
    other = (theirs[..., 2:] - theirs[..., :2]).prod(axis=-1)
    taken = np.repeat(crowd[:, None], len(THRESHOLDS), axis=1)
    hit, in_crowd = np.zeros((2, *predicted["classes"].shape, len(THRESHOLDS)), bool)
    for k in range(hit.shape[1]):
        mine = predicted["boxes"][:, k, None].astype(np.float64)
        sides = np.minimum(mine[..., 2:], theirs[..., 2:])
        sides -= np.maximum(mine[..., :2], theirs[..., :2])
        shared, own = sides.clip(0).prod(axis=-1), (mine[..., 2:] - mine[..., :2]).prod(axis=-1)
        overlap = shared / np.maximum(np.where(crowd, own, own + other - shared), 1e-30)
        overlap *= predicted["classes"][:, k, None] == labels
        free = np.where(taken, 0, overlap[:, None])
        hit[:, k] = free.max(axis=2) >= THRESHOLDS
        in_crowd[:, k] = (overlap * crowd).max(axis=1, keepdims=True) >= THRESHOLDS
        best = objects - 1 - free[..., ::-1].argmax(axis=2)  # Of equals, COCO takes the last.
        taken |= hit[:, k, :, None] & (np.arange(objects) == best[..., None])
    return hit, in_crowd & ~hit
