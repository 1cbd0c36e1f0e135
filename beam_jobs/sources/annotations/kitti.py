"""KITTI's object labels: a text file for each image, with a line for each object."""

import posixpath
import re
from dataclasses import dataclass

from shardline.beam_jobs.sources.annotations.gathering import image_sets, label_files
from shardline.beam_jobs.sources.discovery.names import stem
from shardline.beam_jobs.sources.discovery.pairing import Mention
from shardline.beam_jobs.sources.discovery.splits import split_named, split_of_folder
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, LabelError, Layout, Listing
from shardline.beam_jobs.sources.parsing import number, read_text
from shardline.fileformats.rejects import Finding
from shardline.runtime.storage import File
from shardline.tasks.objects.box import EVERY_CLASS, Box

NEEDS = "image_2/NAME.png with label_2/NAME.txt, whose lines have a class and 14 numbers"
MAX_TEXT_BYTES = 16 << 20
# Truncation, occlusion and viewing angle; the box; seven values in 3D; perhaps a score.
_VALUES = (14, 15)
_NUMBER = re.compile(r"[-+]?[.,]?\d[-+\d.,e]*")


@dataclass(frozen=True)
class Kitti(Layout[label_files.Pairs]):
    split_lists: list[str]
    """The files that name each split's images, such as ImageSets/train.txt."""


def detect(tree: Tree) -> Kitti | None:
    def holds_labels(name: str) -> bool:
        start = tree.sniff(name, 512).decode(errors="ignore").lstrip("\ufeff \r\n")
        label, values = _parts(start.partition("\n")[0])
        # A calibration file has lines such as "P0: 721.5 0.0 ...".
        return len(values) in _VALUES and bool(label) and not label.endswith(":")

    by_folder: dict[str, list[str]] = {}
    for name in tree.with_suffix(".txt"):
        by_folder.setdefault(posixpath.dirname(name), []).append(name)
    filled = {f: [n for n in names if tree.files[n].size] for f, names in by_folder.items()}
    sampled = filled if tree.format_is_given else label_files.sample(list(filled), 10)
    if not any(holds_labels(n) for f in sampled for n in label_files.sample(filled[f], 3)):
        return None
    folders = [f for f in filled if any(map(holds_labels, label_files.sample(filled[f], 3)))]
    folders += (f for f in filled if not filled[f] and "label" in posixpath.basename(f).lower())
    # The labels in label_2 are those of camera 2. Other cameras have images of the same names.
    mentions = (
        Mention(re.sub(r"(^|/)label(_\d+/)", r"\1image\2", name[:-4]), name, is_own_name=True)
        for folder in folders
        for name in by_folder[folder]
    )
    pairs = label_files.without_strays(label_files.pair(tree, mentions), holds_labels)
    lists = _split_lists(tree, pairs)
    return Kitti({*label_files.explained(pairs), *lists}, pairs, lists)


def list_examples(tree: Tree, layout: Kitti) -> Listing:
    return image_sets.listing(tree, layout.content, _read, layout.split_lists)


def _split_lists(tree: Tree, pairs: label_files.Pairs) -> list[str]:
    """The lists of splits, without that of test where it names other images than those labelled.

    The benchmark numbers its unlabelled test images from 0 too, so their list would seem to fit.
    """
    lists = image_sets.lists_in(tree)
    others = [name for name in lists if split_named(stem(name)) != "test"]
    listed = {line for name in others for line in tree.text(name).split()}
    overlaps = any(listed.intersection(tree.text(n).split()) for n in lists if n not in others)
    unlabelled = set(map(split_of_folder, tree.images)) - set(map(split_of_folder, pairs))
    return others if overlaps or "test" in unlabelled else lists


def _parts(line: str) -> tuple[str, list[str]]:
    """The class, which may have several words, and the numbers after it."""
    cells = line.split()
    words = max((i + 1 for i, cell in enumerate(cells) if not _NUMBER.fullmatch(cell)), default=0)
    return " ".join(cells[:words]), cells[words:]


def _read(example: Example, text: File) -> list[Finding]:
    lines = enumerate(read_text(text, MAX_TEXT_BYTES).splitlines(), 1)
    example.boxes = [_box(f"line {place}", line) for place, line in lines if line.strip()]
    return []


def _box(where: str, line: str) -> Box:
    label, values = _parts(line)
    if not label or len(values) not in _VALUES:
        raise LabelError(f"{where} is not a class and 14 numbers. Fix the label or remove it.")
    xmin, ymin, xmax, ymax = (number(value, f"a corner on {where}") for value in values[3:7])
    label = EVERY_CLASS if label.lower() == "dontcare" else label
    return Box(label=label, ymin=ymin, xmin=xmin, ymax=ymax, xmax=xmax)
