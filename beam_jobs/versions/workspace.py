"""The output folder: whose it is, who is writing to it, and where unfinished work is kept."""

import contextlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shardline import __version__, dataset
from shardline.dataset import Dataset
from shardline.dataset.manifest import LEDGER, MANIFEST, MOVED_SOURCE, SPARE_MANIFEST
from shardline.errors import InputError
from shardline.progress import log
from shardline.runtime import ownership, storage

MARKER = ".shardline"
FAILED_REJECTS = "failed-rejects.csv"
_TRANSFERS = 8


@dataclass(frozen=True)
class Workspace:
    root: str
    scratch: str
    """A folder on this machine, for files that only the driver reads."""

    @property
    def work(self) -> str:
        """Results of the build in progress. A build that follows a crash picks them up."""
        return f"{self.root}/{MARKER}/work"

    @property
    def listed(self) -> str:
        """Rows of label files, kept so that the next build need not read them again."""
        return f"{self.root}/{MARKER}/listed"

    @property
    def features(self) -> str:
        """What the search for copies needs of each image, kept for the next build too."""
        return f"{self.root}/{MARKER}/features"

    def fetched(self, paths: Sequence[str]) -> list[str]:
        """The files on this machine's disk, where reading one column leaves the others alone."""
        return _copied(paths, self.root, self.scratch) if self._is_apart else list(paths)

    def sent(self, paths: Sequence[str]) -> list[str]:
        """Files of `scratch`, where workers can reach them."""
        return _copied(paths, self.scratch, self.work) if self._is_apart else list(paths)

    @property
    def _is_apart(self) -> bool:
        return storage.is_remote(self.root)

    def recall(self, name: str, schema: pa.Schema) -> pa.Table:
        """What the last build remembered under `name`. Losing it costs time and nothing else."""
        try:
            table = storage.read_table(self._memory(name))
        except (FileNotFoundError, pa.ArrowInvalid):
            return schema.empty_table()
        return table if table.schema == schema else schema.empty_table()

    def remember(self, name: str, table: pa.Table) -> None:
        storage.write_table(self._memory(name), table)

    def _memory(self, name: str) -> str:
        return f"{self.root}/{MARKER}/{name}-{__version__}.arrow"

    def note_source(self, newest: Dataset, settings: dict[str, Any]) -> None:
        """Remembers where the source lies, if it has moved since the newest version was built."""
        path = f"{self.root}/{MOVED_SOURCE}"
        if settings["source"] == newest.manifest.spec["data"]["source"]:
            storage.remove(path)
        else:
            storage.write(path, json.dumps({newest.manifest.version: settings}))

    def mark_unfinished(self, version: str) -> None:
        """Notes that a version's folder is about to be incomplete. No other is ever tidied away."""
        storage.write(f"{self.work}/unfinished/{version}", b"")

    def restore_manifests(self) -> list[str]:
        """Puts lost manifests back from their spare copies. Returns the versions that have none."""
        whole_or_ours = {*dataset.versions(self.root), *storage.names(f"{self.work}/unfinished")}
        lost = []
        for name in sorted(set(storage.names(self.root)) - whole_or_ours):
            folder = f"{self.root}/{name}"
            if not dataset.version_number(name) or not storage.stat(f"{folder}/{LEDGER}"):
                continue
            if storage.stat(f"{folder}/{SPARE_MANIFEST}"):
                storage.copy(f"{folder}/{SPARE_MANIFEST}", f"{folder}/{MANIFEST}")
                log.info("%s had lost its %s; restored it.", folder, MANIFEST)
            else:
                lost.append(name)
        return lost

    def tidy(self) -> None:
        """Removes the work, memories of other releases, and versions that crashed builds began."""
        published = dataset.versions(self.root)
        for name in storage.names(f"{self.work}/unfinished"):
            if dataset.version_number(name) and name not in published:
                storage.remove(f"{self.root}/{name}")
        storage.remove(f"{self.root}/{FAILED_REJECTS}")
        storage.remove(self.work)
        for name in storage.names(memories := f"{self.root}/{MARKER}"):
            if name.endswith(".arrow") and not name.endswith(f"-{__version__}.arrow"):
                storage.remove(f"{memories}/{name}")


def _copied(paths: Sequence[str], source: str, target: str) -> list[str]:
    """Copies files from below one folder to the same places below another."""
    copies = {path: target + path.removeprefix(source) for path in paths}

    def copy(path: str) -> None:
        storage.write(copies[path], storage.read(path), durable=False)

    with ThreadPoolExecutor(_TRANSFERS) as threads:
        list(threads.map(copy, copies))
    return [copies[path] for path in paths]


@contextlib.contextmanager
def claim(root: str) -> Iterator[Workspace]:
    """Takes `root` for one writer at a time, if it is empty or holds a dataset."""
    present = [name for name in storage.names(root) if not name.startswith(".")]
    foreign = [n for n in present if not dataset.version_number(n) and n != FAILED_REJECTS]
    if storage.stat(root) or (foreign and not dataset.versions(root)):
        held = f"holds other files, such as {foreign[0]}" if foreign else "is a file"
        raise InputError(f"{root} {held}. Choose a new or empty folder for the dataset.")
    with ownership.locked(f"{root}/{MARKER}/lock", f"Another build is writing to {root}"):
        if storage.is_remote(root):
            with tempfile.TemporaryDirectory(prefix="shardline-") as scratch:
                yield Workspace(root, scratch)
        else:
            yield Workspace(root, f"{root}/{MARKER}/work")


@contextlib.contextmanager
def temporary() -> Iterator[Workspace]:
    """A workspace for jobs that publish nothing."""
    with tempfile.TemporaryDirectory(prefix="shardline-") as folder:
        yield Workspace(folder, folder)
