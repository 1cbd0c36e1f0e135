"""Reading a source: detect its layout once, then list its examples. See `interface.Source`."""

import dataclasses
from collections import Counter

from shardline.beam_jobs.sources import class_folders
from shardline.beam_jobs.sources.annotations import kitti, labelme, labelstudio, mot, via, voc
from shardline.beam_jobs.sources.annotations.coco import source as coco
from shardline.beam_jobs.sources.annotations.cvat import source as cvat
from shardline.beam_jobs.sources.annotations.yolo import source as yolo
from shardline.beam_jobs.sources.discovery import archives
from shardline.beam_jobs.sources.discovery.names import suffix
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.dots import source as dots
from shardline.beam_jobs.sources.evidence.choice import Choice, choose
from shardline.beam_jobs.sources.evidence.reading import Reading
from shardline.beam_jobs.sources.interface import Contents, Source, compressed
from shardline.beam_jobs.sources.keypoints import deeplabcut
from shardline.beam_jobs.sources.masks import painting
from shardline.beam_jobs.sources.masks import source as mask_files
from shardline.beam_jobs.sources.packed import (
    fixed_length,
    idx,
    own_dataset,
    tf_examples,
    webdataset,
)
from shardline.beam_jobs.sources.python import source as python
from shardline.beam_jobs.sources.tables import source as tables
from shardline.beam_jobs.sources.videos import choice as video_choice
from shardline.beam_jobs.sources.videos import frames
from shardline.beam_jobs.versions.workspace import Workspace
from shardline.config.spec import Data, Split
from shardline.dataset.manifest import Manifest
from shardline.errors import InputError
from shardline.progress import log
from shardline.runtime import storage, usercode, workers
from shardline.tasks.masks import Masks
from shardline.tasks.multilabel import Multilabel
from shardline.tasks.regression import Regression

# Sources that say what they are, so that no other format is asked.
_CERTAIN: dict[str, Source] = {"dots": dots, "python": python, "tfrecord": own_dataset}
# The others. Of those that explain a source equally well, the first is read.
_FORMATS: dict[str, Source] = {
    "records": fixed_length,
    "voc": voc,
    "coco": coco,
    "yolo": yolo,
    "labelme": labelme,
    "cvat": cvat,
    "labelstudio": labelstudio,
    "via": via,
    "kitti": kitti,
    "mot": mot,
    "dlc": deeplabcut,
    "idx": idx,
    "table": tables,
    "tfrecord": tf_examples,
    "webdataset": webdataset,
    "folders": class_folders,
    "masks": mask_files,
}


def location(data: Data) -> str | None:
    """The file or folder that the source is; None for dots. Raises if it does not exist."""
    if data.source == "dots":
        return None
    is_code = usercode.is_reference(data.source)
    path = storage.absolute(usercode.file_of(data.source) if is_code else data.source)
    if not storage.stat(path) and not storage.names(path):
        raise InputError(
            f"{path}: no such file or folder, or it is empty. Give a path, `dots` or file.py:name."
        )
    return path


@workers.no_collection()
def read(
    data: Data,
    split: Split,
    work: str,
    earlier: Manifest | None = None,
    workspace: Workspace | None = None,
) -> Contents:
    """How the source is laid out, and what it holds.

    `work` is a folder for temporary files. `earlier` is the version that was last built from it.
    With a `workspace`, guesses that take long are kept for the next build.
    """
    known = (earlier.present_classes, earlier.asked.name) if earlier else ()
    tree = Tree(data, split, work, *known)
    tree.workspace = workspace
    reading, doubts, notes = _choose(tree, earlier)
    if doubts and not _is_settled(reading.format, earlier):
        raise InputError(f"{tree.source}: {doubts[0].cause}\n{doubts[0].remedy}")
    if data.examples and reading.format not in ("dots", "python"):
        raise InputError(
            "`examples` applies to dots and Python sources. To leave files out, use `exclude`."
        )
    listing, tree = reading.listing, reading.tree
    if tree.reads_videos or reading.format == "python":
        listing = frames.expanded(listing, data)
    if data.task == Masks.name and reading.format not in ("masks", "python", "tfrecord"):
        listing = painting.painted(listing)
    if reading.format not in ("dots", "python"):
        log.info("Reading %s as %s: %s.", tree.source, reading.format, reading)
    listing.readers = list(map(compressed, listing.readers))
    listing.findings += tree.findings
    listing.task = listing.task if tree.task == "auto" else tree.task
    listing.known_classes = tree.classes
    listing.notes = [*(doubt.cause for doubt in doubts), *notes, *listing.notes]
    is_settled = bool(doubts or tree.format_is_given or data.class_from)
    # The content can be as large as the label files, and the build has no more use for it.
    layout = dataclasses.replace(
        reading.layout,
        format=reading.format,
        is_settled=is_settled,
        reads_videos=tree.reads_videos,
        content=None,
    )
    return Contents(layout, listing)


