from pathlib import Path

import numpy as np
from PIL import Image
from support import put

from shardline.tasks.masks import stored

COLOURS = np.uint8([[20, 20, 20], [240, 0, 0], [0, 0, 240]])


def regions(seed, size=(48, 32)):
    """Class 0, with a rectangle of class 1 on the left and one of class 2 on the right."""
    random, (width, height) = np.random.default_rng(seed), size
    mask = np.zeros((height, width), np.uint8)
    for label in (1, 2):
        top, left = random.integers(1, height // 2), random.integers(1, width // 4)
        left += (label - 1) * width // 2
        mask[top : top + height // 3, left : left + width // 4] = label
    return mask


def showing(mask, seed=0):
    """A noisy image in which each class has a colour."""
    noise = np.random.default_rng(seed).integers(0, 16, (*mask.shape, 3), np.uint8)
    return Image.fromarray(COLOURS[mask] + noise)


def with_masks(root, seeds, sizes=((48, 32),)):
    for seed in seeds:
        mask = regions(seed, sizes[seed % len(sizes)])
        put(root / f"images/{seed}.png", showing(mask, seed))
        put(root / f"masks/{seed}.png", Image.fromarray(mask))
    return root


def masks(dataset):
    """For each file's stem, the name of each pixel's class; "" where it is ignored."""
    names = np.array(dataset.classes + [""] * 256)
    rows = dataset.with_labels(dataset.index).to_pylist()
    return {Path(row["name"]).stem: names[stored.decoded(row["mask"])].tolist() for row in rows}


def named(mask, names="012"):
    return np.array([*names] + [""] * 256)[mask].tolist()
