"""A folder for each class, with or without train, val and test folders above or below them."""

import posixpath
from collections import defaultdict

from shardline.beam_jobs import findings, references
from shardline.beam_jobs.sources import base
from shardline.beam_jobs.sources.base import Example, Listing
from shardline.beam_jobs.sources.tree import Tree
from shardline.errors import InputError

# Folders that name a kind of file, not a class.
_NOT_CLASSES = {"images", "jpegimages", "masks", "labels", "annotations"}


def recognise(tree: Tree) -> bool:
    if tree.single:
        return False
    classes = {label.lower() for label, _ in _meanings(tree).values()}
    return len(classes) > 1 and not classes & _NOT_CLASSES


def _meanings(tree: Tree) -> dict[str, tuple[str, str | None]]:
    """The class and split of each folder of images.

    The class is the first folder, splits aside, at which the images' paths part ways.
    """
    paths = {
        tuple(filter(None, f.split("/"))) for f in {n.rpartition("/")[0] for n in tree.own_images}
    }
    children = defaultdict(set)
    for path in paths:
        for depth, part in enumerate(path):
            children[path[:depth]].add(part)

    def split_at(path: tuple[str, ...], depth: int) -> str | None:
        # Beside `bus` and `car`, `train` is a class.
        siblings = [base.split_named(name) for name in children[path[:depth]]]
        is_level = all(siblings) or len(set(filter(None, siblings))) > 1
        return base.split_named(path[depth]) if is_level else None

    splits, rest = {}, {}
    for path in paths:
        said = [split_at(path, depth) for depth in range(len(path))]
        splits[path] = next(filter(None, said), None)
        rest[path] = [part for part, split in zip(path, said, strict=True) if not split]
    if len(set(filter(None, splits.values()))) > 1:
        rest = {path: parts for path, parts in rest.items() if splits[path]}
    while True:
        rest = {path: parts for path, parts in rest.items() if parts}
        if len({parts[0] for parts in rest.values()}) > 1 or all(
            len(p) == 1 for p in rest.values()
        ):
            return {"/".join(path): (parts[0], splits[path]) for path, parts in rest.items()}
        rest = {path: parts[1:] for path, parts in rest.items()}


def list_examples(tree: Tree) -> Listing:
    if tree.single or not tree.own_images:
        raise InputError(f"{tree.source} is not a folder of images. Check the path and --format.")
    meanings = _meanings(tree) or {"": (posixpath.basename(tree.root), None)}
    examples, found = [], []
    for name, file in tree.files.items():
        meaning, is_image = meanings.get(posixpath.dirname(name)), name in tree.own_images
        if meaning and is_image:
            examples.append(Example(name, references.whole(file), meaning[0], split=meaning[1]))
        elif is_image:
            found.append(findings.ignored(name, "outside the classes", "It is in no class folder."))
        elif meaning:
            found.append(findings.ignored(name, "not an image", "It is not an image."))
    return Listing(base.already_read(examples), findings=found)
