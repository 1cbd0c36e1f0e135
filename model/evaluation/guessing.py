"""The answers of someone who knows a split's labels, but does not look at the example."""

import numpy as np

from shardline.model.evaluation.scoring import Arrays

_NO_OBJECT = -2  # Not the truth's padding of -1, which it would match.


def guesses(truth: Arrays, rows: np.ndarray, like: Arrays) -> list[Arrays]:
    """Each way to guess from the labels in `rows`, shaped as the predictions `like` are.

    For classes, every example gets the classes' shares: it is right for the commonest class, and
    its `auc` is 0.5. For objects, every image gets the median box with the commonest class, which
    does well on one centred object; or the labels of another image, which do well on many.
    """
    if "label" in truth:
        shares = np.bincount(truth["label"][rows], minlength=like["probabilities"].shape[1])
        return [{"probabilities": np.tile(shares / shares.sum(), (len(rows), 1))}]
    boxes, real = truth["boxes"], (truth["classes"] >= 0) & ~truth["crowd"]
    other = np.arange(len(rows))
    other[rows] = np.roll(other[rows], rows.sum() // 2)
    ways = [(boxes[other], np.where(real, truth["classes"], _NO_OBJECT)[other])]
    if (known := real & rows[:, None]).any():
        box, label = np.median(boxes[known], axis=0), np.bincount(truth["classes"][known]).argmax()
        ways.append((np.tile(box, (len(rows), 1, 1)), np.full((len(rows), 1), label)))
    most = like["classes"].shape[1]
    return [
        {
            "boxes": boxes[:, :most],
            "classes": classes[:, :most].astype(np.int32),
            "scores": (classes[:, :most] >= 0).astype(np.float32),
        }
        for boxes, classes in ways
    ]
