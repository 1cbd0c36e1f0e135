"""The races. Each gives rows of results, by title."""

import functools
import itertools
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np

import shardline
from bench import inputs, writers
from bench.learning import model, steps, training
from bench.loading import jpeg, raw, transform
from bench.measure import Contender, Results, ours, race, run, script, with_torch
from shardline.dataset import summary
from shardline.fileformats import record_keys, records, tfrecord

NAMES = {
    "loop": "TFRecordWriter loop",
    "pool": "the loop in a process pool",
    "unchecked-loop": "the loop, decoding nothing",
    "unchecked-pool": "the pool, decoding nothing",
    "beam": "Beam WriteToTFRecord",
    "tfds-generator": "TFDS generator builder",
    "tfds-shards": "TFDS shard-based builder",
}


def _check_written(out: Path, source: int | Path, count: int) -> None:
    """Counts all the records, and compares the first of each file with the source."""
    total = 0
    for file in out.rglob("*tfrecord*"):
        with file.open("rb") as stream:
            for _, record in itertools.islice(tfrecord.read(stream, file.name), 20):
                found = records.parse(record)
                name = found["image/filename"][0].decode()
                if isinstance(source, int):
                    assert found[record_keys.RAW] == [
                        writers.RECIPE.render(np.array([int(name[5:])])).tobytes()
                    ]
                else:
                    assert found[record_keys.ENCODED] == [(source / name).read_bytes()]
            stream.seek(0)
            while header := stream.read(8):
                stream.seek(int.from_bytes(header, "little") + 8, os.SEEK_CUR)
                total += 1
    assert total == count, f"{total:,} records instead of {count:,}"


def _writing(work: Path, source: int | Path, count: int, peers: list[str]) -> list[dict[str, Any]]:
    out = work / "out"
    check = functools.partial(_check_written, out, source, count)
    if isinstance(source, int):
        command, size = ours("build", "dots", out, "--examples", count), count * 112 * 112 * 3
    else:
        command, size = (
            ours("build", source, out),
            sum(file.stat().st_size for file in source.rglob("*.jpg")),
        )
    disk = ["dd", "if=/dev/zero", f"of={out}/zeros", "bs=4M", f"count={size >> 22}", "conv=fsync"]
    # Decoding a JPEG at an eighth of its size is the least work that reads all its data.
    floors = (
        []
        if isinstance(source, int) or count < 1000
        else [
            Contender(
                "the least decoding, writing nothing",
                script("writers", "decoding", source, out),
                "limit",
            )
        ]
    )
    others = [
        Contender(
            NAMES[p],
            script("writers", p, source, out),
            "other" if "unchecked" in p else "peer",
            check,
        )
        for p in peers
    ]
    # No peer searches for edited copies.
    exact = [*command, "--copies", "exact"]
    unsearched = Contender("Shardline with --copies exact", exact, "other", check)
    return race(
        [
            Contender("Shardline", command, "ours", check),
            *([] if isinstance(source, int) else [unsearched]),
            *others,
            *floors,
            Contender("dd of as many bytes", disk, "limit"),
        ],
        out,
    )


_DOT_PEERS = ["loop", "pool", "beam", "tfds-generator", "tfds-shards"]
_PHOTO_PEERS = ["loop", "pool", "tfds-generator", "unchecked-loop", "unchecked-pool"]


def dots(work: Path) -> Results:
    return {"Generate and write 200,000 dots": _writing(work, 200_000, 200_000, _DOT_PEERS)}


def photos(work: Path) -> Results:
    return {
        "Build from 50,000 JPEGs": _writing(work, inputs.photos(work, 50_000), 50_000, _PHOTO_PEERS)
    }


def search(work: Path) -> Results:
    source, out = inputs.photos(work, 10_000) / "images", work / "out"
    contenders = [
        Contender("Shardline's whole build", ours("build", source, out), "ours"),
        Contender("ResNet-18 embeddings", with_torch("copies.peers", source)),
    ]
    return {"Search 10,000 JPEGs for copies": race(contenders, out)}


def small(work: Path) -> Results:
    return {
        "Build 3,000 dots": _writing(work, 3000, 3000, _DOT_PEERS),
        "Build 200 photos": _writing(work, inputs.photos(work, 200), 200, _PHOTO_PEERS[:3]),
    }


def rerun(work: Path) -> Results:
    os.environ["PREFECT_HOME"] = str(work / "prefect")
    run(command := ours("run", "--epochs", 1, "--out", work / "run"))
    return {
        "`shardline run` with nothing changed": race(
            [
                Contender("Shardline", command, "ours"),
                Contender("an empty Prefect flow", script("empty_flow"), "limit"),
            ]
        )
    }


def _once(name: str, command: list[object]) -> dict[str, Any]:
    seconds, megabytes, _ = run(command)
    return {"name": name, "role": "other", "runs": 1, "seconds": seconds, "megabytes": megabytes}


def growth(work: Path) -> Results:
    source, out, added = inputs.photos(work, 50_000), work / "grown", range(50_000, 50_500)
    shutil.rmtree(out, ignore_errors=True)
    rows = [
        _once("the full build", ours("build", source, out)),
        _once("again, with nothing changed", ours("build", source, out)),
    ]
    before = shardline.open(out)
    try:
        inputs.add_photos(source, added)
        rows.append(_once("after adding 1%", ours("build", source, out)))
    finally:
        for number in added:
            (source / f"labels/{number}.xml").unlink()
            (source / f"images/{inputs.CLASSES[number % 4]}/{number}.jpg").unlink()
    changes = summary.difference(before, shardline.open(out))["changes"]
    assert (changes["added"]["examples"], changes["moved"]["examples"]) == (500, 0)
    rows += [_once(command, ours(command, out)) for command in ("verify", "inspect", "diff")]
    rows.append(_once("audit of the source", ours("audit", source)))
    shutil.rmtree(out)
    return {"50,000 JPEGs: growing and checking": rows}


def scale(work: Path) -> Results:
    rows = []
    for count in (1_000_000, 10_000_000):
        shutil.rmtree(out := work / "many", ignore_errors=True)
        rows.append(
            _once(
                f"{count:,} examples",
                ours("build", "dots", out, "--examples", count, "--image-size", 8, "--dot-size", 2),
            )
        )
    shutil.rmtree(out)
    return {"Build many 8×8 dots": rows}


JOBS = {
    job.__name__: job
    for job in (
        dots,
        photos,
        search,
        small,
        raw,
        jpeg,
        transform,
        training,
        model,
        steps,
        rerun,
        growth,
        scale,
    )
}
