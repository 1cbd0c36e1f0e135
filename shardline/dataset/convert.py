"""Writing a version's split back out as CSV, COCO, YOLO or masks, for training elsewhere."""

import functools
import math
import posixpath
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import yaml

from shardline.dataset import Dataset
from shardline.dataset.manifest import Manifest
from shardline.errors import InputError
from shardline.fileformats import record_keys, records
from shardline.imaging import images
from shardline.progress import Progress
from shardline.reports import pages
from shardline.runtime import ownership, storage
from shardline.tasks.task import Converter, Row

Files = dict[str, str]

_UNFINISHED = ".shardline-convert"
# With an id and an extension, a name stays within the 255 bytes that file systems allow.
_STEM_BYTES = 200


def convert(dataset: Dataset, out: str, kind: str) -> None:
    """Writes the stored images, upright and as the loader sees them, with their labels."""
    manifest, out = dataset.manifest, storage.absolute(out)
    converters: dict[str, Converter] = {"csv": functools.partial(_csv, manifest)}
    converters |= manifest.asked.converters
    if kind not in converters:
        raise InputError(
            f"{kind} cannot hold a {manifest.task} dataset. Use --to {' or '.join(converters)}."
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
        dict[str, str | bytes](),
    )
    for split in manifest.splits:
        index = dataset.read_index(splits=[split])
        rows, taken = dataset.with_labels(index).to_pylist(), set[str]()
        for row, record in (
            zip(rows, dataset.records(index), strict=True) if manifest.images else ()
        ):
            row["file"] = f"images/{split}/{_file_name(row, taken)}"
            write(row["file"], _image_file(row, record))
            progress.update(done := done + 1)
        labels |= converters[kind](split, rows, manifest.classes)
    if kind == "yolo":
        config = {
            **{split: f"images/{split}" for split in manifest.splits},
            "names": dict(enumerate(manifest.classes)),
        }
        config |= yaml.safe_load(labels.get("data.yaml", "{}"))
        labels["data.yaml"] = yaml.safe_dump(config, allow_unicode=True, sort_keys=False)
    for name, text in labels.items():
        write(name, text.encode() if isinstance(text, str) else text)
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
    if record_keys.ENCODED in example:
        return example[record_keys.ENCODED][0]
    shape = row["height"], row["width"], row["channels"]
    return images.encode(images.from_raw(example[record_keys.RAW][0], shape), "png")


def _csv(manifest: Manifest, split: str, rows: Sequence[Row], classes: Sequence[str]) -> Files:
    own = {name: record_keys.FEATURE + name for name in manifest.columns}
    own = own or {"filename": "file", "identity": "identity"}
    lines = (
        [*(_cell(row[column]) for column in own.values()), *labels]
        for row in rows
        for labels in manifest.asked.csv_rows(row, classes)
    )
    header = [*own, *manifest.asked.csv_columns(classes)]
    return {f"{split}.csv": pages.spreadsheet(header, lines)}


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else np.float32(value)
    return value
