"""A dataset that Shardline built, as the source of another."""

from shardline import dataset
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Layout, Listing, Reader
from shardline.beam_jobs.sources.packed.record_file import RecordFile
from shardline.errors import CheckError
from shardline.runtime import storage
from shardline.tasks.multilabel import Multilabel

NEEDS = "a dataset that Shardline built"


def detect(tree: Tree) -> Layout[dataset.Dataset] | None:
    is_wanted = tree.data.format in ("auto", "tfrecord") and not tree.data.class_from
    ours = dataset.find_dataset(tree.source) if is_wanted else None
    return Layout([shard.name for shard in ours.shards()], ours) if ours else None


def list_examples(tree: Tree, layout: Layout[dataset.Dataset]) -> Listing:
    ours, readers = layout.content, list[Reader]()
    manifest, classes = ours.manifest, dict(enumerate(ours.manifest.classes))
    has_tags = manifest.task == Multilabel.name
    for split, info in manifest.splits.items():
        for shard in info.shards:
            if not (file := storage.stat(ours.file(shard))) or not ours.is_in_place(shard):
                raise CheckError(f"{ours.file(shard)} is missing or short. {dataset.REPAIR_HINT}")
            records = RecordFile(shard.name, file, split, classes, manifest.identified, has_tags)
            readers.append(records.read)
    raw = manifest.images is not None and manifest.images.encoding == "raw"
    names, mirrored = manifest.skeleton.names, manifest.skeleton.mirrored
    mirrors = {names[k]: names[other] for k, other in enumerate(mirrored)}
    return Listing(readers, manifest.classes, raw=raw, task=manifest.asked.name, mirrors=mirrors)
