"""Writing a version's split back out as CSV, COCO or YOLO, for training elsewhere."""

import math
import posixpath
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import yaml

from shardline.dataset import Dataset
from shardline.errors import InputError
from shardline.fileformats import coco, records
from shardline.imaging import images
from shardline.progress import Progress
from shardline.reports import pages
from shardline.runtime import ownership, storage

Rows = list[dict[str, Any]]

_UNFINISHED = ".shardline-convert"
# With an id and an extension, a name stays within the 255 bytes that file systems allow.
_STEM_BYTES = 200


def convert(dataset: Dataset, out: str, kind: str) -> None:
    """Writes the stored images, upright and as the loader sees them, with their labels."""
    manifest, out = dataset.manifest, storage.absolute(out)
    if kind != "csv" and manifest.task != "objects":
        raise InputError(
            f"{kind} is for boxes, and this is a {manifest.task} dataset. Use --to csv."
        )
    ownership.check_outside(out, dataset.path)
    resuming = _claim(out, f"{manifest.fingerprint} {kind}\n".encode())

    def write(name: str, content: bytes) -> None:
        path = f"{out}/{name}"
        # A power cut can leave a file of ours empty.
        if not resuming or not (file := storage.stat(path)) or not file.size:
            storage.write(path, content, durable=False)
        elif storage.read(path) != content:
            raise InputError(f"{path} is not as convert writes it. Move it away and run again.")

    progress, done, labels = (
        Progress("Writing images", sum(s.examples for s in dataset.shards())),
        0,
        dict[str, str](),
    )
    for split in manifest.splits:
        index = dataset.read_index(splits=[split])
        rows, taken = index.to_pylist(), set[str]()
        for row, record in (
            zip(rows, dataset.records(index), strict=True) if manifest.images else ()
        ):
            row["file"] = f"images/{split}/{_file_name(row, taken)}"
            write(row["file"], _image_file(row, record))
            progress.update(done := done + 1)
        labels |= {"csv": _csv, "coco": _coco, "yolo": _yolo}[kind](split, rows, manifest.classes)
    if kind == "yolo":
        config = {
            **{split: f"images/{split}" for split in manifest.splits},
            "names": dict(enumerate(manifest.classes)),
        }
        labels["data.yaml"] = yaml.safe_dump(config, allow_unicode=True, sort_keys=False)
    for name, text in labels.items():
        write(name, text.encode())
    storage.remove(f"{out}/{_UNFINISHED}")


def _claim(out: str, job: bytes) -> bool:
    """Marks an empty folder as this job's. Returns True if the same job was interrupted there."""
    marker = f"{out}/{_UNFINISHED}"
    if resuming := bool(storage.stat(marker)):
        if storage.read(marker) != job:
            raise InputError(
                f"{out} holds an unfinished convert of another version or format. Remove it, or "
                "choose a new folder."
            )
    elif storage.stat(out) or not all(map(storage.is_unfinished, storage.names(out))):
        raise InputError(f"{out} is not empty. Choose a new folder.")
    for file in storage.walk(out):
        if storage.is_unfinished(file.path):
            storage.remove(file.path)
    storage.write(marker, job)
    return resuming


def _file_name(row: dict[str, Any], taken: set[str]) -> str:
    """The source's name where that is safe and free, else with the id added."""
    base = posixpath.basename(row["name"])
    base = base.rpartition(".")[0] if base.lower().endswith(tuple(images.EXTENSIONS)) else base
    stem = re.sub(r"[^\w.-]+", "_", base).lstrip(".-")[:150]
    stem = stem.encode()[:_STEM_BYTES].decode(errors="ignore")
    if not stem or stem.casefold() in taken:
        stem = f"{stem}_{row['id']}"
    taken.add(stem.casefold())
    return f"{stem}.{'jpg' if row['format'] == 'jpeg' else 'png'}"


def _image_file(row: dict[str, Any], record: bytes) -> bytes:
    example = records.parse(record)
    if records.ENCODED in example:
        return example[records.ENCODED][0]
    shape = row["height"], row["width"], row["channels"]
    return images.encode(images.from_raw(example[records.RAW][0], shape), "png")


def _objects(row: dict[str, Any]) -> Iterator[coco.Annotation]:
    sides = [row["width"], row["height"]] * 2
    corners = np.reshape(row["boxes"], (-1, 4))[:, [1, 0, 3, 2]] * sides
    return map(coco.Annotation, row["classes"], corners.round(3).tolist(), row["crowd"])


def _csv(split: str, rows: Rows, classes: list[str]) -> dict[str, str]:
    lines: list[list[Any]] = []
    if features := [name for name in rows[0] if name.startswith(records.FEATURE)]:
        header = [*(name.removeprefix(records.FEATURE) for name in features), "label"]
        lines = [[*(_cell(row[name]) for name in features), classes[row["label"]]] for row in rows]
    elif "label" in rows[0]:
        header = ["filename", "label", "identity"]
        lines = [[row["file"], classes[row["label"]], row["identity"]] for row in rows]
    else:
        header = [
            "filename",
            "width",
            "height",
            "identity",
            "class",
            "xmin",
            "ymin",
            "xmax",
            "ymax",
            "is_crowd",
        ]
        for row in rows:
            objects = [[classes[o.label], *o.corners, int(o.crowd)] for o in _objects(row)]
            lines += [
                [row["file"], row["width"], row["height"], row["identity"], *o]
                for o in objects or [[""] * 6]
            ]
    return {f"{split}.csv": pages.spreadsheet(header, lines)}


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else np.float32(value)
    return value


def _coco(split: str, rows: Rows, classes: list[str]) -> dict[str, str]:
    def image(row: dict[str, Any]) -> dict[str, Any]:
        return {"file_name": row["file"], **{k: row[k] for k in ("width", "height", "identity")}}

    return {f"{split}.json": coco.as_json(((image(row), _objects(row)) for row in rows), classes)}


def _yolo(split: str, rows: Rows, classes: list[str]) -> dict[str, str]:
    """YOLO has no crowd regions, so they are left out."""

    def lines(row: dict[str, Any]) -> Iterator[str]:
        boxes = np.reshape(row["boxes"], (-1, 4))
        for label, crowd, (ymin, xmin, ymax, xmax) in zip(
            row["classes"], row["crowd"], boxes, strict=True
        ):
            values = ((xmin + xmax) / 2, (ymin + ymax) / 2, xmax - xmin, ymax - ymin)
            yield "" if crowd else f"{label} {' '.join(f'{value:.7f}' for value in values)}\n"

    stems = (posixpath.splitext(posixpath.basename(row["file"]))[0] for row in rows)
    return {
        f"labels/{split}/{stem}.txt": "".join(lines(row))
        for stem, row in zip(stems, rows, strict=True)
    }
