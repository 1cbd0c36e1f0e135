"""Repairing boxes and bringing them into the frame of the upright pixels."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.beam_jobs import findings
from shardline.beam_jobs.findings import Finding

# Past an edge by less than this many pixels is rounding, and not worth a row in the report.
_ROUNDING = 0.5
# For the EXIF orientations that swap the sides: whether x and y are mirrored after the swap.
_MIRRORS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


def repair(rows: pa.Table) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[Finding]]:
    """Checks the boxes of listed rows that have their images' facts.

    Returns:
        For all M boxes: [M,4] ymin, xmin, ymax, xmax from 0 to 1, [M] the row of each, [M] which
        to keep, and what was repaired.
    """

    def column(name: str, default: object) -> np.ndarray:
        return rows[name].fill_null(default).to_numpy(zero_copy_only=False)

    given = pc.list_flatten(rows["corners"]).to_numpy().reshape(-1, 2, 2)
    owner = np.repeat(np.arange(len(rows)), pc.list_value_length(rows["crowd"]).to_numpy())
    upright = np.stack([column("width", 0), column("height", 0)], axis=1).astype(np.float64)
    declared = np.stack([column("declared_width", -1), column("declared_height", -1)], axis=1)
    relative, orientation = column("relative", False), column("orientation", 1)
    corners = np.stack([given.min(axis=1), given.max(axis=1)], axis=1)

    def fit(size: np.ndarray) -> np.ndarray:
        over = (corners[:, 1] > size[owner] * 1.02 + 1).any(axis=1)
        return np.bincount(owner[over], minlength=len(rows)) == 0

    # Some labelling tools ignore EXIF. The size that they wrote down, or the boxes, give them away.
    stored, stated = upright[:, ::-1], (declared > 0).all(axis=1)
    overflows = ~relative & ~fit(upright)
    sideways = (orientation >= 5) & (upright[:, 0] != upright[:, 1])
    sideways &= np.where(stated, (declared == stored).all(axis=1), overflows & fit(stored))
    frame = np.where(sideways[:, None], stored, upright)
    misstated = (declared != -1).any(axis=1) & (declared != frame).any(axis=1)
    # An image that was shrunk after labelling: the boxes fit the stated size and not the real one.
    scale = declared / frame
    shrunk = misstated & stated & overflows & fit(declared)
    shrunk &= np.isclose(scale[:, 0], scale[:, 1], rtol=0.02)
    frame = np.where(shrunk[:, None], declared, frame)

    corners = corners / np.where(relative[:, None], 1, frame)[owner, None]
    for turn, mirrors in _MIRRORS.items():
        turned = (sideways & (orientation == turn))[owner]
        swapped = corners[turned][..., ::-1]
        corners[turned] = np.sort(np.where(mirrors, 1 - swapped, swapped), axis=1)
    clipped = corners.clip(0, 1)
    outside = (np.abs(corners - clipped) * upright[owner, None] > _ROUNDING).any(axis=(1, 2))
    boxes = clipped[..., ::-1].reshape(-1, 4).astype(np.float32)
    keep = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)

    def origin(row: np.integer) -> tuple[str, str]:
        name, labels = rows["name"][row].as_py(), rows["origin"][row].as_py()
        return name, f"{labels}: " if labels else ""

    found = []
    for fault, affected, remedy in (
        ("corners swapped", keep & (given[:, 0] > given[:, 1]).any(axis=1), "put them in order"),
        ("box past the edge", keep & outside, "clipped it"),
        ("box without area", ~keep, "dropped the box and kept the image"),
    ):
        for box in np.flatnonzero(affected):
            name, labels = origin(owner[box])
            values = ", ".join(f"{value:g}" for value in given[box].ravel())
            found.append(findings.repaired(name, fault, f"{labels}box ({values}): {remedy}."))
    for fault, affected, remedy in (
        ("wrong size", misstated & ~shrunk, "took the boxes as pixels of the image"),
        ("wrong size", shrunk, "scaled the boxes, which only fit the stated size"),
        ("boxes drawn before EXIF rotation", sideways, "turned the boxes with the image"),
    ):
        for row in np.flatnonzero(affected):
            name, labels = origin(row)
            said, real = (f"{size[0]:g}×{size[1]:g}" for size in (declared[row], upright[row]))
            claim = f"the size is given as {said} and " if misstated[row] else ""
            reason = f"{labels}{claim}the image is {real}: {remedy}."
            found.append(findings.repaired(name, fault, reason))
    return boxes, owner, keep, found
