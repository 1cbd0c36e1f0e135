"""Whether two images show the same picture, and how one lies on the other.

Keypoints give a map between the two, and their textures must then agree under it. How closely
depends on the map, as look-alikes are framed nearly alike and edited copies exactly or not at all.
"""

from typing import NamedTuple

import numpy as np

from shardline.matching import agreement, align, intruders, keypoints, overlay, symmetries, thumbs
from shardline.matching.agreement import Agreement
from shardline.matching.features import Features
from shardline.matching.kinds import Kind

# The agreement that is needed where the picture...
_UNMOVED = 0.7  # lies exactly where it did, as after noise or recolouring;
_STILL = 0.92  # has barely moved, as with factory parts under one fixed camera;
_MOVED = 0.8  # lies elsewhere in the frame;
_RESCALED = 0.75  # takes up much more or less of the frame, as after cropping or padding;
_NEAR_FRAME = 0.69  # agrees only when bent, as before a camera that moved;
_SPOILT, _STRONG = 0.62, 0.9  # has moved, and lost only faint texture, as of a sky, in editing;
_LITTLE_EVIDENCE = 0.88  # is smooth, or has few keypoints that match.

# Keypoints that must follow the map: at all, for a near frame, and in a still picture.
_FEWEST_KEYPOINTS, _SOME_KEYPOINTS, _MANY_KEYPOINTS = 5, 13, 20
_FEW_WINDOWS, _CERTAIN = (7, 24), 0.97
_LARGEST_CLASH = 0.03
# How far keypoints move, as a share of the side, in a picture that may be unmoved or is still.
_NO_SHIFT, _IN_PLACE_SHIFT, _STILL_SHIFT = 0.003, 0.008, 0.025
_DRIFT = (0.15, 0.3)  # Pixels: surely unmoved, and surely moved.
_WORTH_BENDING, _WORTH_BENDING_FRAMES, _PARALLAX = 0.5, 0.35, 0.12
_TURNED, _RESCALING = 0.35, 1.3  # About 20 degrees, and a ratio of areas.
_MOST_ZOOM, _MOST_STRETCH = 4, 3
_WHOLE_CODE = 14
_CONTAINED, _MOSTLY_SHARED = 0.97, 0.7


class Match(NamedTuple):
    kind: Kind
    score: float
    """How well the two agree where they overlap, up to 1."""
    map: np.ndarray
    """[2,3] from (x, y, 1) in the first image to (x, y) in the second, each from 0 to 1."""


class _Aligned(NamedTuple):
    a: np.ndarray
    b: np.ndarray
    map: np.ndarray
    """[3,3] as that of a `Match`."""
    followers: int

    def laid(self, *, with_fill: bool = False) -> overlay.Overlay:
        in_pixels = _to_pixels(self.b) @ self.map @ np.linalg.inv(_to_pixels(self.a))
        return overlay.lay(self.a, self.b, in_pixels[:2], with_fill=with_fill)

    def match(self, kind: Kind, found: Agreement, needed: float) -> Match | None:
        # A few shapes on a plain ground can agree by chance.
        needed = float(np.interp(found.windows, _FEW_WINDOWS, (max(needed, _CERTAIN), needed)))
        if found.score < needed or found.windows < _FEW_WINDOWS[0] or found.clash > _LARGEST_CLASH:
            return None
        return Match(kind, found.score, self.map[:2])


def compare(a: Features, b: Features) -> Match | None:
    in_pixels, followers = align.by_keypoints(a.keypoints, b.keypoints)
    if len(followers) < _FEWEST_KEYPOINTS or not _is_plausible(in_pixels):
        return _as_wholes(a, b)
    first, second = a.pixels(), b.pixels()
    from_a, from_b = np.linalg.inv([_to_pixels(first), _to_pixels(second)])
    fitted = from_b @ np.vstack([in_pixels, (0, 0, 1)]) @ _to_pixels(first)
    pair = _Aligned(first, second, fitted, len(followers))
    steps = (symmetries.MAPS - fitted) @ from_a @ followers.T
    shifts = np.sqrt((steps**2).sum(axis=1).mean(axis=1))
    if shifts.min() <= _IN_PLACE_SHIFT:
        match = _in_place(pair, int(shifts.argmin()))
        if match or shifts.min() <= _NO_SHIFT:
            return match
    return _elsewhere(pair, is_still=shifts.min() <= _STILL_SHIFT)


