"""Everything else that users call, as a whole process, at a usual size and at ten times that."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import shardline
from bench import sources
from bench.measure import ours, run
from shardline.flows.cli.group import cli
from shardline.runtime import storage

PHOTOS = 1000
_LOAD = "import shardline, sys; sum(1 for _ in shardline.load(sys.argv[1], image_size=128))"
_BUILD = "import shardline, sys; shardline.build(*sys.argv[1:])"
_PREDICT = "import shardline, sys; shardline.predict(*sys.argv[1:])"
_TASKS = {
    "classes": "class folders",
    "objects": "VOC",
    "masks": "masks",
    "keypoints": "DeepLabCut",
    "several labels": "a CSV of several labels",
    "numbers": "a CSV of numbers",
}
Commands = Iterator[tuple[str, int, list[object]]]


def _builds(work: Path, out: Path, factor: int) -> Commands:
    for name, source in sources.of_photos(work, count := PHOTOS * factor).items():
        yield f"`build` from {name}", count, ours("build", *source, out)
    call = [sys.executable, "-c", _BUILD, *sources.of_photos(work, count)["VOC"], out]
    yield "`shardline.build` from VOC", count, call
    for name, make, count in (
        ("IDX digits", sources.idx, 60_000 * factor),
        ("CIFAR records", sources.cifar, 50_000 * factor),
        ("a table of 20 columns", sources.table, 100_000 * factor),
    ):
        yield f"`build` from {name}", count, ours("build", *make(work, count), out)


def _on_datasets(work: Path, out: Path, factor: int) -> Commands:
    formats = sources.of_photos(work, count := PHOTOS * factor)
    (dataset,) = formats["TFRecords"]
    yield "`audit` of a source", count, ours("audit", *formats["COCO"])
    yield "`audit` of a dataset", count, ours("audit", dataset)
    yield "`verify`", count, ours("verify", dataset)
    yield "`inspect`", count, ours("inspect", dataset)
    yield "`diff`", count, ours("diff", dataset, dataset)
    yield "`convert`", count, ours("convert", dataset, out, "--to", "yolo")
    yield "An epoch of `load`", count, [sys.executable, "-c", _LOAD, dataset]
    if bucket := os.environ.get("SHARDLINE_BENCH_BUCKET"):
        storage.remove(remote := f"{bucket}/shardline-bench-{count}")
        yield "`build` from VOC into a bucket", count, ours("build", *formats["VOC"], remote)
        cold = ["env", f"SHARDLINE_CACHE={out}", sys.executable, "-c", _LOAD, remote]
        yield "An epoch of `load` from the bucket", count, cold
        storage.remove(remote)


def _on_small_models(work: Path, out: Path, factor: int) -> Commands:
    count, dots, rows = PHOTOS * factor, work / "model-of-dots", work / "model-of-rows"
    if factor == 1:
        shardline.train(shardline.build("dots", work / "dots-3000"), dots)
        shardline.train(shardline.build(*sources.table(work, 5000), work / "rows"), rows, epochs=1)
    unseen = shardline.build("dots", work / f"unseen-{factor}", examples=10 * count, seed=1)
    photos = sources.of_photos(work, count)["class folders"]
    yield "`evaluate` on dots", count, ours("evaluate", dots, unseen.path)
    yield "`export` on dots, which scores four formats", count, ours("export", dots, unseen.path)
    yield "`predict` for photos, with that small network", count, ours("predict", dots, *photos)
    call = [sys.executable, "-c", _PREDICT, dots, *photos]
    yield "The same with `shardline.predict`", count, call
    yield "`predict` for rows", 10 * count, ours("predict", rows, *sources.table(work, 10 * count))


def _on_pretrained_models(work: Path, out: Path, factor: int) -> Commands:
    formats = sources.of_photos(work, count := PHOTOS * factor // 10)
    fresh = ["env", f"SHARDLINE_CACHE={out}"]  # No features are left from another run.
    for task, layout in _TASKS.items():
        dataset = shardline.build(*formats[layout], work / f"{task}-{count}").path
        shutil.rmtree(model := work / f"model-of-{task}", ignore_errors=True)
        train = ours("train", dataset, model, "--epochs", 1)
        yield f"`train --epochs 1` for {task}", count, [*fresh, *train]
        yield f"`predict` for {task}", count, ours("predict", model, *formats["class folders"])
        if task == "classes":
            yield "`export` of that model", count, ours("export", model)
            yield (
                "`audit --labels` for classes",
                count,
                [*fresh, *ours("audit", dataset, "--labels")],
            )


def time_all(work: Path) -> list[dict[str, Any]]:
    """A row for each command: its usual number of examples, and seconds and megabytes for both."""
    out, rows = work / "out", dict[str, dict[str, Any]]()
    for factor in (1, 10):
        for commands in (_builds, _on_datasets, _on_small_models, _on_pretrained_models):
            for name, count, command in commands(work, out, factor):
                shutil.rmtree(out, ignore_errors=True)
                os.sync()
                seconds, megabytes, _ = run(command)
                row = rows.setdefault(name, {"name": name, "examples": count, "runs": []})
                row["runs"].append((seconds, megabytes))
                print(f"  {name}, {count:,}: {seconds:.2f} s", file=sys.stderr, flush=True)
    shutil.rmtree(out, ignore_errors=True)
    slowest = max(run(ours(name, "--help"))[:2] for name in cli.commands)
    return [*rows.values(), {"name": "The slowest `--help`", "examples": 0, "runs": [slowest]}]


def table(rows: list[dict[str, Any]]) -> str:
    lines = [
        "| Command | Examples | Seconds | Peak MB | At 10×: seconds | Peak MB |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for row in rows:
        runs = " | ".join(f"{seconds:.1f} | {megabytes:,}" for seconds, megabytes in row["runs"])
        examples = f"{row['examples']:,}" if row["examples"] else ""
        lines.append(f"| {row['name']} | {examples} | {runs} |")
    return "\n".join(lines) + "\n"
