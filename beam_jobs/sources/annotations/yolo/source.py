"""YOLO: a text file of boxes or polygons for each image, and usually a data.yaml."""

import contextlib
import functools
import posixpath
import re
from dataclasses import dataclass
from typing import NamedTuple

from shardline.beam_jobs.sources.annotations.gathering import label_files
from shardline.beam_jobs.sources.annotations.yolo import yolo_classes, yolo_config, yolo_rows
from shardline.beam_jobs.sources.annotations.yolo.yolo_config import Config
from shardline.beam_jobs.sources.discovery.names import stem, suffix
from shardline.beam_jobs.sources.discovery.pairing import Mention
from shardline.beam_jobs.sources.discovery.splits import split_named, split_of_folder
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, LabelError, Layout, Listing, Meanings
from shardline.beam_jobs.sources.keypoints import in_yolo
from shardline.beam_jobs.sources.parsing import read_text
from shardline.errors import InputError
from shardline.fileformats.rejects import Finding
from shardline.runtime import storage
from shardline.runtime.storage import File
from shardline.tasks.keypoints import Keypoints

NEEDS = "images/NAME.jpg with labels/NAME.txt, or both in one folder"
MAX_TEXT_BYTES = 16 << 20


class _Content(NamedTuple):
    pairs: label_files.Pairs
    listed: dict[str, list[str]]
    """The splits that the settings give each image."""
    findings: list[Finding]
    list_of: dict[str, str]
    """For each folder of labels, the file that names its classes."""


@dataclass(frozen=True)
class Yolo(Layout[_Content]):
    classes: dict[str, dict[int, str]]
    """By the file that names them. Where none does, the numbers are the names."""
    rows_end_in: yolo_rows.Ending
    splits: dict[str, list[str]]
    """For each split, its folders or lists of images, as written."""
    pose: in_yolo.Pose | None
    """None if there are no keypoints, or they are not wanted."""

    def meanings(self) -> Meanings:
        each = self.pose.each if self.pose else None
        return {"what the rows end in": self.rows_end_in, "the count of a point's values": each}


def detect(tree: Tree) -> Yolo | None:
    def holds_labels(name: str) -> object:
        return yolo_rows.START.match(tree.head(name, 200))

    configs = yolo_config.with_settings(tree)
    if not (configs or tree.format_is_given):
        names = () if tree.single else label_files.sample(_label_files(tree))
        if not any(holds_labels(name) and tree.has_image(stem(name)) for name in names):
            return None
    pairs = _pair(tree)
    if not label_files.explained(pairs) and configs and not storage.is_remote(tree.root):
        _follow(tree, min(configs, key=lambda one: (one.rank, one.name)))
        pairs = _pair(tree)
    if not pairs:
        raise InputError(f"{tree.source} has no .txt label files. YOLO needs {NEEDS}.")
    pairs = label_files.without_strays(pairs, holds_labels)
    by_folder = yolo_classes.by_folder(tree, pairs, [*configs, *yolo_config.class_lists(tree)])
    used = list({config.name: config for config in by_folder.values()}.values())
    splits, listed, found = yolo_config.splits(tree, used)
    classes = {config.name: yolo_config.classes_in(tree, config) for config in used}
    posed = next((config for config in used if "kpt_shape" in config.settings), None)
    rows = [] if posed else _some_rows(tree, pairs)
    ending: yolo_rows.Ending = "keypoints" if posed else yolo_rows.ending_of(rows)
    pose = None
    if tree.wants_points and posed:
        pose = in_yolo.from_settings(posed, classes[posed.name])
    elif tree.wants_points and ending == Keypoints.name:
        pose = in_yolo.from_rows([row[4:] for row in rows if len(row) > 5])
    list_of = {folder: config.name for folder, config in by_folder.items()}
    lists = {path for paths in splits.values() for path in paths} & tree.around.keys()
    return Yolo(
        {*label_files.explained(pairs), *list_of.values(), *lists, *listed},
        _Content(pairs, listed, found, list_of),
        classes,
        ending,
        splits,
        pose,
    )


def list_examples(tree: Tree, layout: Yolo) -> Listing:
    pairs, listed, found, list_of = layout.content

    def splits_of(name: str, origin: str) -> label_files.Splits:
        return listed.get(name) or [split_of_folder(name)]

    # A split that has no label file at all is one whose labels were withheld.
    labelled = {s for name in pairs.values() if isinstance(name, str) for s in listed.get(name, ())}
    background = {name for name, splits in listed.items() if labelled.issuperset(splits)}
    # Only the exceptions are listed by folder, so that a new folder leaves the old readers alike.
    usual = next(iter(layout.classes.values()), {})
    others = {f: layout.classes[n] for f, n in list_of.items() if layout.classes[n] != usual}
    read = functools.partial(_read, usual, others, layout.rows_end_in, layout.pose)
    listing = label_files.listing(tree, pairs, read, splits_of, background)
    listing.classes = [*dict.fromkeys(n for one in layout.classes.values() for n in one.values())]
    listing.findings += found
    if layout.pose:
        listing.mirrors = layout.pose.mirrors()
    elif layout.rows_end_in != "corners":
        note = f"The rows end in their {layout.rows_end_in}. Took only their boxes."
        listing.notes = [*listing.notes, note]
    return listing


def _label_files(tree: Tree) -> list[str]:
    def is_other(name: str) -> bool:
        said = stem(name)
        reserved = said.startswith(("readme", "licen", "source")) or bool(split_named(said))
        return (reserved or f"{said}.txt" in yolo_config.CLASS_FILES) and not tree.has_image(said)

    return [name for name in tree.around if name.lower().endswith(".txt") and not is_other(name)]


def _swapped(path: str, old: str, new: str) -> str:
    """Labels lie where their images do, but for the last folder called `images`."""
    return re.sub(rf"(?i)(^|/){old}/(?!.*\b{old}/)", rf"\1{new}/", path)


def _pair(tree: Tree) -> label_files.Pairs:
    mentions = (
        Mention(_swapped(name[:-4], "labels", "images"), name, is_own_name=True)
        for name in _label_files(tree)
    )
    return label_files.pair(tree, mentions)


def _follow(tree: Tree, config: Config) -> None:
    """Settings that are kept apart from their data lead to it."""
    written = (path for paths in config.split_paths().values() for path in paths)
    for path in (config.resolved(one, tree.root) for one in written if "\0" not in one):
        folder = posixpath.dirname(path) if suffix(path) == ".txt" else path
        if folder.strip("/"):
            tree.include(folder)
            if (labels := _swapped(f"{folder}/", "images", "labels")[:-1]) != folder:
                tree.include(labels)


def _some_rows(tree: Tree, pairs: label_files.Pairs) -> list[list[float]]:
    texts = []
    for name in label_files.sample([name for name in pairs if tree.file(name).size]):
        with contextlib.suppress(LabelError):
            texts.append(read_text(tree.file(name), MAX_TEXT_BYTES))
    return yolo_rows.values_in(texts)


def _read(
    usual: dict[int, str],
    by_folder: dict[str, dict[int, str]],
    ending: yolo_rows.Ending,
    pose: in_yolo.Pose | None,
    example: Example,
    text: File,
) -> list[Finding]:
    names = by_folder.get(posixpath.dirname(str(example.origin)), usual)
    example.boxes = yolo_rows.boxes_in(read_text(text, MAX_TEXT_BYTES), names, ending, pose)
    example.relative = True
    return []
