"""Moving boxes between an image and its letterbox: the image scaled to fit a size, and centred.

Only arithmetic is used, so the same functions serve NumPy, TensorFlow and Keras tensors.
"""

from typing import Any

Size = tuple[int, int]


def fit(height: Any, width: Any, size: Size) -> Any:
    """The factor by which a letterbox of `size` scales an image."""
    down, across = size[0] / height, size[1] / width
    return (down + across - abs(down - across)) / 2


def cover(height: Any, width: Any, size: Size) -> list[Any]:
    """The share of the letterbox's height, and of its width, that the image covers."""
    scale = fit(height, width, size)
    return [height * scale / size[0], width * scale / size[1]]


def out_of_letterbox(corners: list[Any], height: Any, width: Any, size: Size) -> list[Any]:
    """ymin, xmin, ymax, xmax from 0 to 1 in the letterbox, to the same in the image.

    Corners in the margins come out below 0 or above 1.
    """
    shares = cover(height, width, size) * 2
    return [(c - (1 - share) / 2) / share for c, share in zip(corners, shares, strict=True)]
