"""Recall, false joins and CPU time on edited copies, beside other methods.

`python -m bench.copies.recall PHOTOS [--seed N] [--count N] [--look-alikes FOLDER] [--alone]`

No two images in PHOTOS and FOLDER should show the same picture. Each peer gets the threshold that
gives it the most recall at Shardline's precision or better, chosen knowing the answers.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from bench.copies import edits
from shardline.matching import features, search, trials


class Result(NamedTuple):
    pairs: np.ndarray
    seconds: float


def ours(files: list[bytes]) -> Result:
    start = time.process_time()
    found = list(map(features.of_file, files))
    large = np.flatnonzero([one is not None for one in found])
    pairs = large[trials.ends(search.among([one for one in found if one]))]
    return Result(pairs, time.process_time() - start)


def at_best_threshold(likeness: np.ndarray, origin: np.ndarray, precision: float) -> np.ndarray:
    pairs = np.stack(np.triu_indices(len(likeness), 1), axis=1)
    pairs = pairs[np.argsort(-likeness[*pairs.T], kind="stable")]
    right = np.cumsum(origin[pairs[:, 0]] == origin[pairs[:, 1]])
    can_end = np.diff(likeness[*pairs.T], append=-np.inf) < 0
    good = can_end & (right >= precision * np.arange(1, len(pairs) + 1) - 1e-9)
    return pairs[: np.argmax(right * good) + 1 if good.any() else 0]


def column(result: Result, origin: np.ndarray, kinds: np.ndarray) -> dict[str, str]:
    ends = origin[result.pairs]
    is_right = ends[:, 0] == ends[:, 1]
    found = np.isin(np.arange(len(kinds)), ends[is_right, 0])
    return {
        kind.title(): f"{found[kinds == kind].mean():.2f}" for kind in [*edits.EDITS, "tiles"]
    } | {
        "All edits": f"{found[kinds != 'tiles'].mean():.3f}",
        "False joins": str((~is_right).sum()),
        "CPU ms an image, with decoding": f"{1000 * result.seconds / len(origin):.1f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("photos", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=300, help="How many photos to edit.")
    parser.add_argument("--look-alikes", type=Path, help="Images to add as they are.")
    parser.add_argument("--alone", action="store_true", help="Leave out the peers.")
    given = parser.parse_args()
    cv2.setNumThreads(1)
    made = list(edits.pairs(edits.photos_in(given.photos)[: given.count], given.seed))
    others = edits.photos_in(given.look_alikes) if given.look_alikes else []
    files = [one for _, *both in made for one in both] + [file.read_bytes() for file in others]
    origin = np.append(np.repeat(np.arange(len(made)), 2), len(made) + np.arange(len(others)))

    results = {"Shardline": (own := ours(files))}
    if not given.alone:
        from bench.copies import peers

        precision = np.equal(*origin[own.pairs].T).mean()
        for name, method in peers.load().items():
            start = time.process_time()
            likeness = method(files)
            seconds = time.process_time() - start
            results[name] = Result(at_best_threshold(likeness, origin, precision), seconds)
    kinds = np.array([kind for kind, *_ in made])
    columns = [column(result, origin, kinds) for result in results.values()]
    print(f"| | {' | '.join(results)} |\n|---|{'--:|' * len(results)}")
    for row in columns[0]:
        print(f"| {row} | {' | '.join(one[row] for one in columns)} |")


if __name__ == "__main__":
    main()