def _as_wholes(a: Features, b: Features) -> Match | None:
    """For plain, tiny or much stretched pictures, which have too few keypoints in common."""
    codes = (one.keypoints["code"][: keypoints.WHOLE] for one in (a, b))
    if np.bitwise_count(np.bitwise_xor(*codes)).min() > _WHOLE_CODE:
        return None
    first, second = a.pixels(), b.pixels()
    if (symmetry := thumbs.symmetry_between(first, second)) is None:
        return None
    return _in_place(_Aligned(first, second, symmetries.MAPS[symmetry], 0), symmetry)


def _in_place(fitted: _Aligned, symmetry: int) -> Match | None:
    """Copies share a frame, but so do things of one make, and all that a fixed camera sees."""
    exact = fitted._replace(map=symmetries.MAPS[symmetry])
    laid = exact.laid(with_fill=True)
    if intruders.has_intruder(laid):
        return None
    if thumbs.agree(exact.a, exact.b, symmetry):
        return Match(Kind.EDITED_COPY if symmetry else Kind.COPY, 1.0, exact.map[:2])
    if overlay.is_smooth(laid):
        return exact.match(Kind.EDITED_COPY, agreement.measure_coarsely(laid), _LITTLE_EVIDENCE)
    found = agreement.measure(laid)._replace(clash=0)
    needed = _STILL
    if _UNMOVED <= found.score < _STILL:
        # An edit in place moves nothing, where two photos are never framed quite alike.
        least = _UNMOVED if fitted.followers >= _MANY_KEYPOINTS else _LITTLE_EVIDENCE
        needed = float(np.interp(overlay.drift(laid), _DRIFT, (least, _STILL)))
    return exact.match(Kind.EDITED_COPY, found, needed)


def _elsewhere(pair: _Aligned, *, is_still: bool) -> Match | None:
    laid = pair.laid()
    is_turned = np.abs(pair.map[:2, :2] - np.eye(2)).max() > _TURNED
    kind = Kind.EDITED_COPY if is_turned or max(laid.shares) > _CONTAINED else Kind.OVERLAP
    if overlay.is_smooth(laid):
        return pair.match(kind, agreement.measure_coarsely(laid), _LITTLE_EVIDENCE)
    rigid, needed = agreement.measure(laid), _STILL if is_still else _MOVED
    if not is_still and pair.followers >= _SOME_KEYPOINTS:
        if rigid.of_strong >= _STRONG:
            needed = _SPOILT
        elif not 1 / _RESCALING < abs(np.linalg.det(pair.map)) < _RESCALING:
            needed = _RESCALED
    if match := pair.match(kind, rigid, needed):
        return None if is_still and intruders.has_intruder(laid, rim=5) else match

    if rigid.windows < _FEW_WINDOWS[1]:
        return None
    # A camera turns little from one frame to the next. Other views of a scene are other pictures.
    enough = _MANY_KEYPOINTS if is_still else _SOME_KEYPOINTS
    if pair.followers >= enough and not is_turned and rigid.score >= _WORTH_BENDING_FRAMES:
        # A low score is excused only as far as parallax explains it.
        excused = max(_NEAR_FRAME, rigid.score + _PARALLAX)
        needed = excused if is_still else min(needed, excused)
        kind = Kind.NEAR_FRAME if min(laid.shares) > _MOSTLY_SHARED else kind
    elif is_still or rigid.score < _WORTH_BENDING:
        return None
    elif rigid.score + _PARALLAX < needed:
        needed = _LITTLE_EVIDENCE  # Bending may then only mend a poor map of a true copy.
    return pair.match(kind, agreement.measure(overlay.bent(laid)), needed)


def _is_plausible(in_pixels: np.ndarray) -> bool:
    most, least = np.linalg.svd(in_pixels[:, :2], compute_uv=False)
    return bool(1 / _MOST_ZOOM < least <= most < min(_MOST_ZOOM, _MOST_STRETCH * least))


def _to_pixels(picture: np.ndarray) -> np.ndarray:
    height, width = picture.shape[:2]
    return np.array([[width, 0, -0.5], [0, height, -0.5], [0, 0, 1]])
