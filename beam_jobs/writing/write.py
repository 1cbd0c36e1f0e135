"""Writing one shard, on a worker. Its bytes are a pure function of its plan."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from PIL import Image

from shardline import tasks
from shardline.beam_jobs.indexing import references
from shardline.dataset import previews
from shardline.errors import CheckError
from shardline.fileformats import record_keys, records, tfrecord
from shardline.imaging import images
from shardline.imaging.depth import Levels
from shardline.runtime import storage

# Small enough to stay in the processor's cache from reading to checksum to write.
_BLOCK_BYTES = 4 << 20


@dataclass(frozen=True)
class Writer:
    task: str
    classes: list[str]
    render: Callable[[np.ndarray], np.ndarray] | None
    levels: Levels | None
    previews_in: str | None = None

    def write_shard(self, plan: str, target: str, expected: str | None = None) -> pa.Table:
        """Streams a plan's records to `target` and returns a receipt: the length of each.

        With `expected`, the file appears only if it has that checksum.
        """
        rows = storage.read_table(plan)
        features, names = record_keys.columns_in(rows.schema), pa.array(self.classes, pa.string())
        keys = tasks.named(self.task).all_record_keys(features)
        entries = records.entries({key.name: key.values(rows, names) for key in keys})
        key = None
        if not features:
            key = record_keys.RAW if rows["format"][0].as_py() == "raw" else record_keys.ENCODED
        digest, lengths = xxhash.xxh3_128(), []
        with storage.create(target) as stream:
            for start, tails in self._blocks(rows) if key else [(0, [b""] * len(rows))]:
                sizes = np.fromiter(map(len, tails), np.int64)
                heads = records.heads(entries.slice(start, len(tails)), key, sizes)
                block = tfrecord.frame(heads, tails)
                digest.update(block)
                stream.write(block)
                storage.start_flush(stream)
                lengths.append(sizes + np.fromiter(map(len, heads), np.int64) + tfrecord.OVERHEAD)
            if expected and digest.hexdigest() != expected:
                raise CheckError(
                    f"{target} cannot be rewritten to its recorded checksum: the image libraries "
                    "have changed since. Build a new version instead."
                )
        receipt = {"target": target, "checksum": digest.hexdigest()}
        return pa.table({"length": np.concatenate(lengths)}, metadata=receipt)

    def _blocks(self, rows: pa.Table) -> Iterator[tuple[int, Sequence[Any]]]:
        """The stored pixels of the rows, a few megabytes at a time, each with its first row."""
        size = max(1, int(_BLOCK_BYTES / rows["bytes"].to_numpy().mean()))
        needed = rows.select([*references.COLUMNS, "convert", "format", "height", "width"])
        for start in range(0, len(rows), size):
            block = needed.slice(start, size)
            if not self.render:
                planned = block.to_pylist()
                yield start, list(map(self._stored, planned, references.read_checked(planned)))
                continue
            pixels = list(self.render(block["start"].to_numpy()).reshape(len(block), -1))
            converted = block["convert"][0].as_py()
            yield start, list(map(self._stored, block.to_pylist(), pixels)) if converted else pixels

    def _stored(self, row: dict[str, Any], content: Any) -> Any:
        if not row["convert"]:
            return content
        size = row["width"], row["height"]
        image = references.source_image(row, content, self.levels, at_least=2 * max(size))
        if image.size != size:
            image = image.resize(size, Image.Resampling.LANCZOS)
        stored = images.encode(image, row["format"])
        has_preview = row["format"] == "jpeg" and previews.is_worthwhile(image, len(stored))
        if self.previews_in and has_preview:
            previews.write(self.previews_in, row, previews.decode(image, stored))
        return stored


def read_receipt(receipt: pa.Table) -> tuple[np.ndarray, str]:
    """The lengths of a shard's records, and its checksum."""
    return receipt["length"].to_numpy().copy(), receipt.schema.metadata[b"checksum"].decode()


def is_delivered(receipt: pa.Table) -> bool:
    """Whether the shard that a receipt stands for is still there, whole."""
    file = storage.stat(receipt.schema.metadata[b"target"].decode())
    return file is not None and file.size == receipt["length"].to_numpy().sum()
