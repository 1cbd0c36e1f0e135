"""Thirty tiny images in three classes, for formats that hold their pixels."""

import numpy as np

DIGITS = np.random.default_rng(0).integers(0, 256, (30, 6, 5), np.uint8)


def content(dataset):
    names = dataset.manifest.classes
    return sorted(
        (dataset.pixels(row).tobytes(), names[row["label"]]) for row in dataset.index.to_pylist()
    )


DIGIT_CONTENT = sorted((image.tobytes(), str(i % 3)) for i, image in enumerate(DIGITS))
