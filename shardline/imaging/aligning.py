"""Drawing two images that show the same thing so that it lies in the same place in both."""

import numpy as np
from PIL import Image, ImageDraw

_BACKGROUND, _OUTLINE = "#20242b", "#00e676"
_FRAME = np.array([(0, 0, 1), (1, 0, 1), (1, 1, 1), (0, 1, 1)], float)


def side_by_side(
    first: Image.Image, second: Image.Image, onto_second: np.ndarray, side: int
) -> tuple[Image.Image, Image.Image]:
    """Both on a canvas whose longer side is `side`, with the part that they share outlined.

    `onto_second` [2,3] takes (x, y, 1) in the first image to (x, y) in the second, from 0 to 1.
    The second stays upright, and the first is mirrored, turned and scaled to fit it.
    """
    laid = np.vstack([onto_second, (0, 0, 1)])
    corners = np.vstack([_FRAME @ laid.T, _FRAME])[:, :2] * second.size
    low, extent = corners.min(axis=0), np.ptp(corners, axis=0)
    scale = side / extent.max()
    to_canvas = np.diag([*np.multiply(second.size, scale), 1])
    to_canvas[:2, 2] = -low * scale
    width, height = np.rint(extent * scale).clip(1).astype(int).tolist()
    shared = (_within_frame(_FRAME @ laid.T) @ to_canvas.T)[:, :2].clip(1, (width - 2, height - 2))

    def drawn(image: Image.Image, place: np.ndarray) -> Image.Image:
        back = np.diag([*image.size, 1]) @ np.linalg.inv(place)
        canvas = image.convert("RGB").transform(
            (width, height),
            Image.Transform.AFFINE,
            back[:2].ravel().tolist(),
            Image.Resampling.BILINEAR,
            fillcolor=_BACKGROUND,
        )
        if len(shared):
            ImageDraw.Draw(canvas).line(
                np.vstack([shared, shared[0]]).ravel().tolist(), _OUTLINE, 2
            )
        return canvas

    return drawn(first, to_canvas @ laid), drawn(second, to_canvas)


def _within_frame(polygon: np.ndarray) -> np.ndarray:
    """The part of a convex polygon [K,3] whose x and y lie from 0 to 1."""
    for edge in ((1, 0, 0), (0, 1, 0), (-1, 0, 1), (0, -1, 1)):
        depth, kept = polygon @ edge, []
        for i in range(len(polygon)):
            if (depth[i - 1] < 0) != (depth[i] < 0):
                share = depth[i - 1] / (depth[i - 1] - depth[i])
                kept.append(polygon[i - 1] + share * (polygon[i] - polygon[i - 1]))
            if depth[i] >= 0:
                kept.append(polygon[i])
        polygon = np.reshape(kept, (-1, 3))
    return polygon
