"""Checking a version against its manifest, and rewriting damaged shards from the source."""

import contextlib
import functools
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardline import dataset
from shardline.beam_jobs import sources
from shardline.beam_jobs.execution import clusters
from shardline.beam_jobs.execution.executor import Executor
from shardline.beam_jobs.execution.work_units import Step
from shardline.beam_jobs.indexing import validation
from shardline.beam_jobs.indexing.job import index_source
from shardline.beam_jobs.versions import workspace
from shardline.beam_jobs.writing import write
from shardline.config.spec import Spec
from shardline.dataset import Dataset
from shardline.dataset.manifest import INDEX, Shard
from shardline.errors import CheckError, plural
from shardline.fileformats import tfrecord
from shardline.runtime import hashing, storage
from shardline.splitting import groups


@dataclass
class Verdict:
    problems: list[str] = field(default_factory=list)
    repaired: list[str] = field(default_factory=list)


def verify(version: Dataset, spec: Spec, *, repair: bool = False) -> Verdict:
    """Reads every byte of a version. Of `spec`, only the runner counts."""
    clusters.check_reachable(spec, version.path)
    verdict, shards = Verdict(), version.shards()
    with _scratch(version, spec) as work, Executor(spec.runner, work) as executor:
        units = [functools.partial(_check_shard, version.file(shard), shard) for shard in shards]
        faults = [
            storage.read_table(p)["fault"][0].as_py()
            for p in executor.run(Step("Verifying shards", f"{work}/verifying"), units)
        ]
    damaged = {number: fault for number, fault in enumerate(faults) if fault}
    others = {
        name: "is missing" if not storage.stat(path) else "has another checksum than was recorded"
        for name, recorded in version.manifest.checksums.items()
        if not storage.stat(path := f"{version.path}/{name}") or dataset.checksum(path) != recorded
    }
    if damaged and repair and INDEX not in others:
        _rewrite(version, list(damaged), spec)
        verdict.repaired, damaged = [shards[number].name for number in damaged], {}
    named = {shards[number].name: fault for number, fault in damaged.items()} | others
    verdict.problems = [f"{version.path}/{name} {fault}." for name, fault in named.items()]
    if INDEX not in others:
        verdict.problems += index_problems(version)
    return verdict


@contextlib.contextmanager
def _scratch(version: Dataset, spec: Spec) -> Iterator[str]:
    """A folder for results that the workers can reach. A local dataset may be read-only."""
    with workspace.temporary() as local:
        if spec.runner.name == "local" or not storage.is_remote(version.path):
            yield local.work
            return
        root = posixpath.dirname(version.path)
        folder = f"{root}/{workspace.MARKER}/{posixpath.basename(local.root)}"
        try:
            yield folder
        finally:
            storage.remove(folder)


class _Digesting:
    """A stream that hashes what is read from it."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.digest = stream, xxhash.xxh3_128()

    def read(self, size: int) -> bytes:
        self.digest.update(content := self._stream.read(size))
        return content


def _check_shard(path: str, shard: Shard) -> pa.Table:
    def fault() -> str | None:
        if not (file := storage.stat(path)):
            return "is missing"
        if file.size != shard.bytes:
            return f"has {file.size:,} bytes instead of {shard.bytes:,}"
        with storage.sequential(path) as stream:
            digesting: Any = _Digesting(stream)
            try:
                count = sum(1 for _ in tfrecord.read(digesting, "is damaged"))
            except CheckError as error:
                return str(error).rstrip(".")
        if digesting.digest.hexdigest() != shard.checksum:
            return "has another checksum than was recorded"
        if count != shard.examples:
            return f"has {count:,} records instead of {shard.examples:,}"
        return None

    return pa.table({"fault": pa.array([fault()], pa.string())})


def index_problems(version: Dataset) -> list[str]:
    """Counts that disagree, and identities in two splits."""
    manifest, problems = version.manifest, []
    counts = np.bincount(version.read_index(["shard"])["shard"].to_numpy())
    if counts.tolist() != [shard.examples for shard in version.shards()]:
        problems.append("The index and the manifest disagree on the examples in each shard.")
    for name, info in manifest.splits.items():
        if info.examples != sum(shard.examples for shard in info.shards):
            problems.append(f"The manifest's count of {name} is not that of its shards.")
    tables = [version.read_index(["identity", "hash"], [name]) for name in manifest.splits]
    split = np.repeat(np.arange(len(tables), dtype=np.int8), [len(table) for table in tables])
    leaked = np.zeros(len(split), bool)
    for column in ("identity", "hash"):
        keys = np.concatenate([hashing.of_rows(table.select([column])) for table in tables])
        leaked |= groups.leaked(groups.number(keys)[1], split)
    if leaked.sum() > manifest.leaked_examples:
        one = pa.concat_tables(tables)["identity"][int(leaked.argmax())].as_py()
        problems.append(
            f"{plural(int(leaked.sum()), 'example')} share an identity or a copy, such as "
            f'"{one}", with another split.'
        )
    return problems


def _rewrite(version: Dataset, numbers: list[int], current: Spec) -> None:
    """Indexes the source again for where the pixels lie. All else comes from the version."""
    manifest = version.manifest
    spec = Spec.model_validate(version.spec | {"runner": current.runner})
    clusters.check_reachable(spec, sources.location(spec.data))
    root = posixpath.dirname(version.path)
    with workspace.claim(root) as space, Executor(spec.runner, space.work) as executor:
        source = sources.read(spec.data, spec.split, space.work, manifest)
        index = index_source(
            spec, source, space, executor, None, keep_repeats=True, for_search=False
        )
        wanted = version.read_parquet(INDEX, filters=[("shard", "in", numbers)])
        sums = ["checksum", *manifest.asked.label_checksums]
        is_alike = set(index.task.label_checksums) >= set(sums[1:])
        known = [hashing.of_rows(rows.select(sums)) for _, rows in index.tables() if is_alike]
        places = groups.look_up(
            np.concatenate([np.zeros(0, np.uint64), *known]), hashing.of_rows(wanted.select(sums))
        )
        if manifest.images and (places == groups.NOWHERE).any():
            raise CheckError(
                f"Cannot repair: {wanted['name'][int(places.argmin())]} has changed or is gone "
                f"from {spec.data.source}. Restore it, or build a new version."
            )
        if manifest.columns:
            wanted = wanted.append_column("bytes", wanted["length"])
        else:
            fresh = index.take(places)
            wanted = wanted.drop_columns("length")
            schemas = validation.FOR_WRITING, validation.FOR_WRITING_IMAGES, index.task.for_writing
            for name in (name for schema in schemas for name in schema.names):
                wanted = wanted.append_column(name, fresh[name])
        writer = write.Writer(
            manifest.task, manifest.classes, index.listing.render, manifest.levels
        )
        units = []
        for number in numbers:
            shard, plan = version.shards()[number], f"{space.work}/repairs/{number}.arrow"
            storage.write_table(plan, wanted.filter(pc.equal(wanted["shard"], number)))
            units.append(
                functools.partial(writer.write_shard, plan, version.file(shard), shard.checksum)
            )
        executor.run(
            Step("Repairing shards", f"{space.work}/repairing"),
            units,
            still_good=lambda receipt: False,
        )
        storage.remove(space.work)
