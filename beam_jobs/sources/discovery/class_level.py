"""Doubts about which level of folders names the classes."""

import posixpath
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping

from shardline.beam_jobs.sources.discovery.splits import split_named, split_of_folder
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.errors import InputError

# Folders that name a kind of file, not a class.
NOT_CLASSES = {"images", "jpegimages", "masks", "labels", "annotations"}
_COLLECTION = re.compile(r"(?i)(?<![a-z])(data|dataset|augmented|processed|resized)(?![a-z])")


def check(tree: Tree, classes: Mapping[str, str]) -> None:
    """Raises if `classes`, the class of each folder of images, could well be at another level."""
    folders = {part for folder in classes for part in folder.split("/")}
    former = sorted(folders.intersection(tree.classes) - set(classes.values()))
    if former and not (tree.data.trust or tree.data.rename):
        raise InputError(
            f"{tree.source}: the folder {former[0]} was a class in the last version, and now the "
            f"classes would be {', '.join(sorted(set(classes.values()))[:3])}. Leave out the new "
            "folders with --exclude. If this is right, add --trust."
        )
    _check_level(tree, classes)


def _check_level(tree: Tree, classes: Mapping[str, str]) -> None:
    """Refuses to guess where many numbered folders hold the same few, as in batch7/benign."""
    pairs = {(label, posixpath.basename(folder)) for folder, label in classes.items()}
    outer, inner = ({pair[side] for pair in pairs} for side in (0, 1))
    stems = {re.sub(r"\d+", "#", label) for label in outer}
    if tree.split.identity == "folder" or outer <= set(tree.classes):
        return
    if not tree.format_is_given:
        _check_one_branch(tree, classes)
    is_numbered = len(stems) == 1 and (len(inner) < len(outer) or not "".join(outer).isdecimal())
    is_repeated = len(inner) > 1 and len(pairs) > len(inner)
    if not is_repeated or not (is_numbered or any(map(_COLLECTION.search, outer))):
        return
    if not any(split_named(name) or name.lower() in NOT_CLASSES for name in inner):
        raise InputError(
            f"{tree.source}: are the classes {', '.join(sorted(inner)[:3])}, or "
            f"{', '.join(sorted(outer)[:3])} and so on? For the first give --class-from folder, "
            "and --identity '([^/]+)/[^/]+/[^/]+$' if the folders above are people. For the "
            "second give that expression to --class-from."
        )


def _check_one_branch(tree: Tree, classes: Mapping[str, str]) -> None:
    """Refuses to take a few stray pictures for a class, and all the data for another."""
    folders = Counter(name.rpartition("/")[0] for name in tree.photos)
    sizes, deeper = Counter[str](), defaultdict(list)
    for folder, label in classes.items():
        sizes[label] += folders[folder]
        below_class = f"{folder.partition(label)[2]}/"
        if posixpath.basename(folder) != label and not split_of_folder(below_class):
            deeper[label].append(folder)
    (largest, count), *others = sizes.most_common()
    strays = [label for label, _ in others if len(deeper[label]) < 2]
    holds_the_data = len(deeper[largest]) > 1 and count > 0.8 * sizes.total()
    if holds_the_data and strays and len(strays) == len(others):
        raise InputError(
            f"{tree.source}: nearly all images lie in folders below {largest}. Are the classes "
            f"those folders, or {largest} and {', '.join(strays[:3])}? For the first give "
            f"{' '.join(f'--exclude {shlex.quote(name)}' for name in strays)}. For the second give "
            "--format folders."
        )
