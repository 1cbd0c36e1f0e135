"""Generated photos with VOC labels. They are seeded, and made once."""

import functools
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

SMALL = ((320, 240), (500, 375), (375, 500), (640, 480))
LARGE = ((1600, 1200), (2048, 1536), (3000, 2000))
CLASSES = ("ant", "bee", "cat", "dog")


def _grain(random: np.random.Generator, width: int, height: int) -> Image.Image:
    """Detail at several scales, which gives the files about the two bits a pixel of real photos.

    Each photo needs its own, or they would be overlapping views of one picture.
    """
    layers = (
        Image.fromarray(random.integers(0, 256, (height // s, width // s), np.uint8))
        for s in (1, 3, 9)
    )
    fine, middle, coarse = (
        layer.resize((width, height), Image.Resampling.BICUBIC) for layer in layers
    )
    return Image.blend(Image.blend(fine, middle, 0.6), coarse, 0.5).convert("RGB")


def _make(root: Path, sizes: tuple[tuple[int, int], ...], number: int) -> None:
    random, (width, height) = np.random.default_rng(number), sizes[number // 4 % len(sizes)]
    shapes = Image.fromarray(random.integers(0, 256, (6, 8, 3), np.uint8)).resize(
        (width, height), Image.Resampling.BILINEAR
    )
    label = CLASSES[number % 4]
    photo = Image.blend(shapes, _grain(random, width, height), 0.3)
    photo.save(root / f"images/{label}/{number}.jpg", quality=88)
    objects = "".join(
        f"<object><name>{label}</name><bndbox><xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + 90}</xmax>"
        f"<ymax>{y + 70}</ymax></bndbox></object>"
        for x, y in random.integers(0, 150, (3, 2))
    )
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    (root / f"labels/{number}.xml").write_text(
        f"<annotation><filename>{number}.jpg</filename>{size}{objects}</annotation>"
    )


def add_photos(root: Path, numbers: range, sizes: tuple[tuple[int, int], ...] = SMALL) -> None:
    for folder in ("labels", *(f"images/{label}" for label in CLASSES)):
        (root / folder).mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        list(pool.map(functools.partial(_make, root, sizes), numbers, chunksize=50))


def photos(work: Path, count: int, sizes: tuple[tuple[int, int], ...] = SMALL) -> Path:
    """A VOC source, whose `images` folder alone is a source of class folders."""
    root = work / f"photos-{count}-{sizes[0][0]}"
    if not (root / ".whole").exists():
        add_photos(root, range(count), sizes)
        (root / ".whole").touch()
    for file in root.rglob("*.*"):  # Or whoever goes first would pay for reading them from disk.
        file.read_bytes()
    return root
