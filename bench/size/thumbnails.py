"""Any number of distinct small JPEG files, made from a few hundred photos, with planted copies.

`python -m bench.size.thumbnails PHOTOS OUT COUNT [CLASSES]` writes class folders. Each image is the
blend of three crops from random photos, at random places, sizes and turns. Plain crops would soon
overlap each other. Blends still share single crops, which the search must not take for copies.
One image in 500 is instead an edited copy of the one before it.

They have 48 pixels a side, the least for the whole search. With CLASSES, the set is quicker to
build: only three in four images of that many of the 100 classes, and the planted pairs, have that
size. The others have 32, at which only exact copies, mirror images and quarter turns are found.

`python -m bench.size.thumbnails DATASET` then tells which of those copies a build has found.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from bench.copies import edits
from shardline.dataset import open_dataset
from shardline.imaging import images
from shardline.matching import confirm, features
from shardline.matching.features import SMALLEST_SIDE
from shardline.runtime import hashing

_CLASSES, _LAYERS, _COPY_EVERY, _TINY_SIDE = 100, 3, 500, 32
_CROPS, _LEAST_DETAIL, _DETAIL = 100_000, 3.0, 10.5


def _crops(photos: Path, side: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Crops without their mean, all equally rich in detail so that none hides the others."""
    files = edits.photos_in(photos)
    for file in files:
        photo = np.asarray(images.decode(file.read_bytes(), 320).convert("RGB"))
        sizes = [
            cv2.resize(photo, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
            for shorter in (1.5, 2.2, 3.3, 5)
            for zoom in [shorter * side / min(photo.shape[:2])]
        ]
        for which in random.choice(4, _CROPS // len(files), p=(0.05, 0.1, 0.25, 0.6)):
            top, left = random.integers(np.subtract(sizes[which].shape[:2], side))
            crop = sizes[which][top : top + side, left : left + side].astype(np.float32)
            detail = (crop - cv2.blur(crop, (7, 7))).std()
            if detail > _LEAST_DETAIL:
                crop = (crop - crop.mean()) * min(_DETAIL / detail, 2)
                yield crop.clip(-127, 127).astype(np.int8)


def _name(number: int) -> str:
    """Scrambled, so that nothing but its pixels ties a copy to its original."""
    return f"{hashing.of_text(number):016x}x.jpg"


def _edit_of(number: int) -> str | None:
    turn, rest = divmod(number + 1, _COPY_EVERY)
    return None if rest else list(edits.EDITS)[turn % len(edits.EDITS)]


def _blend(crops: list[np.ndarray], layers: np.ndarray) -> np.ndarray:
    """Each of the `layers` is eight times a crop's number, plus how that is mirrored and turned."""
    blend = np.full(crops[0].shape, 128, np.int16)
    for crop, turn in (divmod(layer, 8) for layer in layers.tolist()):
        view = crops[crop].swapaxes(0, 1) if turn & 4 else crops[crop]
        blend += view[:: 1 - (turn & 2), :: 1 - 2 * (turn & 1)]
    return blend.clip(0, 255).astype(np.uint8)


def _saved(pixels: np.ndarray, *, tiny: bool) -> bytes:
    if tiny:
        pixels = cv2.resize(pixels, (_TINY_SIDE, _TINY_SIDE), interpolation=cv2.INTER_AREA)
    return simplejpeg.encode_jpeg(pixels, 85, colorsubsampling="420")


def _class_of(number: int) -> int:
    return number // 2 % _CLASSES


def _is_tiny(number: int, classes: str | None) -> bool:
    if classes is None or _edit_of(number) or _edit_of(number + 1):
        return False
    return number % 4 == 1 or _class_of(number) >= int(classes)


def write(photos: str, out: str, count: str, classes: str | None = None) -> None:
    cv2.setNumThreads(1)
    random = np.random.default_rng(0)
    crops, pixels = list(_crops(Path(photos), SMALLEST_SIDE, random)), np.zeros(0)
    for label in range(_CLASSES):
        Path(out, f"kind{label}").mkdir(parents=True)
    for number, layers in enumerate(random.integers(8 * len(crops), size=(int(count), _LAYERS))):
        if edit := _edit_of(number):
            copy = edits.EDITS[edit](Image.fromarray(pixels), random)
            zoom = max(1, SMALLEST_SIDE / min(copy.size))
            content = edits.saved(copy.resize([round(zoom * s) for s in copy.size]), random)
        else:
            content = _saved(pixels := _blend(crops, layers), tiny=_is_tiny(number, classes))
        with open(f"{out}/kind{_class_of(number)}/{_name(number)}", "wb") as file:
            file.write(content)


def check(dataset: str) -> None:
    version = open_dataset(dataset)
    rows = version.read_index(["name", "identity"]).to_pydict()
    identity = {name.split("/")[1]: own for name, own in zip(*rows.values(), strict=True)}
    planted, found, matching = Counter[str](), Counter[str](), 0
    source = Path(version.manifest.spec["data"]["source"])
    for number in range(len(identity)):
        if edit := _edit_of(number):
            planted[edit] += 1
            found[edit] += identity[_name(number)] == identity[_name(number - 1)]
            files = (source / f"kind{_class_of(n)}" / _name(n) for n in (number - 1, number))
            one, other = (features.of_file(file.read_bytes()) for file in files)
            matching += bool(one and other and confirm.compare(one, other))
    print("| Edit | Planted | Found |\n|---|--:|--:|")
    for edit in planted:
        print(f"| {edit.title()} | {planted[edit]:,} | {found[edit] / planted[edit]:.2f} |")
    print(f"| All | {planted.total():,} | {found.total() / planted.total():.3f} |")
    print(f"Compared directly with their originals, {matching / planted.total():.3f} match.")
    others = len(identity) - len(set(identity.values())) - found.total()
    print(f"{others:,} other joins among {len(identity):,} images.")


if __name__ == "__main__":
    (check if len(sys.argv) == 2 else write)(*sys.argv[1:])
