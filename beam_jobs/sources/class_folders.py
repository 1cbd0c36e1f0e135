"""A folder for each class, with or without train, val and test folders above or below them."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from shardline.beam_jobs.indexing import identity, references
from shardline.beam_jobs.sources.discovery import class_level
from shardline.beam_jobs.sources.discovery.names import stem
from shardline.beam_jobs.sources.discovery.splits import split_named, split_of_folder
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, Layout, Listing, already_read
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.text import fold

NEEDS = "a folder of images or videos"
_NO_MATCH = "`class_from` finds no class in its path."
# For the path of each folder of images, those of its parts that may still name the class.
_Rest = dict[tuple[str, ...], list[str]]


@dataclass(frozen=True)
class ClassFolders(Layout[dict[str, tuple[str | None, str | None]]]):
    """Its content is the class and the split of each file."""

    class_depths: list[int]
    """How many folders lie above those that name the classes."""


def detect(tree: Tree) -> ClassFolders | None:
    rule = tree.data.class_from
    if tree.single or not tree.own_images or not (rule or tree.format_is_given or fits(tree)):
        return None
    meanings = meanings_of_folders(tree)
    depths = {folder.split("/").index(label) for folder, (label, _) in meanings.items()}
    meanings = meanings or {"": (posixpath.basename(tree.root), None)}
    if not rule:
        class_level.check(tree, {folder: label for folder, (label, _) in meanings.items()})
    said = {}
    for name in (name for name in tree.files if name not in tree.masks):
        label, split = meanings.get(posixpath.dirname(name)) or (None, split_of_folder(name))
        said[name] = _class_by_rule(rule, name) if rule else label, split
    files = [name for name in tree.own_images if name in said and said[name][0]]
    if rule and not files:
        raise InputError(
            f"`class_from` is '{rule}', which finds no class in any path, such as "
            f"{min(tree.own_images)}. Put the class in a group, as in '([a-z]+)_'."
        )
    return ClassFolders(files, said, [] if rule else sorted(depths))


def list_examples(tree: Tree, layout: ClassFolders) -> Listing:
    examples, found = [], []
    for name, (label, split) in layout.content.items():
        if label and name in tree.own_images:
            examples.append(Example(name, references.whole(tree.files[name]), label, split=split))
        elif name in tree.own_images:
            reason = _NO_MATCH if tree.data.class_from else "It is in no class folder."
            if name in tree.illustrations and not tree.data.class_from:
                reason = (
                    "Its folder seems to hold illustrations. If it is a class: --class-from folder."
                )
            found.append(rejects.ignored(name, "outside the classes", reason))
        elif label:
            found.append(rejects.ignored(name, "not an image", "It is not an image."))
    found += (rejects.ignored(name, "mask", "It is another image's mask.") for name in tree.masks)
    return Listing(already_read(examples), findings=found)


def fits(tree: Tree) -> bool:
    """Whether the images lie in two or more folders that could be classes."""
    said = [] if tree.single else meanings_of_folders(tree).values()
    # A test split often has one folder, such as `images`, for want of labels.
    classes = {label.lower() for label, split in said if split not in ("val", "test")}
    classes = classes or {label.lower() for label, _ in said}
    only_splits = all(split_named(label.rstrip("_-0123456789")) for label in classes)
    return len(classes) > 1 and not classes & class_level.NOT_CLASSES and not only_splits


def names(tree: Tree) -> set[str]:
    """Of the class folders, as they are compared."""
    return {fold(label) for label, _ in meanings_of_folders(tree).values()} if fits(tree) else set()


def stems(tree: Tree) -> set[str]:
    """Of the images that lie in class folders."""
    folders = meanings_of_folders(tree)
    return {stem(name) for name in tree.photos if posixpath.dirname(name) in folders}


def meanings_of_folders(tree: Tree) -> dict[str, tuple[str, str | None]]:
    """The class and split of each folder of images.

    The class is the first folder, splits aside, at which the images' paths part ways.
    """
    images = tree.photos or tree.own_images.keys() - tree.masks
    folders = {name.rpartition("/")[0] for name in images}
    paths = {tuple(filter(None, folder.split("/"))) for folder in folders}
    children = defaultdict(set)
    for path in paths:
        for depth, part in enumerate(path):
            children[path[:depth]].add(part)

    def split_at(path: tuple[str, ...], depth: int) -> str | None:
        # Beside `bus` and `car`, `train` is a class.
        siblings = [split_named(name) for name in children[path[:depth]]]
        is_level = all(siblings) or len(set(filter(None, siblings))) > 1
        return split_named(path[depth]) if is_level else None

    splits, rest = {}, {}
    for path in paths:
        said = [split_at(path, depth) for depth in range(len(path))]
        splits[path] = next(filter(None, said), None)
        rest[path] = [part for part, split in zip(path, said, strict=True) if not split]
    if len(set(filter(None, splits.values()))) > 1:
        rest = {path: parts for path, parts in rest.items() if splits[path]}
    rest = _without_people(rest, tree.classes)
    while True:
        rest = {path: parts for path, parts in rest.items() if parts}
        rest = _without_copies_of_the_layout(rest, tree.classes)
        do_part_ways = len({parts[0] for parts in rest.values()}) > 1
        if do_part_ways or all(len(parts) == 1 for parts in rest.values()):
            return {"/".join(path): (parts[0], splits[path]) for path, parts in rest.items()}
        rest = {path: parts[1:] for path, parts in rest.items()}


def _without_copies_of_the_layout(rest: _Rest, known: Collection[str]) -> _Rest:
    """Beside `cat` and `dog`, a folder that holds `cat` and `dog` is more of them and no class."""
    classes, inside = {parts[0] for parts in rest.values() if len(parts) == 1}, defaultdict(set)
    for outer, *inner in rest.values():
        inside[outer].update(inner[:1])
    holders = {outer for outer in inside.keys() - classes - {*known} if inside[outer] <= classes}
    return {path: parts[1:] if parts[0] in holders else parts for path, parts in rest.items()}


def _without_people(rest: _Rest, known: Collection[str]) -> _Rest:
    """In patient7/benign, the patient is an identity, if the folders below can be the classes."""
    below = {}
    for path, parts in rest.items():
        depth = max((i for i, p in enumerate(parts) if identity.is_identity_folder(p)), default=-1)
        if depth >= 0 and parts[depth] not in known and parts[depth + 1 :]:
            below[path] = "/".join(parts[: depth + 1]), parts[depth + 1 :]
    # In benign/patient7/40X, the class is above.
    above = {
        tuple(part for part in person.split("/") if not identity.is_identity_folder(part))
        for person, _ in below.values()
    }
    pairs = {(person, parts[0].lower()) for person, parts in below.values()}
    classes = {name for _, name in pairs}
    is_nested = len(below) == sum(map(bool, rest.values())) and len(above) == 1
    if not (is_nested and 1 < len(classes) < len(pairs)) or classes & class_level.NOT_CLASSES:
        return rest
    return {path: parts for path, (_, parts) in below.items()}


def _class_by_rule(rule: str, name: str) -> str | None:
    if rule == "folder":
        return posixpath.basename(posixpath.dirname(name))
    match = re.search(rule, name)
    return match and match[min(1, match.re.groups)]
