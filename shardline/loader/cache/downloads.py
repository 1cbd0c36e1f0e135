"""Local copies of shards in an object store, which TensorFlow reads at full speed."""

import collections
import contextlib
import os
import tempfile
import threading
from typing import IO

from shardline.dataset import REPAIR_HINT, Dataset
from shardline.dataset.manifest import Shard
from shardline.errors import CheckError
from shardline.loader.cache import cache_folder
from shardline.loader.order import SHARDS_AT_ONCE
from shardline.runtime import hashing, storage

_DOWNLOADS = threading.Semaphore(4)


class ShardCache:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._open: collections.deque[IO[bytes]] = collections.deque(maxlen=4 * SHARDS_AT_ONCE)

    def path(self, shard: Shard) -> str:
        """A local path to the shard. It goes through an open file, so eviction cannot break it."""
        path = os.path.join(cache_folder.folder(), f"{shard.checksum}.tfrecord")
        stream: IO[bytes] | None = None
        with contextlib.suppress(FileNotFoundError):
            stream = open(path, "rb")  # noqa: SIM115
            os.utime(stream.fileno())
        if stream is None or not _matches(stream, shard):
            stream = self._download(shard, path)
        stream.seek(0)
        self._open.append(stream)
        return f"/dev/fd/{stream.fileno()}"

    def _download(self, shard: Shard, path: str) -> IO[bytes]:
        source = self._dataset.file(shard)
        stream = tempfile.NamedTemporaryFile(dir=cache_folder.folder(), delete=False)  # noqa: SIM115
        try:
            with _DOWNLOADS:
                stream.writelines(storage.blocks(source))
            if not _matches(stream, shard):
                raise CheckError(
                    f"{source} is damaged: its checksum is not the recorded one. {REPAIR_HINT}"
                )
            if shard.bytes <= cache_folder.limit():
                # Whoever makes room may have taken the unfinished file's name; it is only a cache.
                with contextlib.suppress(FileNotFoundError):
                    os.replace(stream.name, path)
                cache_folder.make_room(0)
        except FileNotFoundError:
            self._dataset.check_not_pruned()
            raise CheckError(f"{source} is missing. {REPAIR_HINT}") from None
        finally:
            storage.remove(stream.name)
        return stream


def _matches(stream: IO[bytes], shard: Shard) -> bool:
    stream.seek(0)
    return hashing.of_blocks(iter(lambda: stream.read(1 << 20), b"")) == shard.checksum
