"""Building a version: index, split, write, publish."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from shardline import dataset
from shardline.beam_jobs import sources
from shardline.beam_jobs.copies import search
from shardline.beam_jobs.execution import clusters
from shardline.beam_jobs.execution.executor import Runner
from shardline.beam_jobs.indexing.index import index_source
from shardline.beam_jobs.versions import compatibility, fingerprint, history, renames, workspace
from shardline.beam_jobs.versions.workspace import Workspace
from shardline.beam_jobs.writing import assign_splits, plan, publish, write
from shardline.config.spec import Spec
from shardline.dataset import Dataset
from shardline.errors import CheckError, SourceChangedError
from shardline.fileformats import rejects
from shardline.progress import log
from shardline.runtime import ownership, storage
from shardline.splitting.groups import NOWHERE

Stage = Callable[[Callable[[], Any]], Any]

_ONLY_COPIES = (
    "Nothing says which person, scene or video an example shows, so only copies were kept out of "
    "different splits. If examples share one, name it with --identity."
)


class Built(NamedTuple):
    dataset: Dataset
    is_new: bool


def check(spec: Spec, out: str) -> None:
    """The checks that need no work done."""
    if source := sources.location(spec.data):
        ownership.check_outside(storage.absolute(out), source)
    clusters.check_reachable(spec, storage.absolute(out), source)


def build(spec: Spec, out: str, stage: Stage = lambda step: step()) -> Built:
    """Adds a version to the dataset at `out`, unless its newest already says the same.

    Each step is run through `stage`, for a caller that shows them.
    """
    check(spec, out)
    with workspace.claim(storage.absolute(out)) as space:
        job = _Build(spec, space)
        if not job.is_unchanged_source():
            with Runner(spec.runner, space.work) as job.runner:
                stage(job.index)
                stage(job.split)
                if not job.is_unchanged_content():
                    stage(job.write)
                    stage(job.publish)
        return job.finish()


class _Build:
    runner: Runner

    def __init__(self, spec: Spec, space: Workspace) -> None:
        self._spec, self._space = spec, space
        self._recorded = spec.model_dump(
            mode="json", include={"data", "split"}, exclude={"split": {"resplit"}}
        )
        lost = space.restore_manifests()
        self._published = dataset.versions(space.root)
        self._number = 1 + max(map(dataset.version_number, [*self._published, *lost]), default=0)
        if lost and not spec.split.resplit and dataset.version_number(lost[-1]) + 1 == self._number:
            raise CheckError(
                f"{space.root}/{lost[-1]} has lost its manifest.json, so a new version could not "
                "keep its splits. Restore that file from a backup, or add --resplit to assign "
                "everything afresh."
            )
        self._newest = self._result = dataset.find_dataset(space.root) if self._published else None
        # The version whose splits, class numbers and shards this one carries on.
        self._earlier = None if spec.split.resplit else self._newest
        if self._earlier:
            compatibility.same_rules(self._earlier, self._recorded["split"])
        self._freshness = history.Freshness(space)
        self._damaged = self._freshness.damaged(self._newest) if self._newest else set()
        self._source = sources.list_source(spec.data, spec.split, space.work)
        self._state = history.source_state(self._source[1], [self._recorded, spec.split.resplit])

    def is_unchanged_source(self) -> bool:
        return bool(
            self._newest
            and not self._damaged
            and self._freshness.is_built_from(self._newest, self._state)
        )

    def is_unchanged_content(self) -> bool:
        return bool(
            self._newest
            and not self._damaged
            and fingerprint.of_version(self._newest) == self._fingerprint
        )

    def index(self) -> None:
        spec = self._spec
        exact = spec.split.shares == "source"
        self._index = index_source(
            spec, self._source, self._space, self.runner, self._earlier, keep_repeats=exact
        )
        compatibility.few_rejects(
            self._index.findings, self._index.examples, spec.data, self._space.root
        )
        self._renamed = renames.find(self._earlier, self._index) if self._earlier else {}
        if self._earlier:
            compatibility.same_kind(self._earlier, self._index, self._renamed)

    def split(self) -> None:
        index, rules = self._index, self._spec.split
        pairs = search.find(
            index, self._space, self.runner, near=rules.copies == "near", every=False
        )
        self._placed = placed = assign_splits.place(
            index, pairs.all, assign_splits.ledger_of(self._earlier), rules
        )
        self._found = index.findings + placed.findings
        compatibility.few_rejects(
            self._found, int((placed.split != NOWHERE).sum()), self._spec.data, self._space.root
        )
        self._signed = plan.signatures(index, placed)
        self._fingerprint = fingerprint.of_content(
            self._spec, index.classes, self._signed, placed.names, placed.split, self._found
        )
        self._version = f"v{self._number:04d}-{self._fingerprint[:8]}"
        self._folder = f"{self._space.root}/{self._version}"

    def write(self) -> None:
        index, earlier = self._index, self._earlier
        self._space.mark_unfinished(self._version)
        plans = plan.plan_shards(
            index, self._placed, self._signed, earlier, self._damaged, self._spec.split.seed
        )
        files = plan.store_plans(
            index, self._placed, self._signed, plans, f"{self._space.work}/plans/{self._version}"
        )
        writer = write.Writer(index.task, index.classes, index.listing.render)
        units = [
            functools.partial(writer.write_shard, file, f"{self._folder}/{shard.name}")
            for shard, file in zip(plans, files, strict=True)
            if not shard.reused
        ]
        receipts = map(
            storage.read_table, self.runner.run("Writing shards", units, write.is_delivered)
        )
        self._shards = []
        for shard, file in zip(plans, files, strict=True):
            if earlier and shard.reused and shard.lengths is not None:
                storage.share(earlier.file(shard.reused), f"{self._folder}/{shard.name}")
                self._shards.append(
                    publish.Written(shard, file, shard.lengths, shard.reused.checksum)
                )
            else:
                self._shards.append(
                    publish.Written(shard, file, *write.read_receipt(next(receipts)))
                )
        # Whatever else is there, a killed writer or another plan left behind.
        for name in set(storage.names(self._folder)) - {shard.name for shard in plans}:
            if not storage.is_remote(self._folder):
                storage.remove(f"{self._folder}/{name}")

    def publish(self) -> None:
        index, placed = self._index, self._placed
        figures = publish.describe(self._folder, index, placed, self._shards)
        del self._shards, self._signed
        if dataset.versions(self._space.root) not in (
            self._published,
            [*self._published, self._version],
        ):
            raise SourceChangedError(
                f"Another build added a version to {self._space.root}. Build again."
            )
        notes = [*index.listing.notes, *placed.notes, *[_ONLY_COPIES] * (not index.is_identified())]
        self._result = publish.publish(
            self._folder,
            assign_splits.extended(assign_splits.ledger_of(self._earlier), index, placed),
            self._found,
            **figures,
            version=self._version,
            fingerprint=self._fingerprint,
            spec=self._recorded,
            source_format=index.source_format,
            task=index.task,
            classes=index.classes,
            renamed=self._renamed,
            identified=index.is_identified(),
            leaked_examples=placed.leaked,
            notes=notes + rejects.summary(self._found),
        )

    def finish(self) -> Built:
        assert self._result
        self._space.tidy()
        self._freshness.note(self._result, self._state)
        self._space.note_source(self._result, self._recorded["data"])
        if self._result is self._newest:
            log.info("Nothing has changed since version %s.", self._result.manifest.version)
        return Built(self._result, is_new=self._result is not self._newest)
