"""The loaders that need PyTorch, which run in an environment of their own, without Shardline.

`python -m bench.torch_readers NAME FOLDER` writes the examples that FOLDER/examples.json lists in
that library's format. With a number of epochs after that, it times loading them, as `readers` does.
"""

import io
import json
import os
import sys
from pathlib import Path
from typing import Any

import litdata
import numpy as np
import streaming
import torch
from PIL import Image, ImageOps

from bench import passes
from bench.passes import BATCH, CORES, SIDE

_DOT = (112, 112, 3)


def _example(listed: dict[str, Any]) -> dict[str, Any]:
    with open(listed["path"], "rb") as stream:
        content = os.pread(stream.fileno(), listed["length"], listed["start"])
    if "boxes" not in listed:
        return {"jpeg": content, "label": listed["label"]}
    image, boxes = np.frombuffer(content, np.uint8).reshape(_DOT), np.float32(listed["boxes"])
    return {"image": image, "boxes": boxes, "label": listed["label"]}


def _decoded(example: dict[str, Any]) -> dict[str, Any]:
    if "jpeg" not in example:
        return example
    image = Image.open(io.BytesIO(example["jpeg"]))
    small = ImageOps.pad(image, (SIDE, SIDE), Image.Resampling.BILINEAR)
    return {"image": np.array(small), "label": example["label"]}


class _Mosaic(streaming.StreamingDataset):
    def __getitem__(self, index: int) -> Any:
        return _decoded(super().__getitem__(index))


def write(name: str, folder: str, examples: list[dict[str, Any]]) -> None:
    if name == "litdata":
        litdata.optimize(
            _example, examples, output_dir=folder, chunk_bytes="64MB", num_workers=CORES
        )
        return
    kinds = {"image": "ndarray:uint8:112,112,3", "boxes": "ndarray:float32:4"}
    columns = (kinds if "boxes" in examples[0] else {"jpeg": "bytes"}) | {"label": "int"}
    with streaming.MDSWriter(out=folder, columns=columns) as writer:
        for listed in examples:
            writer.write(_example(listed))


def loader(name: str, folder: str, workers: int) -> Any:
    options = {"batch_size": BATCH, "num_workers": workers}
    if name == "litdata":
        dataset = litdata.StreamingDataset(folder, shuffle=True, transform=_decoded)
        return litdata.StreamingDataLoader(dataset, **options)
    dataset = _Mosaic(local=folder, shuffle=True, batch_size=BATCH)
    return torch.utils.data.DataLoader(dataset, persistent_workers=workers > 0, **options)


if __name__ == "__main__":
    contender, root, *epochs = sys.argv[1:]
    name, *flags = contender.split("+")
    examples, folder = json.loads(Path(root, "examples.json").read_text()), f"{root}/{name}"
    if epochs:
        passes.time_them(
            lambda: loader(name, folder, 0 if "alone" in flags else CORES),
            lambda batch: batch["label"].tolist(),
            int(epochs[0]),
            np.bincount([example["label"] for example in examples]).tolist(),
            list(Path(folder).iterdir()),
            is_cold="cold" in flags,
        )
    else:
        write(name, folder, examples)
