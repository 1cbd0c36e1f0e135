"""Building a version: index, split, write, publish."""

import contextlib
import functools
import json
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from shardline import dataset, hashing, storage
from shardline.beam_jobs import classes, clusters, copies, findings, placement, plan, publish, sources, workspace, write
from shardline.beam_jobs.findings import Finding
from shardline.beam_jobs.index import Index, index_source
from shardline.beam_jobs.runner import Runner
from shardline.beam_jobs.workspace import Workspace
from shardline.dataset import Dataset
from shardline.errors import InputError, SourceChangedError, plural
from shardline.manifest import FORMAT_VERSION, LEDGER
from shardline.progress import log
from shardline.spec import Spec
from shardline.splitting.groups import NOWHERE

Stage = Callable[[str], contextlib.AbstractContextManager[Any]]

# Changing one of these would move identities between splits.
_BINDING = ("identity", "shares", "seed", "folds", "time", "stratify", "copies")
_ONLY_COPIES = (
    "Nothing says which person, scene or video an example shows, so only copies were kept out of "
    "different splits. If examples share one, name it with --identity."
)


def build(spec: Spec, out: str, stage: Stage = contextlib.nullcontext) -> Dataset:
    """Adds a version to the dataset at `out`, unless its newest already says the same.

    `stage` wraps each named step, for a caller that shows them.
    """
    out, source = storage.absolute(out), sources.location(spec.data)
    if source:
        workspace.check_outside(out, source)
    clusters.check_reachable(spec, out, source)
    with workspace.claim(out) as space, Runner(spec.runner, space.work) as runner:
        published = dataset.versions(out)
        newest = dataset.open_dataset(f"{out}/{published[-1]}") if published else None
        binding = None if spec.split.resplit else newest
        if binding:
            _check_same_rules(binding, spec)

        with stage("index"):
            known = binding.manifest.classes if binding else []
            keep_repeats = spec.split.shares == "source"
            index = index_source(spec, space, runner, known, keep_repeats=keep_repeats)
            _check_rejects(index.findings, index.examples, spec, space)
            if binding:
                _check_same_kind(binding, index)

        with stage("split"):
            pairs = copies.find(index, space, runner, near=spec.split.copies == "near", every=False)
            ledger = binding.read_parquet(LEDGER) if binding else placement.LEDGER.empty_table()
            placed = placement.place(index, pairs.all, ledger, spec.split)
            found = index.findings + placed.findings
            _check_rejects(found, int((placed.split != NOWHERE).sum()), spec, space)
            signed = plan.signatures(index, placed)
            fingerprint = _fingerprint(spec, index, placed, signed, found)

        if newest and newest.manifest.fingerprint == fingerprint and _is_in_place(newest):
            log.info("Nothing has changed since version %s.", newest.manifest.version)
            space.tidy()
            return newest

        number = dataset.version_number(published[-1]) + 1 if published else 1
        version = f"v{number:04d}-{fingerprint[:8]}"
        with stage("write"):
            plans = plan.plan_shards(index, placed, signed, binding, spec.split.seed)
            files = plan.store_plans(index, placed, signed, plans, f"{space.work}/plans/{version}")
            del signed
            shards = _write(f"{out}/{version}", index, plans, files, binding, runner)

        with stage("publish"):
            figures = publish.describe(f"{out}/{version}", index, placed, shards)
            if dataset.versions(out) not in (published, [*published, version]):
                raise SourceChangedError(f"Another build added a version to {out}. Build again.")
            identified = bool(index.column("identified").mean() > 0.5)
            notes = [*index.listing.notes, *placed.notes, *([] if identified else [_ONLY_COPIES])]
            result = publish.publish(
                f"{out}/{version}",
                placement.extended(ledger, index, placed),
                found,
                **figures,
                version=version,
                fingerprint=fingerprint,
                spec=_recorded(spec),
                source_format=index.source_format,
                task=index.task,
                classes=index.classes,
                identified=identified,
                leaked_examples=placed.leaked,
                notes=notes + findings.summary(found),
            )
            space.tidy()
    for note in result.manifest.notes:
        log.info("%s", note)
    return result


