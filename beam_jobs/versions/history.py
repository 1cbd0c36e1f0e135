"""The versions that a build finds, and whether the source has changed since the newest."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import pyarrow as pa

from shardline import dataset
from shardline.beam_jobs.sources.interface import Listing
from shardline.beam_jobs.versions import compatibility, fingerprint
from shardline.beam_jobs.versions.workspace import Workspace
from shardline.config.spec import Spec
from shardline.dataset import Dataset
from shardline.errors import CheckError
from shardline.fileformats.corrections import Correction
from shardline.runtime import hashing, storage

# What the last build saw: the stamp of each of its files, and under its folder that of the source.
_STAMPS = pa.schema({"what": pa.string(), "state": pa.string()})


@dataclass(frozen=True)
class History:
    published: list[str]
    next_number: int
    newest: Dataset | None
    earlier: Dataset | None
    """The version whose splits, class numbers and shards the next carries on."""
    damaged: set[str]
    """The files of the newest version that are missing or altered."""
    stamps: Mapping[str, str]

    def version_from(self, source_stamp: str) -> Dataset | None:
        """The newest version, if it is whole and no file or setting has been touched since."""
        intact = None if self.damaged else self.newest
        return intact if intact and self.stamps.get(intact.path) == source_stamp else None

    def version_with(self, content: str) -> Dataset | None:
        """The newest version, if it is whole and has this fingerprint."""
        intact = None if self.damaged else self.newest
        return intact if intact and fingerprint.of_version(intact) == content else None


def read(space: Workspace, spec: Spec) -> History:
    """Refuses a build that could not carry on the earlier splits."""
    lost, published = space.restore_manifests(), dataset.versions(space.root)
    last = max([*published, *lost], key=dataset.version_number, default="")
    if last in lost and not spec.split.resplit:
        raise CheckError(
            f"{space.root}/{last} has lost its manifest.json, so a new version could not keep its "
            "splits. Restore that file from a backup, or add --resplit to assign everything afresh."
        )
    newest = dataset.find_dataset(space.root) if published else None
    if earlier := None if spec.split.resplit else newest:
        compatibility.check_same_rules(earlier, spec.split)
    stamps = dict(zip(*space.recall("stamps", _STAMPS).to_pydict().values(), strict=True))
    damaged = _damaged(newest, stamps) if newest else set()
    return History(published, dataset.version_number(last) + 1, newest, earlier, damaged, stamps)


def source_stamp(listing: Listing, spec: Spec, corrections: Iterable[Correction]) -> str:
    """Changes with any listed file's stamp, any label already read, any setting or correction."""
    readers = list(map(hashing.of_bytes, listing.pickled))
    settings = json.dumps(spec.model_dump(mode="json", include={"data", "split"}))
    settings += json.dumps(list(corrections))
    settings += json.dumps(listing.mirrors) if listing.mirrors else ""
    return str(hashing.of_text(readers, sorted(listing.findings), listing.classes, settings))


def note(space: Workspace, history: History, version: Dataset, source: str) -> None:
    """Remembers the stamps of the version that a build ends with, and of its source."""
    if (stamps := _file_stamps(version) | {version.path: source}) != history.stamps:
        space.remember("stamps", pa.table([list(stamps), list(stamps.values())], _STAMPS))


def _damaged(version: Dataset, noted: Mapping[str, str]) -> set[str]:
    """Only the files that were touched since the last build are read."""
    shards = {shard.name: shard.checksum for shard in version.shards()}
    stamps = _file_stamps(version)
    return {
        name
        for name, checksum in (version.manifest.checksums | shards).items()
        if (path := f"{version.path}/{name}") not in stamps
        or (stamps[path] != noted.get(path) and dataset.checksum(path) != checksum)
    }


def _file_stamps(version: Dataset) -> dict[str, str]:
    return {file.path: f"{file.size} {file.stamp}" for file in storage.walk(version.path)}
