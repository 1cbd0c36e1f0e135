"""The CPU time that the search adds to `shardline build`, for each 640×480 photo.

`python -m bench.copies.cost [PHOTOS]` builds a tenth of the photos, then all, and then adds one in
a hundred, each with the search and with `--copies exact`. Without PHOTOS it generates 10,000.
"""

import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from bench.copies import edits
from bench.measure import ours

_SIZE, _GENERATED = (640, 480), 10_000


def _photos(folder: str | None) -> Iterator[Image.Image]:
    if folder:
        for file in edits.photos_in(Path(folder)):
            yield Image.open(file).convert("RGB").resize(_SIZE)
        return
    random = np.random.default_rng(0)
    for _ in range(_GENERATED):
        pixels = np.full((3, 4, 3), 128, np.float32)
        for step in (5, 10, 20, 40):  # Detail of every size, as in a photo.
            pixels = cv2.resize(pixels, (4 * step, 3 * step), interpolation=cv2.INTER_CUBIC)
            pixels += 20 * random.standard_normal((3 * step, 4 * step, 1), np.float32)
        yield Image.fromarray(cv2.resize(pixels.clip(0, 255).astype(np.uint8), _SIZE))


def _seconds(source: Path, out: Path, copies: str) -> float:
    def so_far() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start, command = so_far(), ours("build", source, out, "--copies", copies, "--workers", 1)
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return so_far() - start


def main(photos: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        root, files = Path(folder), list[Path]()
        for number, photo in enumerate(_photos(photos)):
            files.append(root / f"photo{number:x}x.jpg")
            photo.save(files[-1], quality=85)
        most = len(files) * 100 // 101
        print("| Build | Photos | Search | No search | Added ms a photo |\n|---|--:|--:|--:|--:|")
        for title, count, out in (
            ("New", most // 10, "a"),
            ("New", most, "b"),
            ("Grown", len(files), "b"),
        ):
            for number, file in enumerate(files[:count]):
                (into := root / "source" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
                if file.exists():
                    file.rename(into / file.name)
            near, exact = (_seconds(root / "source", root / out / c, c) for c in ("near", "exact"))
            added = 1000 * (near - exact) / count
            print(
                f"| {title} | {count:,} | {near:.1f} s | {exact:.1f} s | {added:.2f} |", flush=True
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
