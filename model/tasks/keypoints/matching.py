"""Which predicted object is which labelled one, and how far each of its points is off."""

from typing import NamedTuple

import numpy as np

from shardline.model.evaluation.outcome import Arrays


class Matches(NamedTuple):
    partner: np.ndarray
    """[B,P] the labelled object of each prediction, or -1."""
    distances: np.ndarray
    """[B,N,K] from each labelled point to its partner's. Infinite without one, or if hidden."""
    is_excused: np.ndarray
    """[B,P] predictions without a partner that lie on a crowd, or on an object without points."""


def match(truth: Arrays, predicted: Arrays, reach: np.ndarray) -> Matches:
    """Each prediction in turn takes the free object of its class that it has most points right of.

    It needs one right, unless it is the only prediction and there is only one object. A point is
    right within `reach` [B]. All is in pixels, and predictions come with the most confident first.
    """
    visible, images = truth["visible"], np.arange(len(reach))
    is_free: np.ndarray = np.any(visible, axis=2)
    is_blank = (truth["classes"] >= 0) & ~is_free
    fewest = np.where((is_free.sum(axis=1) == 1) & (predicted["classes"].shape[1] == 1), 0, 1)
    partner = np.full(predicted["classes"].shape, -1)
    distances, is_excused = np.full(visible.shape, np.inf), np.zeros(partner.shape, bool)
    for k in range(predicted["classes"].shape[1]):
        gaps = np.linalg.norm(truth["points"] - predicted["points"][:, k, None], axis=-1)
        gaps = np.where(visible & ~np.isnan(gaps), gaps, np.inf)
        is_right = gaps <= reach[:, None, None]
        is_alike = truth["classes"] == predicted["classes"][:, k, None]
        # A right point counts for more than 1 - 1/K, and for the more the nearer it is.
        worth = np.sum(
            1 - gaps / reach[:, None, None] / (visible.shape[2] + 1), axis=2, where=is_right
        )
        is_eligible = is_free & is_alike & (is_right.sum(axis=2) >= fewest[:, None])
        chosen, has_one = np.where(is_eligible, worth, -1).argmax(axis=1), is_eligible.any(axis=1)
        pairs = images[has_one], chosen[has_one]
        partner[has_one, k], distances[pairs], is_free[pairs] = pairs[1], gaps[pairs], False

        centre = predicted["boxes"][:, k, None].reshape(-1, 1, 2, 2).mean(axis=2)
        is_inside = (truth["boxes"][..., :2] <= centre) & (centre <= truth["boxes"][..., 2:])
        is_excused[:, k] = ~has_one & (is_blank & is_alike & is_inside.all(axis=2)).any(axis=1)
    return Matches(partner, distances, is_excused)
