"""The affine map that lays one picture on another, from their keypoints."""

import numpy as np

from shardline.matching import keypoints

_FARTHEST_CODE = 19
_FEWEST, _MOST, _PROPOSALS = 4, 64, 24
_ALIKE = 0.42  # Two maps are alike if their product is this share of their summed squares.
_SLACK, _SLACK_FOR_DISTANCE = 3.0, 0.28
_FIT_SLACKS = (6, 3, 2.5)
_AXES_WEIGHT = 4.0
_SPOT = 6  # In pixels.


def by_keypoints(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The map [2,3] from the pixels of `a` to those of `b`, and the places [K,3] that follow it.

    Two keypoints with nearly the same code propose a map by themselves, so nothing is drawn at
    random. The proposal that most others follow is then fitted to them.
    """
    nothing = np.eye(2, 3), np.zeros((0, 3))
    here, there = _matching_poses(a[keypoints.WHOLE :], b[keypoints.WHOLE :])
    if len(here) < _FEWEST:
        return nothing
    start, end = here[:, :, 2], there[:, :, 2]
    adjugate = here[:, ::-1, 1::-1].mT * ((1, -1), (-1, 1))
    determinant = here[:, 0, 0] * here[:, 1, 1] - here[:, 0, 1] * here[:, 1, 0]
    linear = there[:, :, :2] @ adjugate / determinant[:, None, None]

    flat = linear.reshape(-1, 4)
    sizes = np.vecdot(flat, flat)
    alike = flat[:_PROPOSALS] @ flat.T > _ALIKE * (sizes[:_PROPOSALS, None] + sizes)
    # A proposal is exact only near its keypoint, so the slack grows with the distance from it.
    steps = end.T - end[:_PROPOSALS, :, None]
    misses = linear[:_PROPOSALS] @ (start.T - start[:_PROPOSALS, :, None]) - steps
    excess = misses**2 - (_SLACK_FOR_DISTANCE * steps) ** 2
    follows = alike & (excess[:, 0] + excess[:, 1] < _SLACK**2)
    chosen = follows.sum(axis=1).argmax()

    followers, points = follows[chosen], np.column_stack([start, np.ones(len(start))])
    for slack in _FIT_SLACKS:
        if len(used := points[followers]) < _FEWEST:
            return nothing
        # The keypoints' own axes steady the fit where the keypoints lie along a line.
        normal, right = used.T @ used, used.T @ end[followers]
        normal[(0, 1), (0, 1)] += _AXES_WEIGHT * len(used)
        right[:2] += _AXES_WEIGHT * (followers @ flat).reshape(2, 2).T
        fitted = np.linalg.solve(normal, right)
        miss = points @ fitted - end
        followers = alike[chosen] & (np.vecdot(miss, miss) < slack**2)
    # One spot can be a keypoint at several scales, and is evidence only once.
    cells = np.rint(start[followers] / _SPOT) @ (1, 1 << 16)
    return fitted.T, points[followers][np.unique(cells, return_index=True)[1]]


def _matching_poses(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The poses [K,2,3] of keypoints whose codes are each other's nearest, the closest first."""
    if not (len(a) and len(b)):
        return np.zeros((0, 2, 3)), np.zeros((0, 2, 3))
    distances = np.bitwise_count(a["code"][:, None] ^ b["code"].copy())
    nearest = distances.argmin(axis=1)
    distance = distances[np.arange(len(a)), nearest]
    order = np.argsort(distance, kind="stable")[: np.count_nonzero(distance <= _FARTHEST_CODE)]
    best = order[np.sort(np.unique(nearest[order], return_index=True)[1])[:_MOST]]
    return a["pose"][best].astype(float), b["pose"][nearest[best]].astype(float)
