"""The same generated examples in each format that `build` reads. They are made once."""

import shutil
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import shardline
from bench import inputs, layouts
from bench.measure import ours, run

_CODE = """from pathlib import Path

def examples():
    return [(file, file.parent.name) for file in sorted(Path({folder!r}).glob("*/*.jpg"))]
"""


def of_photos(work: Path, count: int) -> dict[str, list[object]]:
    """By each format's name, the arguments that name its source."""
    voc, root = inputs.photos(work, count), work / f"formats-{count}"
    if not (root / "code/photos.py").exists():
        dataset = shardline.build(voc, root / "dataset")
        for kind in ("coco", "yolo", "csv"):
            run(ours("convert", dataset.path, root / kind, "--to", kind))
        (root / "code").mkdir()
        (root / "code/photos.py").write_text(_CODE.format(folder=str(voc / "images")))
    for write in layouts.BY_NAME.values():
        if not (folder := root / write.__name__).exists():
            shutil.rmtree(unfinished := root / "unfinished", ignore_errors=True)
            write(layouts.listed(voc), unfinished)
            unfinished.rename(folder)
    return {
        "class folders": [voc / "images"],
        "VOC": [voc],
        "COCO": [root / "coco"],
        "YOLO": [root / "yolo"],
        "a CSV of boxes": [root / "csv"],
        "TFRecords": [root / "dataset"],
        "Python": [f"{root}/code/photos.py:examples"],
    } | {name: [root / write.__name__] for name, write in layouts.BY_NAME.items()}


def _random(*shape: int, below: int = 256) -> np.ndarray:
    return np.random.default_rng(0).integers(0, below, shape, np.uint8)


def idx(work: Path, count: int) -> list[object]:
    root = work / f"idx-{count}"
    root.mkdir(exist_ok=True)
    for name, values in (
        ("images-idx3", _random(count, 28, 28)),
        ("labels-idx1", _random(count, below=10)),
    ):
        header = struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape)
        (root / f"train-{name}-ubyte").write_bytes(header + values.tobytes())
    return [root]


def cifar(work: Path, count: int) -> list[object]:
    root = work / f"cifar-{count}"
    root.mkdir(exist_ok=True)
    np.hstack([_random(count, 1, below=10), _random(count, 3072)]).tofile(root / "data.bin")
    return [root, "--record-bytes", 3073]


def table(work: Path, count: int) -> list[object]:
    root = work / f"table-{count}"
    root.mkdir(exist_ok=True)
    values = np.random.default_rng(0).normal(size=(20, count)).round(3)
    columns = {f"x{i}": column for i, column in enumerate(values)}
    pyarrow.csv.write_csv(pa.table(columns | {"label": values[0] > values[1]}), root / "rows.csv")
    return [root / "rows.csv"]
