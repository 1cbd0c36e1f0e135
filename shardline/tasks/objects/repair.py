"""Repairing boxes and bringing them into the frame of the upright pixels."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.tasks import lists

# Past an edge by less than this many pixels is rounding, and not worth a row in the report.
_ROUNDING = 0.5
# For the EXIF orientations that swap the sides: whether y and x are mirrored after the swap.
_MIRRORS = {5: (False, False), 6: (False, True), 7: (True, True), 8: (True, False)}
_NO_AREA, _CLIPPED_MUCH = "box without area", "clipped over a tenth of it"


class Frames(NamedTuple):
    """For each image, what its boxes were drawn on. Sizes are [N,2] heights and widths."""

    upright: np.ndarray
    declared: np.ndarray
    size: np.ndarray
    misstated: np.ndarray
    shrunk: np.ndarray
    """The image was made smaller after it was labelled."""
    sideways: np.ndarray
    """The boxes were drawn before EXIF turned the image."""
    relative: np.ndarray
    orientation: np.ndarray

    def shares(self, places: np.ndarray, owner: np.ndarray) -> np.ndarray:
        """Places [M,P,2] as y and x in the rows `owner` [M], from 0 to 1 in the upright image."""
        places = places / np.where(self.relative[:, None], 1, self.size)[owner, None]
        for turn, mirrors in _MIRRORS.items():
            turned = (self.sideways & (self.orientation == turn))[owner]
            swapped = places[turned][..., ::-1]
            places[turned] = np.where(mirrors, 1 - swapped, swapped)
        return places


class Repaired(NamedTuple):
    """All M boxes of some rows."""

    boxes: np.ndarray
    """[M,4] ymin, xmin, ymax, xmax from 0 to 1."""
    owner: np.ndarray
    """[M] the row of each."""
    keep: np.ndarray
    found: list[Finding]
    frames: Frames


def repair(rows: pa.Table, unreported: np.ndarray | np.bool_ = np.False_) -> Repaired:
    """Checks the boxes of listed rows that have their images' facts."""
    given = pc.list_flatten(rows["corners"]).to_numpy().reshape(-1, 2, 2)
    owner = lists.owners(rows["crowd"])
    frames = _frames(rows, given.max(axis=1), owner)
    ends = frames.shares(given, owner)
    corners = np.stack([ends.min(axis=1), ends.max(axis=1)], axis=1)
    clipped = corners.clip(0, 1)
    outside = (np.abs(corners - clipped) * frames.upright[owner, None] > _ROUNDING).any(axis=(1, 2))
    boxes = clipped.reshape(-1, 4).astype(np.float32)
    keep = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])

    far = (np.diff(clipped, axis=1) < 0.9 * np.diff(corners, axis=1)).any(axis=(1, 2))

    found = []
    for fault, affected, remedy in (
        ("corners swapped", keep & (given[:, 0] > given[:, 1]).any(axis=1), "put them in order"),
        ("box past the edge", keep & outside & ~far, "clipped it"),
        ("box past the edge", keep & outside & far, _CLIPPED_MUCH),
        (_NO_AREA, ~keep, "dropped the box and kept the image"),
    ):
        for box in np.flatnonzero(affected & ~unreported):
            values = ", ".join(f"{value:g}" for value in given[box, :, ::-1].ravel())  # x first
            found.append(repaired(rows, owner[box], fault, f"box ({values}): {remedy}."))
    return Repaired(boxes, owner, keep, [*found, *_frame_repairs(rows, frames)], frames)


def implausible(sizes: np.ndarray, found: Sequence[Finding]) -> Iterator[tuple[str, str]]:
    """Signs of wrong units, from the [M] sizes in pixels of the boxes kept, and the repairs."""
    lost = [one for one in found if one.fault == _NO_AREA]
    clipped = [one for one in found if one.reason.endswith(f"{_CLIPPED_MUCH}.")]
    tiny, total = int((sizes < 0.999).sum()), len(sizes) + len(lost)
    if not total:
        yield "empty", "no image has any object. Check that the labels were exported with boxes."
    elif 2 * (tiny + len(lost) + len(clipped)) > total:
        counts = {
            "are smaller than a pixel": tiny,
            "have no area inside the image": len(lost),
            "reach far past its edge": len(clipped),
        }
        said = " and ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        example = "".join(f" For example, {one.reason}" for one in (*lost, *clipped)[:1])
        cause = (
            f"of {total:,} boxes, {said}.{example} They seem to be in other units (shares for "
            "pixels, or corners for a width and height) or for images of another size."
        )
        yield "units", f"{cause} Export them again."


def _column(rows: pa.Table, name: str, default: object) -> np.ndarray:
    return rows[name].fill_null(default).to_numpy(zero_copy_only=False)


def _frames(rows: pa.Table, far_corners: np.ndarray, owner: np.ndarray) -> Frames:
    sides = ("height", "width")
    upright = np.stack([_column(rows, side, 0) for side in sides], axis=1).astype(np.float64)
    declared = np.stack([_column(rows, f"declared_{side}", -1) for side in sides], axis=1)

    def fit(size: np.ndarray) -> np.ndarray:
        over = (far_corners > size[owner] * 1.02 + 1).any(axis=1)
        return np.bincount(owner[over], minlength=len(rows)) == 0

    # Some labelling tools ignore EXIF. The size that they wrote down, or the boxes, give them away.
    stored, stated = upright[:, ::-1], (declared > 0).all(axis=1)
    relative, orientation = _column(rows, "relative", False), _column(rows, "orientation", 1)
    overflows = ~relative & ~fit(upright)
    sideways = (orientation >= 5) & (upright[:, 0] != upright[:, 1])
    sideways &= np.where(stated, (declared == stored).all(axis=1), overflows & fit(stored))
    size = np.where(sideways[:, None], stored, upright)
    misstated = (declared != -1).any(axis=1) & (declared != size).any(axis=1)
    # An image that was shrunk after labelling: the boxes fit the stated size and not the real one.
    scale = declared / size
    shrunk = misstated & stated & overflows & fit(declared)
    shrunk &= np.isclose(scale[:, 1], scale[:, 0], rtol=0.02)
    size = np.where(shrunk[:, None], declared, size)
    return Frames(upright, declared, size, misstated, shrunk, sideways, relative, orientation)


def _frame_repairs(rows: pa.Table, frames: Frames) -> Iterator[Finding]:
    upright, declared, _, misstated, shrunk, sideways, *_ = frames
    for fault, affected, remedy in (
        ("wrong size", misstated & ~shrunk, "took the boxes as pixels of the image"),
        ("wrong size", shrunk, "scaled the boxes, which only fit the stated size"),
        ("boxes drawn before EXIF rotation", sideways, "turned the boxes with the image"),
    ):
        for row in np.flatnonzero(affected):
            said, real = (f"{size[1]:g}×{size[0]:g}" for size in (declared[row], upright[row]))
            claim = f"the size is given as {said} and " if misstated[row] else ""
            yield repaired(rows, row, fault, f"{claim}the image is {real}: {remedy}.")


def repaired(rows: pa.Table, row: np.integer, fault: str, reason: str) -> Finding:
    name, labels = rows["name"][row].as_py(), rows["origin"][row].as_py()
    return rejects.repaired(name, fault, f"{labels}: {reason}" if labels else reason)
