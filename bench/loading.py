"""The races at loading."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import shardline
from bench import inputs
from bench.measure import Contender, Results, race, run, script, with_torch

_TORCH_READERS = ("litdata", "mosaic")
_NAMES = {
    "shardline_load": "Shardline",
    "shardline_transform": "Shardline",
    "per_example": "parse_single_example",
    "with_tfds": "TFDS as_dataset",
    "with_grain": "Grain",
    "from_directory": "image_dataset_from_directory",
    "py_function": "tf.py_function",
    "py_dataset": "keras.utils.PyDataset",
    "litdata": "LitData",
    "mosaic": "Mosaic Streaming",
    "unparsed": "the records, unparsed",
    "files": "reading the files",
}
_FLAGS = {"cache": " with cache()", "alone": " without workers", "cold": ""}


def _for_torch(dataset: shardline.Dataset, folder: Path) -> None:
    """Writes `train` in each other library's own format."""
    examples, shards, info = [], dataset.shards(), dataset.manifest.images
    for row in dataset.read_index(splits=["train"]).to_pylist():
        if info.encoding == "raw":  # The pixels end a record, before its checksum.
            length = info.height * info.width * info.channels
            path, start = (
                dataset.file(shards[row["shard"]]),
                row["offset"] + row["length"] - 4 - length,
            )
            labels = {"boxes": row["boxes"], "label": row["classes"][0]}
        else:
            path, labels = (
                f"{dataset.spec['data']['source']}/{row['name']}",
                {"label": row["label"]},
            )
            start, length = 0, os.path.getsize(path)
        examples.append({"path": path, "start": start, "length": length, **labels})
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "examples.json").write_text(json.dumps(examples))
    for name in _TORCH_READERS:
        run(with_torch("torch_readers", name, folder))
    (folder / "whole").touch()


def _reading(dataset: shardline.Dataset, epochs: int, readers: list[str]) -> list[dict[str, Any]]:
    """The first reader is ours. A reader's name can be followed by flags, as in `litdata+cold`."""
    converted, contenders = Path(f"{Path(dataset.path).parent}-for-torch"), []
    for reader in readers:
        name, *flags = reader.split("+")
        command = script("readers", reader, dataset.path, epochs)
        if name in _TORCH_READERS:
            command = with_torch("torch_readers", reader, converted, epochs)
            if not (converted / "whole").exists():
                _for_torch(dataset, converted)
        role = "limit" if name in ("unparsed", "files") else "peer" if contenders else "ours"
        contenders.append(Contender(_NAMES[name] + "".join(map(_FLAGS.get, flags)), command, role))
    return race(contenders, read=lambda output: json.loads(output.splitlines()[-1]))


def raw(work: Path) -> Results:
    dataset = shardline.build("dots", work / "dots-60000", examples=60_000)
    readers = ["shardline_load", "per_example", "with_tfds", "litdata", "litdata+alone", "files"]
    warm = _reading(dataset, 1, [*readers[:-1], "mosaic", "with_grain", "unparsed"])
    title = f"Load {dataset.manifest.splits['train'].examples:,} raw records"
    return {
        f"{title}, first epoch": warm,
        f"{title} from a cold disk": _reading(dataset, 1, [f"{r}+cold" for r in readers]),
        "From making that loader to its first batch": [
            row | {"seconds": row["batch"]} for row in warm
        ],
    }


def jpeg(work: Path) -> Results:
    few, many = (
        shardline.build(
            inputs.photos(work, n, inputs.LARGE) / "images", work / f"large-{n}", split={"train": 1}
        )
        for n in (300, 1500)
    )
    cached = ["per_example+cache", "from_directory+cache"]
    peers = ["per_example", "with_tfds", "with_grain", "from_directory", *_TORCH_READERS]
    return {
        "Load 1,500 large JPEGs at 128×128, first epoch": _reading(
            many, 1, ["shardline_load", *peers]
        ),
        "Load 300 large JPEGs at 128×128, ten epochs": _reading(
            few, 10, ["shardline_load", *cached]
        ),
    }


def transform(work: Path) -> Results:
    dataset = shardline.build("dots", work / "dots-3000")
    readers = ["shardline_transform", "py_function", "py_dataset"]
    return {"A transform that holds the GIL, three epochs": _reading(dataset, 3, readers)}