def _is_settled(name: str, earlier: Manifest | None) -> bool:
    """A version without a layout is from 0.2.0, and its source must stay readable."""
    if not earlier or earlier.source_format != name:
        return False
    return not earlier.layout or earlier.layout.is_settled


def _choose(tree: Tree, earlier: Manifest | None) -> Choice:
    for name, source in _CERTAIN.items():
        if layout := source.detect(tree):
            return Choice(Reading(name, source, layout, tree), [], [])
    asked = _asked(tree.data)
    if tree.single and tree.source.lower().endswith((".rar", ".7z")):
        raise InputError(f"{tree.source}: only .zip and .tar are read. Unpack it first.")
    is_archive = tree.single and tree.source.lower().endswith(archives.ENDINGS)
    if is_archive and not (asked in (None, "webdataset") and webdataset.detect(tree)):
        tree.unpack()
    last = earlier.source_format if earlier else None
    return video_choice.with_or_without(tree, earlier, lambda one: _of_files(one, asked, last))


def _of_files(tree: Tree, asked: str | None, earlier: str | None) -> Choice:
    if not asked:
        return _by_evidence(tree, earlier)
    if layout := _FORMATS[asked].detect(tree):
        return Choice(Reading(asked, _FORMATS[asked], layout, tree), [], [])
    raise InputError(
        f"{tree.source} is not {asked}, which needs {_FORMATS[asked].NEEDS}. Check the path and "
        "--format."
    )


def _asked(data: Data) -> str | None:
    """The format that the options name or imply."""
    if data.class_from:
        if data.format not in ("auto", "folders"):
            raise InputError(f"`class_from` does not go with --format {data.format}. Remove one.")
        return "folders"
    if data.format != "auto":
        return data.format
    return "records" if data.records.record_bytes else None


def _by_evidence(tree: Tree, earlier: str | None) -> Choice:
    readings, failures = [], dict[str, InputError]()
    _ = tree.files  # A folder that cannot be listed is no fault of one format.
    wants_masks = tree.data.task == Masks.name or earlier == "masks"
    if wants_masks and (chosen := _by_masks(tree)):
        return chosen
    for name, source in _FORMATS.items():
        try:
            if source is not mask_files and (layout := source.detect(tree)):
                readings.append(Reading(name, source, layout, tree))
        except InputError as error:
            failures[name] = error
    if earlier in failures:
        raise failures[earlier]
    if earlier != "table" and (earlier or tree.task not in (Multilabel.name, Regression.name)):
        readings = _without_last_resorts(tree, readings)
    # Masks are the labels by default only where nothing else is.
    is_free = not _have_labels(readings) and not earlier and tree.data.task == "auto"
    if is_free and mask_files.are_the_labels(tree) and (chosen := _by_masks(tree)):
        return chosen
    explains_any = any(reading.images if tree.single else reading.weight for reading in readings)
    if explains_any or (readings and not failures):
        chosen = choose(tree, readings, failures, earlier)
        if not tree.single and tree.masks:
            chosen.notes.append("It also has masks. To learn those, give --task masks.")
        return chosen
    if len(packed := tree.with_suffix(*archives.ENDINGS)) == 1 and not tree.photos:
        raise InputError(f"{tree.source}: the data seems to be in {packed[0]}. Give that file.")
    raise next(iter(failures.values()), None) or InputError(_unrecognised(tree))


def _without_last_resorts(tree: Tree, readings: list[Reading]) -> list[Reading]:
    sure = [reading for reading in readings if not reading.layout.is_last_resort]
    if len(sure) == len(readings) or tree.single:
        return readings
    return sure if _have_labels(sure) or mask_files.are_the_labels(tree) else readings


def _have_labels(readings: list[Reading]) -> bool:
    return any(reading.images and reading.has_label_files for reading in readings)


def _by_masks(tree: Tree) -> Choice | None:
    layout = mask_files.detect(tree)
    return Choice(Reading("masks", mask_files, layout, tree), [], []) if layout else None


def _unrecognised(tree: Tree) -> str:
    if not tree.single and tree.masks:
        return (
            f"{tree.source}: most images have no labels, and some have masks, such as "
            f"{min(tree.masks)}. To read just those, give --task masks."
        )
    kinds = Counter(suffix(name) or "without an ending" for name in tree.files).most_common(5)
    ways = [
        f"To see what a format lacks, name it with --format ({', '.join(_FORMATS)}).",
        "Export other labels as COCO, or read them in Python and give file.py:name.",
    ]
    if not tree.single and tree.own_images:
        ways.insert(
            0,
            "If the classes are in the files' names, as in cat.1.jpg, give --class-from "
            r"'([^/]+)[._]\d+\.\w+$'.",
        )
    return (
        f"{tree.source}: found no labels in a known layout, among files of these kinds: "
        f"{', '.join(f'{count:,} {kind}' for kind, count in kinds)}.\n" + "\n".join(ways)
    )
