"""Telling quickly that a source has not changed, and that a version is still whole."""

import json

import pyarrow as pa

from shardline import dataset
from shardline.beam_jobs.sources.base import Listing
from shardline.beam_jobs.versions.workspace import Workspace
from shardline.dataset import Dataset
from shardline.runtime import hashing, storage

_NOTED = pa.schema({"what": pa.string(), "state": pa.string()})


def source_state(listing: Listing, settings: object) -> str:
    """Changes with any listed file's stamp, any label already read, and any setting."""
    readers = list(map(hashing.of_bytes, listing.pickled))
    return str(
        hashing.of_text(readers, sorted(listing.findings), listing.classes, json.dumps(settings))
    )


class Freshness:
    """What the last build saw of the source and of its own files."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._noted = dict(
            zip(*workspace.recall("freshness", _NOTED).to_pydict().values(), strict=True)
        )

    def is_built_from(self, version: Dataset, state: str) -> bool:
        return self._noted.get(version.path) == state

    def damaged(self, version: Dataset) -> set[str]:
        """The missing or altered files. Only those touched since the last build are read."""
        checksums = version.manifest.checksums | {
            shard.name: shard.checksum for shard in version.shards()
        }
        stamps = _stamps(version)
        return {
            name
            for name, checksum in checksums.items()
            if (path := f"{version.path}/{name}") not in stamps
            or (stamps[path] != self._noted.get(path) and dataset.checksum(path) != checksum)
        }

    def note(self, version: Dataset, state: str) -> None:
        noted = _stamps(version) | {version.path: state}
        if noted != self._noted:
            self._workspace.remember(
                "freshness", pa.table([list(noted), list(noted.values())], _NOTED)
            )


def _stamps(version: Dataset) -> dict[str, str]:
    return {file.path: f"{file.size} {file.stamp}" for file in storage.walk(version.path)}
