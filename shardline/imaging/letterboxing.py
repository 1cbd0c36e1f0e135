"""Moving boxes between an image and its letterbox: the image scaled to fit a size, and centred.

Only arithmetic is used, so the same functions serve NumPy, TensorFlow and Keras tensors.
"""

from typing import Any

Size = tuple[int, int]


def fit(height: Any, width: Any, size: Size) -> Any:
    """The factor by which a letterbox of `size` scales an image."""
    down, across = size[0] / height, size[1] / width
    return (down + across - abs(down - across)) / 2


def _cover(height: Any, width: Any, size: Size) -> list[Any]:
    """For ymin, xmin, ymax and xmax, the share of the letterbox that the image covers."""
    scale = fit(height, width, size)
    return [height * scale / size[0], width * scale / size[1]] * 2


def into_letterbox(corners: list[Any], height: Any, width: Any, size: Size) -> list[Any]:
    """ymin, xmin, ymax, xmax from 0 to 1 in the image, to the same in the letterbox."""
    covers = _cover(height, width, size)
    return [c * cover + (1 - cover) / 2 for c, cover in zip(corners, covers, strict=True)]


def out_of_letterbox(corners: list[Any], height: Any, width: Any, size: Size) -> list[Any]:
    """The inverse of `into_letterbox`. Corners in the margins come out below 0 or above 1."""
    covers = _cover(height, width, size)
    return [(c - (1 - cover) / 2) / cover for c, cover in zip(corners, covers, strict=True)]
