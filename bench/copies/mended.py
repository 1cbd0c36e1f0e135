"""What the search does to the score on a set that was augmented before it was split.

`python -m bench.copies.mended SOURCE [SEEDS]` trains on a split of the files, which leaks, and on
one that keeps each picture's copies together. Names are ignored in both.
"""

import sys
import tempfile

import shardline

_BUILD = {"identity": "file", "resize": 64, "split": "train=0.6,val=0.1,test=0.3"}


def main(source: str, seeds: str = "3") -> None:
    print("| Seed | `--copies` | Held-out examples that leak | Test accuracy |\n|--:|---|--:|--:|")
    for seed in range(int(seeds)):
        for copies in ("exact", "near"):
            with tempfile.TemporaryDirectory() as folder:
                data = shardline.build(source, f"{folder}/data", copies=copies, seed=seed, **_BUILD)
                leaked = shardline.audit(data, identity="file", copies="near")["leaked_examples"]
                score = shardline.evaluate(shardline.train(data, f"{folder}/model", seed=seed))
            print(f"| {seed} | {copies} | {leaked} | {score['accuracy']:.3f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
