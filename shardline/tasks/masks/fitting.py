"""Whether masks fit their images. The rows are listed ones, with their images' facts."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding

# A mask is its image at another scale if their shapes differ by less than this share.
_SAME_SHAPE = 0.02


def misfits(rows: pa.Table) -> dict[int, Finding]:
    """By row, the masks that neither a turn nor a scale brings onto their images."""
    upright, sideways = _fits(rows)
    return {
        row: rejects.rejected(
            rows["name"][row].as_py(),
            "mask of another size",
            f"{_sizes(rows, row)}. Save the mask at the image's size.",
        )
        for row in np.flatnonzero(~upright & ~sideways).tolist()
    }


def turns(rows: pa.Table) -> tuple[np.ndarray, list[Finding]]:
    """The EXIF orientation that brings each mask upright, and what was repaired.

    Some tools paint on the pixels as they are stored, before EXIF turns them. A mask's shape shows
    that only for a quarter turn of an oblong image, so the others are taken to be like those.
    """
    upright, sideways = _fits(rows)
    orientation = _orientation(rows)
    is_open = (orientation > 1) & ~rows["mask_is_upright"].to_numpy()
    is_clear = is_open & (orientation >= 5) & (upright != sideways)
    usually_turned = (is_clear & sideways).sum() > (is_clear & upright).sum()
    turned = np.where(is_clear, sideways, is_open & usually_turned)
    mask, image = _shapes(rows)
    scaled = (np.where((turned & sideways)[:, None], mask[:, ::-1], mask) != image).any(axis=1)

    def repairs() -> Iterator[Finding]:
        for fault, affected, remedy in (
            ("mask drawn before EXIF rotation", turned, "turned the mask with the image"),
            ("mask of another size", scaled, "scaled the mask, which has the same shape"),
        ):
            for row in np.flatnonzero(affected).tolist():
                name = rows["name"][row].as_py()
                yield rejects.repaired(name, fault, f"{_sizes(rows, row)}: {remedy}.")

    return np.where(turned, orientation, 1).astype(np.int8), list(repairs())


def _orientation(rows: pa.Table) -> np.ndarray:
    return rows["orientation"].fill_null(1).to_numpy()


def _shapes(rows: pa.Table) -> list[np.ndarray]:
    """[N,2] heights and widths: of the masks, and of the upright images."""
    return [np.stack([rows[f"{of}height"], rows[f"{of}width"]], axis=1) for of in ("mask_", "")]


def _fits(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Which masks have the shape of the upright image, and which that of its stored pixels."""
    mask, image = _shapes(rows)

    def fits(shape: np.ndarray) -> np.ndarray:
        scale = mask / shape
        return np.isclose(scale[:, 0], scale[:, 1], rtol=_SAME_SHAPE)

    may_turn = (_orientation(rows) >= 5) & ~rows["mask_is_upright"].to_numpy()
    return fits(image), may_turn & fits(image[:, ::-1])


def _sizes(rows: pa.Table, row: int) -> str:
    sizes = "{origin}: the mask is {mask_width}×{mask_height} and the image is {width}×{height}"
    return sizes.format_map(rows.slice(row, 1).to_pylist()[0])
