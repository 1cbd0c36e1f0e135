"""The races at training."""

import json
import os
import shutil
from pathlib import Path

import shardline
from bench import inputs
from bench.measure import Contender, Results, ours, race, run, script
from shardline.fileformats import record_keys, records
from shardline.model.subprocess import ENVIRONMENT

# The peers get the environment in which `shardline train` runs TensorFlow.
_AS_OURS = ["env", *(f"{name}={value}" for name, value in ENVIRONMENT.items())]


def training(work: Path) -> Results:
    dataset = shardline.build("dots", work / "dots-3000").path
    contenders = [
        Contender(title, [*_AS_OURS, *script("convergence", network, dataset)], role)
        for title, network, role in (
            ("Shardline (heatmap)", "heatmap", "ours"),
            ("the tutorial network", "tutorial", "peer"),
        )
    ]
    rows = race(contenders, read=json.loads)
    return {
        "Train dots to a validation MSE of 7.9e-4": rows,
        "The same, from the second step on": [
            row | {"seconds": row["seconds"] - row["starting"]} for row in rows
        ],
    }


def steps(work: Path) -> Results:
    results = {}
    for title, source, name in (
        ("dots", "dots", "dots-3000"),
        ("augmented photos", inputs.photos(work, 200), "voc-200"),
    ):
        dataset = shardline.build(source, work / name).path
        _, megabytes, output = run(ours("diagnose", dataset, "--json", "--network", "heatmap"))
        times = json.loads(output)["step_ms"]
        results[f"1,000 training steps on {title}"] = [
            {"name": name, "role": role, "runs": 3, "seconds": times[key], "megabytes": megabytes}
            for name, role, key in (
                ("Shardline", "ours", "real"),
                ("one replayed batch", "limit", "replayed"),
            )
        ]
    return results


def _as_class_folders(dataset: shardline.Dataset, folder: Path) -> None:
    for row, image in zip(dataset.index.to_pylist(), dataset.records(dataset.index), strict=True):
        for name in dataset.classes:
            (folder / row["split"] / name).mkdir(parents=True, exist_ok=True)
        file = folder / row["split"] / dataset.classes[row["label"]] / f"{row['id']}.jpg"
        file.write_bytes(records.parse(image)[record_keys.ENCODED][0])


def model(work: Path) -> Results:
    """On each source of real photos with classes that SHARDLINE_BENCH_PHOTOS names."""
    results, out = {}, work / "out"
    for source in filter(None, os.environ.get("SHARDLINE_BENCH_PHOTOS", "").split(os.pathsep)):
        shutil.rmtree(out, ignore_errors=True)
        unused = ["env", f"SHARDLINE_CACHE={out}/cache", f"PREFECT_HOME={work}/prefect"]
        seconds, megabytes, _ = run([*unused, *ours("run", source, "--out", out / "run")])
        dataset = shardline.open(out / "run")
        val, test = (shardline.evaluate(out / "run", split=s)["accuracy"] for s in ("val", "test"))
        rows = [(f"Shardline: val {val:.3f}, test {test:.3f}", "ours", seconds, megabytes)]
        _as_class_folders(dataset, out / "folders")
        seconds, megabytes, output = run([*_AS_OURS, *script("fine_tuning", out / "folders", val)])
        scores = json.loads(output.splitlines()[-1])
        name = "Keras, ResNet-18, epochs {epochs}: val {val:.3f}, test {test:.3f}".format_map(
            scores
        )
        rows.append((name, "peer", seconds, megabytes))
        results[f"From {len(dataset):,} photos ({Path(source).name}) to a scored model"] = [
            dict(zip(("name", "role", "seconds", "megabytes"), row, strict=True), runs=1)
            for row in rows
        ]
    return results
