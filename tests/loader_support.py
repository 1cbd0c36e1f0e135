"""What the loader's tests share."""

import numpy as np


def keys(batches):
    """Each batch as the bytes of its images, which tell the examples apart."""
    return [[image.tobytes() for image in np.asarray(images)] for images, _ in batches]


def flat(batches):
    return [key for batch in keys(batches) for key in batch]


def stored(dataset, split):
    return sorted(
        dataset.pixels(row).tobytes() for row in dataset.read_index(splits=[split]).to_pylist()
    )
