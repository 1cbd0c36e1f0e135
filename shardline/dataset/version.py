"""Opening a dataset: its versions, manifest, index and records."""

import functools
import io
import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardline.config.spec import SPLITS
from shardline.dataset.manifest import (
    FORMAT_VERSION,
    INDEX,
    MANIFEST,
    MOVED_SOURCE,
    REJECTS,
    Manifest,
    Shard,
)
from shardline.errors import CheckError, InputError, plural, suggest
from shardline.fileformats import record_keys, records, rejects, tfrecord
from shardline.runtime import hashing, storage

VERSION_NAME = re.compile(r"v(\d{4,})-[0-9a-f]{8}")
REPAIR_HINT = "Run `shardline verify --repair` on the dataset to rewrite it from the source."
# For more records than this, fetching a whole shard from a store beats a request for each.
_FEW_RECORDS = 16


@dataclass(frozen=True)
class Dataset:
    """One immutable version of a dataset."""

    path: str
    manifest: Manifest

    def __len__(self) -> int:
        """The number of examples in all splits."""
        return sum(info.examples for info in self.manifest.splits.values())

    def __bool__(self) -> bool:
        """True even without examples, so that `if dataset` only tells a dataset from None."""
        return True

    def __repr__(self) -> str:
        splits = ", ".join(f"{n} {info.examples:,}" for n, info in self.manifest.splits.items())
        classes = plural(len(self.manifest.present_classes), self.manifest.asked.class_noun)
        return f"<Dataset {self.manifest.version}: {self.manifest.task}, {classes}; {splits}>"

    def _repr_png_(self) -> bytes | None:
        """The picture sheet, which a notebook shows. Table rows have none."""
        from shardline.dataset import summary
        from shardline.imaging import images

        sheet = summary.picture_sheet(self)
        return images.encode(sheet, "png") if sheet else None

    @property
    def classes(self) -> list[str]:
        """The class names by number. A class keeps its number even if it has no example left."""
        return list(self.manifest.classes)

    @functools.cached_property
    def index(self) -> pa.Table:
        """A row per example, in the order of the records."""
        return self.read_index()

    @functools.cached_property
    def spec(self) -> dict[str, Any]:
        """The settings that it was built with, with the source where a build last found it."""
        path = f"{self.path.rpartition('/')[0]}/{MOVED_SOURCE}"
        moved = json.loads(storage.read(path)) if storage.stat(path) else {}
        settings = self.manifest.spec
        return settings | {"data": moved.get(self.manifest.version, settings["data"])}

    def findings(self) -> list[rejects.Finding]:
        """What the build rejected, repaired or ignored."""
        return rejects.from_csv(storage.read(f"{self.path}/{REJECTS}").decode())

    def read_index(
        self, columns: Sequence[str] | None = None, splits: Sequence[str] | None = None
    ) -> pa.Table:
        """Some columns of the index, for the named stored splits."""
        filters = [("split", "in", list(splits))] if splits else None
        return self.read_parquet(INDEX, columns=columns and list(columns), filters=filters)

    def read_parquet(self, name: str, **options: Any) -> pa.Table:
        try:
            with storage.arrow_reader(f"{self.path}/{name}") as stream:
                return pq.read_table(stream, page_checksum_verification=True, **options)
        except (OSError, pa.ArrowInvalid) as error:
            self.check_not_pruned()
            raise CheckError(
                f"{self.path}/{name} cannot be read ({error}). Restore it from a backup, or build "
                "into a new folder."
            ) from None

    def check_not_pruned(self) -> None:
        """For when a file cannot be read: raises if that is because the whole version is gone."""
        if not storage.stat(f"{self.path}/{MANIFEST}"):
            raise CheckError(
                f"{self.path} was pruned, moved or deleted while it was in use. Open the dataset "
                "again to use its newest version, and prune with a larger --keep."
            ) from None

    def stored_splits(self, split: str, fold: int = 0) -> list[str]:
        """The stored splits that make up `split`.

        With k folds, `test` is the fold given, `val` is the next one and `train` is the rest.
        """
        stored, folds = list(self.manifest.splits), self.manifest.folds
        if not 0 <= fold < max(folds, 1):
            raise InputError(f"{self.path} has {folds} folds, so there is no fold {fold}.")
        if folds and split in SPLITS:
            test, val, *train = stored[fold:] + stored[:fold]
            return {"train": sorted(train, key=stored.index), "val": [val], "test": [test]}[split]
        if split not in stored:
            raise InputError(f'{self.path} has no split "{split}". {suggest(split, stored)}')
        return [split]

    def shards(self, splits: Sequence[str] | None = None) -> list[Shard]:
        """The shards of the named stored splits, or all. The index's `shard` counts along all."""
        stored = self.manifest.splits
        return [shard for name in splits or stored for shard in stored[name].shards]

    def file(self, shard: Shard) -> str:
        return f"{self.path}/{shard.name}"

    def is_in_place(self, shard: Shard) -> bool:
        """Whether the shard's file exists and has its size. Only `verify` reads its content."""
        file = storage.stat(self.file(shard))
        return file is not None and file.size == shard.bytes

    def record(self, row: dict[str, Any]) -> bytes:
        """The serialized Example of an index row."""
        return next(self._records(row["shard"], [(row["offset"], row["length"])]))

    def records(self, rows: pa.Table) -> Iterator[bytes]:
        """The serialized Examples of index rows. It is quickest in the order of the index."""
        places = zip(*(rows[n].to_numpy() for n in ("shard", "offset", "length")), strict=True)
        for shard, group in itertools.groupby(places, key=lambda place: place[0]):
            yield from self._records(shard, [(int(at), int(size)) for _, at, size in group])

    def _records(self, shard: int, spans: list[tuple[int, int]]) -> Iterator[bytes]:
        path = self.file(self.shards()[shard])
        try:
            if len(spans) <= _FEW_RECORDS:
                for span in spans:
                    yield next(tfrecord.read(io.BytesIO(storage.read(path, *span)), path))[1]
                return
            with storage.sequential(path) as stream:
                for offset, _ in spans:
                    stream.seek(offset)
                    yield next(tfrecord.read(stream, path))[1]
        except (FileNotFoundError, StopIteration, CheckError):
            self.check_not_pruned()
            raise CheckError(f"{path} is missing or damaged. {REPAIR_HINT}") from None

    def with_labels(self, rows: pa.Table) -> pa.Table:
        """Index rows with the labels that only their records hold, such as masks."""
        for name, key in self.manifest.asked.only_in_records.items():
            cells = [records.parse(record)[key.name][0] for record in self.records(rows)]
            rows = rows.append_column(name, pa.array(cells, pa.large_binary()))
        return rows

    def pixels(self, row: dict[str, Any]) -> Any:
        """The stored image of an index row, as a Pillow image."""
        return _image(row, self.record(row))

    def images(self, rows: pa.Table, at_least: int | None = None) -> Iterator[Any]:
        """The stored images of index rows. With `at_least`, a JPEG may come that small."""
        shapes = rows.select(["height", "width", "channels"]).to_pylist()
        for shape, record in zip(shapes, self.records(rows), strict=True):
            yield _image(shape, record, at_least)