def _recorded(spec: Spec) -> dict[str, Any]:
    return spec.model_dump(mode="json", include={"data", "split"}, exclude={"split": {"resplit"}})


def _is_in_place(version: Dataset) -> bool:
    return all(map(version.is_in_place, version.shards()))


def _fingerprint(
    spec: Spec, index: Index, placed: placement.Placement, signed: Any, found: list[Finding]
) -> str:
    rows = hashing.of_set(hashing.mix(placed.split, signed))
    listed = sorted(finding for finding in found if finding.fault != findings.CLUTTER)
    said = json.dumps([_recorded(spec), index.classes, listed])
    return f"{hashing.of_text(FORMAT_VERSION, rows, said):016x}"


def _write(
    folder: str,
    index: Index,
    plans: list[plan.ShardPlan],
    files: list[str],
    earlier: Dataset | None,
    runner: Runner,
) -> list[publish.Written]:
    writer = write.Writer(index.task, index.classes, index.listing.render)
    units = [
        functools.partial(writer.write_shard, file, f"{folder}/{shard.name}")
        for shard, file in zip(plans, files, strict=True)
        if not shard.reused
    ]
    receipts = map(storage.read_table, runner.run("Writing shards", units, write.is_delivered))
    written = []
    for shard, file in zip(plans, files, strict=True):
        if earlier and shard.reused and shard.lengths is not None:
            storage.share(earlier.file(shard.reused), f"{folder}/{shard.name}")
            written.append(publish.Written(shard, file, shard.lengths, shard.reused.checksum))
        else:
            receipt: pa.Table = next(receipts)
            checksum = receipt.schema.metadata[b"checksum"].decode()
            written.append(publish.Written(shard, file, receipt["length"].to_numpy().copy(), checksum))
    # A writer that was killed leaves its temporary file.
    for name in storage.names(folder) if not storage.is_remote(folder) else ():
        if name.endswith(".tmp"):
            storage.remove(f"{folder}/{name}")
    return written


def _check_same_rules(earlier: Dataset, spec: Spec) -> None:
    before, now = earlier.manifest.spec["split"], _recorded(spec)["split"]
    for name in _BINDING:
        if before.get(name) != now[name]:
            raise InputError(
                f"{earlier.path} was split with {name} = {before.get(name)!r}, and this build has "
                f"{now[name]!r}. That would move examples that models may have trained on into "
                "test. Keep the setting, choose another output folder, or add --resplit to assign "
                "everything afresh."
            )


def _check_same_kind(earlier: Dataset, index: Index) -> None:
    old = len(earlier.manifest.classes)
    declared = set(map(classes.key, index.listing.classes))
    shared = declared & set(map(classes.key, earlier.manifest.classes))
    related = shared or any((labels < old).any() for _, labels in index.labels())
    if earlier.manifest.task != index.task or not related:
        raise InputError(
            f"{earlier.path} holds another kind of data: {earlier.manifest.task} with the classes "
            f"{', '.join(earlier.manifest.classes[:5])}. Choose another output folder, or add "
            "--resplit to start afresh."
        )


def _check_rejects(found: list[Finding], accepted: int, spec: Spec, space: Workspace) -> None:
    rejected = [finding for finding in found if finding.action == "rejected"]
    total = accepted + len(rejected)
    if accepted and len(rejected) <= spec.data.max_rejected * total:
        return
    if not rejected:
        raise InputError(f"{spec.data.source} has no examples. Check the source and `exclude`.")
    storage.write(report := f"{space.root}/{workspace.FAILED_REJECTS}", findings.as_csv(found))
    firsts = {finding.fault: finding for finding in sorted(rejected, reverse=True)}
    samples = "".join(f"\n  {one.file}: {one.reason}" for one in list(firsts.values())[:5])
    raise InputError(
        f"Rejected {len(rejected):,} of {plural(total, 'example')}, over the limit of "
        f"{spec.data.max_rejected:.0%}, so nothing was published. For example:{samples}\n"
        f"{report} lists them all. Fix them, or raise --max-rejected."
    )
