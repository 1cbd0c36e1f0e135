"""Boxes that seem to be missing, misplaced, of the wrong class, or around nothing.

Each label is paired with the prediction that explains it best. Doubt runs from 0 to 1, and from
a half on there is a correction to suggest.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from shardline.fileformats.corrections import Action, Change
from shardline.imaging.drawing import Mark
from shardline.model.evaluation.outcome import RIGHT, WRONG, Outcome
from shardline.model.label_audit.suspect import Suspect
from shardline.tasks.objects.correcting import overlaps

_WORTH_A_CORRECTION = 0.5
# Intersections over union.
_TOUCHING, _APART, _SAME = 0.1, 0.3, 0.5
# A model misses hard objects more often than it invents or misplaces easy ones.
_MOST_DOUBT_OF_UNSEEN = 0.6


class _Boxes(NamedTuple):
    corners: np.ndarray
    """[N,4] in the source's pixels."""
    classes: np.ndarray
    belief: np.ndarray
    """[N] a half at the model's best confidence cut, and 1 for its surest."""


class _Scene(NamedTuple):
    labels: _Boxes
    found: _Boxes
    overlap: np.ndarray
    """[labels, found]"""
    partner: np.ndarray
    """For each label its prediction, or -1."""
    in_crowd: np.ndarray
    """For each prediction."""


class _Doubt(NamedTuple):
    score: float
    problem: str
    label: int | None
    found: int | None


def of_outcome(outcome: Outcome) -> list[Suspect]:
    scores, cut = outcome.predicted["scores"], outcome.min_confidence
    surest = np.quantile(np.append(scores[scores >= cut], cut), 0.9) + 1e-6
    belief = np.interp(scores, [0, cut, surest, 1.001], [0, 0.5, 0.98, 1])
    scenes = [_scene(outcome, i, belief[i]) for i in range(len(scores))]
    fits = [s.overlap[t, p] for s in scenes for t, p in enumerate(s.partner) if p >= 0]
    usual_fit = max(_SAME, float(np.median(fits))) if fits else _SAME
    recall = outcome.per_class["recall"]
    return [
        _suspect(scene, list(_doubts(scene, usual_fit, recall)), outcome.classes, size)
        for scene, size in zip(scenes, outcome.truth["size"], strict=True)
    ]


def _scene(outcome: Outcome, i: int, belief: np.ndarray) -> _Scene:
    boxes, classes, crowd = (outcome.truth[name][i] for name in ("boxes", "classes", "crowd"))
    is_real, is_crowd = (classes >= 0) & ~crowd, (classes >= 0) & crowd
    labels = _Boxes(boxes[is_real], classes[is_real], np.ones(is_real.sum()))
    guessed = outcome.predicted["classes"][i]
    made = (belief > 0) & (guessed >= 0)
    found = _Boxes(outcome.predicted["boxes"][i][made], guessed[made], belief[made])
    overlap = overlaps(labels.corners, found.corners)
    # Another class explains a label only if it is in the very same place.
    agrees = labels.classes[:, None] == found.classes
    gain = overlap * found.belief * np.where(agrees, overlap > _TOUCHING, 0.8 * (overlap > _SAME))
    rows, columns = linear_sum_assignment(gain, maximize=True)
    partner = np.full(len(labels.classes), -1)
    partner[rows] = np.where(gain[rows, columns] > 0, columns, -1)
    centres = (found.corners[:, None, :2] + found.corners[:, None, 2:]) / 2
    within = (centres >= boxes[is_crowd, :2]) & (centres <= boxes[is_crowd, 2:])
    return _Scene(labels, found, overlap, partner, within.all(axis=2).any(axis=1))


def _doubts(scene: _Scene, usual_fit: float, recall: np.ndarray) -> Iterator[_Doubt]:
    labels, found, overlap, partner, in_crowd = scene
    for t, p in enumerate(partner.tolist()):
        own = labels.classes[t]
        support = found.belief[(found.classes == own) & (overlap[t] > _APART)].max(initial=0)
        unseen = _MOST_DOUBT_OF_UNSEEN * recall[own] * (1 - support)
        other = _Doubt(0, "", None, None)
        if p >= 0 and found.classes[p] != own:
            other = _Doubt(found.belief[p] * (1 - support / 2), "wrong class", t, p)
        elif p >= 0:
            off = np.interp(overlap[t, p], [_APART, usual_fit], [1, 0])
            other = _Doubt(found.belief[p] * off, "misplaced box", t, p)
        yield max(other, _Doubt(unseen, "box around nothing", t, None), key=lambda one: one.score)

    # A prediction on a labelled object, or on a surer prediction, is no further object.
    taken = overlap.max(axis=0, initial=0)
    is_paired = np.isin(np.arange(len(taken)), partner)
    is_surer = (found.belief > found.belief[:, None]) | is_paired
    repeated = (overlaps(found.corners, found.corners) * is_surer).max(axis=1, initial=0)
    alone = np.interp(np.maximum(taken, repeated), [_TOUCHING, _SAME], [1, 0])
    for p in np.flatnonzero(~is_paired & ~in_crowd).tolist():
        yield _Doubt(found.belief[p] * alone[p], "missing box", None, p)


def _suspect(
    scene: _Scene, doubts: list[_Doubt], classes: Sequence[str], size: np.ndarray
) -> Suspect:
    """An image is as suspicious as its most doubtful box."""
    doubts.sort(key=lambda one: -one.score)
    if not (serious := [one for one in doubts if one.score >= _WORTH_A_CORRECTION]):
        return Suspect(float(doubts[0].score) if doubts else 0)

    def name(boxes: _Boxes, i: int | None) -> str | None:
        return None if i is None else classes[boxes.classes[i]]

    def change(action: Action, label: str | None, corners: np.ndarray) -> Change:
        box = tuple(corners[[1, 0, 3, 2]].astype(float).round(1).tolist())
        return Change(action, label or "", box)

    changes, marks = [], []
    for _, problem, t, p in serious:
        label, suggested = name(scene.labels, t), name(scene.found, p)
        if t is not None:
            corners = scene.labels.corners[t]
            marks.append(Mark(corners / np.tile(size, 2), label or "", WRONG))
            if problem == "wrong class":
                changes.append(change("label", suggested, corners))
                continue
            changes.append(change("remove", label, corners))
        if p is not None:
            corners = scene.found.corners[p]
            marks.append(Mark(corners / np.tile(size, 2), suggested or "", RIGHT))
            changes.append(change("add", suggested, corners))
    score, problem, t, p = serious[0]
    worst = name(scene.labels, t), name(scene.found, p)
    return Suspect(float(score), problem, *worst, changes, marks)
