"""`python -m bench.labels SOURCE FAULT`: how many planted mistakes `audit --labels` puts first.

The source is built, and its labels are written out again with a fault in 5% of the examples. The
audit then runs through the command line on that copy.
"""

import argparse
import csv
import json
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import shardline
from shardline.dataset import find_dataset
from shardline.dataset.convert import convert

PLANTED, LOOKED_AT = 0.05, 0.075
_SHIFT = (0.3, 0.5)  # Of the box's side, along each axis.

Line = dict[str, str]


def swapped(lines: list[Line], classes: list[str], chance: random.Random) -> None:
    """Another class for the example, or for one of its boxes."""
    line = chance.choice(lines)
    column = "label" if "label" in line else "class"
    line[column] = chance.choice([name for name in classes if name != line[column]])


def removed(lines: list[Line], classes: list[str], chance: random.Random) -> None:
    line = lines.pop(chance.randrange(len(lines)))
    if not lines:
        lines.append(
            line | dict.fromkeys(("class", "xmin", "ymin", "xmax", "ymax", "is_crowd"), "")
        )


def shifted(lines: list[Line], classes: list[str], chance: random.Random) -> None:
    """What leaves the image is cut off, so a box that fills the image only shrinks."""
    line = chance.choice(lines)
    for low, high, side in (("xmin", "xmax", "width"), ("ymin", "ymax", "height")):
        length = float(line[high]) - float(line[low])
        step = chance.choice((-1, 1)) * chance.uniform(*_SHIFT) * length
        for corner in (low, high):
            line[corner] = f"{min(max(float(line[corner]) + step, 0), float(line[side])):.1f}"


FAULTS = {fault.__name__: fault for fault in (swapped, removed, shifted)}


def plant(folder: Path, faults: list[str], classes: list[str], seed: int) -> dict[str, str]:
    """Rewrites the tables that `convert` wrote as one. Returns the fault of each spoilt image."""
    images, chance = defaultdict(list), random.Random(seed)
    for table in sorted(folder.glob("*.csv")):
        for line in csv.DictReader(table.read_text().splitlines()):
            images[next(iter(line.values()))].append(line)
        table.unlink()
    labelled = sorted(name for name, lines in images.items() if lines[0].get("class") != "")
    chosen = chance.sample(labelled, round(PLANTED * len(images)) * len(faults))
    planted = {name: faults[i % len(faults)] for i, name in enumerate(chosen)}
    for name, fault in planted.items():
        FAULTS[fault](images[name], classes, chance)
    lines = [line for own in images.values() for line in own]
    with open(folder / "labels.csv", "w", newline="") as stream:
        writer = csv.DictWriter(stream, list(lines[0]))
        writer.writeheader()
        writer.writerows(lines)
    return planted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("faults", nargs="+", choices=FAULTS, help="Each is planted in its own 5%%.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--page", help="Where to keep the audit's page.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        is_built = find_dataset(str(Path(given.source).absolute()))
        dataset = is_built or shardline.build(given.source, f"{work}/dataset")
        convert(dataset, f"{work}/copy", "csv")
        planted = plant(Path(work, "copy"), given.faults, dataset.classes, given.seed)
        command = [
            "audit",
            f"{work}/copy",
            "--labels",
            "--json",
            "--page",
            given.page or f"{work}/a.html",
        ]
        done = subprocess.run(
            [Path(sys.executable).with_name("shardline"), *command], stdout=subprocess.PIPE
        )
    ranked = [suspect["name"] for suspect in json.loads(done.stdout)["suspect_labels"]]
    first = round(LOOKED_AT * len(dataset))
    for fault in given.faults:
        # The examples with the other faults are neither hits nor misses.
        counted = [name for name in ranked if planted.get(name, fault) == fault]
        places = [place for place, name in enumerate(counted, 1) if name in planted]
        found, count = sum(place <= first for place in places), [*planted.values()].count(fault)
        print(
            f"{fault}: {found} of {count} in the first {first} of {len(dataset)}. Places: {places}"
        )


if __name__ == "__main__":
    main()
