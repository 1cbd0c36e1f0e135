"""Seeded edits and tiles of real photos: copies whose origin is known.

`python -m bench.copies.edits PHOTOS OUT [SEED]` writes each photo to train and its copy to test.
"""

import io
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from shardline.imaging import images

Random = np.random.Generator
_BICUBIC = Image.Resampling.BICUBIC


def _fill(random: Random) -> str:
    return str(random.choice(["black", "black", "white", "#727272"]))


def resized(photo: Image.Image, random: Random) -> Image.Image:
    return ImageOps.scale(photo, max(random.uniform(0.25, 0.8), 48 / min(photo.size)))


def mirrored(photo: Image.Image, random: Random) -> Image.Image:
    return ImageOps.mirror(photo) if random.random() < 0.7 else ImageOps.flip(photo)


def turned(photo: Image.Image, random: Random) -> Image.Image:
    angle, expand = random.uniform(0, 360), random.random() < 0.5
    return photo.rotate(angle, _BICUBIC, expand, fillcolor=_fill(random))


def shifted(photo: Image.Image, random: Random) -> Image.Image:
    right, down = random.uniform(-0.2, 0.2, 2) * photo.size
    return photo.rotate(0, _BICUBIC, translate=(right, down), fillcolor=_fill(random))


def cropped(photo: Image.Image, random: Random) -> Image.Image:
    area = random.uniform(0.5, 0.8)
    across = area ** random.uniform(0.25, 0.75)
    size = np.multiply(photo.size, (across, area / across))
    corner = random.random(2) * (photo.size - size)
    return photo.crop((*corner, *(corner + size)))


def padded(photo: Image.Image, random: Random) -> Image.Image:
    left, top, right, bottom = map(int, random.uniform(0, 0.25, 4) * (photo.size * 2))
    return ImageOps.expand(photo, (left, top, right, bottom), _fill(random))


def stretched(photo: Image.Image, random: Random) -> Image.Image:
    factor = random.uniform(1.15, 1.6) ** random.choice([-1, 1])
    return photo.resize((round(photo.width * factor), photo.height), _BICUBIC)


def recoloured(photo: Image.Image, random: Random) -> Image.Image:
    hue, *rest = photo.convert("HSV").split()
    turn = int(random.integers(-40, 41))
    photo = Image.merge("HSV", [hue.point(lambda h: (h + turn) % 256), *rest]).convert("RGB")
    photo = ImageEnhance.Color(photo).enhance(max(0, random.uniform(-0.3, 1.6)))
    for change in (ImageEnhance.Brightness, ImageEnhance.Contrast):
        photo = change(photo).enhance(random.uniform(0.65, 1.35))
    gamma = random.uniform(0.7, 1.4)
    return photo.point(lambda level: round(255 * (level / 255) ** gamma))


def blurred(photo: Image.Image, random: Random) -> Image.Image:
    return photo.filter(ImageFilter.GaussianBlur(random.uniform(1, 4) * max(photo.size) / 640))


def noisy(photo: Image.Image, random: Random) -> Image.Image:
    pixels = np.array(photo, np.float32)
    if random.random() < 0.5:
        pixels += random.uniform(5, 25) * random.standard_normal(pixels.shape, np.float32)
    else:  # Salt and pepper.
        hit = random.random(pixels.shape[:2]) < random.uniform(0.005, 0.05)
        pixels[hit] = 255 * random.integers(0, 2, (hit.sum(), 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


_SINGLE = (
    resized, mirrored, turned, shifted, cropped, padded, stretched, recoloured, blurred, noisy,
)  # fmt: skip


def several(photo: Image.Image, random: Random) -> Image.Image:
    for number in random.choice(len(_SINGLE), 3, replace=False):
        photo = _SINGLE[number](photo, random)
    return photo


EDITS: dict[str, Callable[[Image.Image, Random], Image.Image]] = {
    edit.__name__: edit for edit in (*_SINGLE, several)
}


def tiles(photo: Image.Image, random: Random) -> tuple[Image.Image, Image.Image]:
    """Two square tiles, side by side or one above the other, that share a third of their area."""
    along = int(photo.height > photo.width)
    side = int(min(photo.size[along] * 3 / 5, photo.size[1 - along]))
    step = np.eye(2, dtype=int)[along] * -(-2 * side // 3)
    corner = (random.random(2) * (photo.size - step - side)).astype(int)
    first, second = (photo.crop((*at, *(at + side))) for at in (corner, corner + step))
    return first, second


def saved(photo: Image.Image, random: Random) -> bytes:
    photo.save(stream := io.BytesIO(), "JPEG", quality=int(random.integers(60, 96)))
    return stream.getvalue()


def pairs(files: list[Path], seed: int) -> Iterator[tuple[str, bytes, bytes]]:
    """For each photo, the kind of edit and two JPEG files. The kinds and `tiles` take turns.

    A photo gives one pair only, so that no copy can be found by way of another.
    """
    kinds = [*EDITS, "tiles"]
    for number, file in enumerate(files):
        random, kind = np.random.default_rng([seed, number]), kinds[(number + seed) % len(kinds)]
        photo = images.decode(file.read_bytes(), 640).convert("RGB")
        photo.thumbnail((640, 640))
        both = tiles(photo, random) if kind == "tiles" else (photo, EDITS[kind](photo, random))
        yield kind, saved(both[0], random), saved(both[1], random)


def photos_in(folder: Path) -> list[Path]:
    return sorted(Path(file.path) for file in images.files_at(str(folder.absolute())))


def main(photos: str, out: str, seed: str = "0") -> None:
    for number, (kind, *both) in enumerate(pairs(photos_in(Path(photos)), int(seed))):
        for split, content in zip(("train", "test"), both, strict=True):
            (folder := Path(out, split, kind)).mkdir(parents=True, exist_ok=True)
            (folder / f"{split}{number}.jpg").write_bytes(content)


if __name__ == "__main__":
    main(*sys.argv[1:])
