"""What the search does to the score on a set that was augmented before it was split.

`python -m bench.copies.mended SOURCE [SEEDS]` splits a folder of classes by file, which leaks, and
with each picture's copies together. Names are ignored in both. The model is a support vector
machine on 32×32 grey pixels, which takes a second to fit and has no randomness of its own.
"""

import functools
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.svm import SVC

import shardline
from shardline.imaging import images

_SIDE = 32
_SHARES = {"train": 0.7, "test": 0.3}


@functools.cache
def _pixels(file: Path) -> np.ndarray:
    grey = images.decode(file.read_bytes(), _SIDE).convert("L").resize((_SIDE, _SIDE))
    pixels = np.asarray(grey, float).ravel()
    return (pixels - pixels.mean()) / (pixels.std() + 1)


def main(source: str, seeds: str = "3") -> None:
    print("| `--copies` | Seed | Identities | Test accuracy |\n|---|--:|--:|--:|")
    for copies in ("exact", "near"):
        with tempfile.TemporaryDirectory() as out:
            for seed in range(int(seeds)):
                settings = {"copies": copies, "identity": "file", "split": _SHARES, "seed": seed}
                index = shardline.build(source, out, resplit=True, workers=1, **settings).index
                x = np.array([_pixels(Path(source, name)) for name in index["name"].to_pylist()])
                y, held = index["label"].to_numpy(), index["split"].to_numpy() == "test"
                score = SVC(C=10).fit(x[~held], y[~held]).score(x[held], y[held])
                identities = len(index["identity"].unique())
                print(f"| {copies} | {seed} | {identities:,} | {score:.3f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