def _image(row: dict[str, Any], record: bytes, at_least: int | None = None) -> Any:
    from shardline.imaging import images

    example = records.parse(record)
    if record_keys.RAW in example:
        shape = (row["height"], row["width"], row["channels"])
        return images.from_raw(example[record_keys.RAW][0], shape)
    return images.decode(example[record_keys.ENCODED][0], at_least)


def checksum(path: str) -> str:
    return hashing.of_blocks(storage.blocks(path))


def version_number(name: str) -> int:
    match = VERSION_NAME.fullmatch(name)
    return int(match[1]) if match else 0


def versions(root: str) -> list[str]:
    """The names of the published versions under `root`, oldest first."""
    named = sorted(filter(version_number, storage.names(root)), key=version_number)
    return [name for name in named if storage.stat(f"{root}/{name}/{MANIFEST}")]


def find_dataset(path: str) -> Dataset | None:
    """The version at `path`, or the newest one under it or under a run's `dataset`."""
    for folder in (path, f"{path}/dataset"):
        if published := versions(folder):
            return _read(f"{folder}/{published[-1]}")
    ours = all(storage.stat(f"{path}/{name}") for name in (MANIFEST, "dataset_info.json"))
    return _read(path) if ours else None


def open_dataset(path: "str | os.PathLike[str] | Dataset") -> Dataset:
    """Opens a version's folder, or the newest version of a dataset."""
    if isinstance(path, Dataset):
        return path
    if dataset := find_dataset(storage.absolute(path)):
        return dataset
    raise InputError(
        f"{path}: no dataset here. Check the path, or make one with `shardline build SOURCE OUT`."
    )


def previous(version: Dataset) -> Dataset:
    root, _, name = version.path.rpartition("/")
    if earlier := [v for v in versions(root) if version_number(v) < version_number(name)]:
        return _read(f"{root}/{earlier[-1]}")
    raise InputError(f"{version.path} has no earlier version. Name two datasets to compare.")


def _read(folder: str) -> Dataset:
    path = f"{folder}/{MANIFEST}"
    try:
        content = json.loads(storage.read(path))
        if content["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {content['format_version']}; this Shardline reads up "
                f"to {FORMAT_VERSION}. Upgrade Shardline."
            )
        return Dataset(folder, Manifest.model_validate(content))
    except (ValueError, KeyError, TypeError):
        raise CheckError(
            f"{path} is damaged. Restore it from a backup, or build into a new folder."
        ) from None
