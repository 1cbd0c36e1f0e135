"""Formats that have one label file for each image, and their images that have none."""

import functools
import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence

from shardline.beam_jobs import findings, references
from shardline.beam_jobs.sources import base
from shardline.beam_jobs.sources.base import Example, Item, Reader
from shardline.beam_jobs.sources.tree import Tree

Splits = Sequence[str | None]


def readers(
    tree: Tree,
    entries: list[base.Labelled],
    read: Callable[..., Iterable[Item]],
    splits_of: Callable[[str], Splits],
) -> list[Reader]:
    """`read` for each piece of the entries, and then the images that have no entry."""
    others = _unlabelled(tree, {entry.name: entry.splits for entry in entries}, splits_of)
    pieces = (functools.partial(read, piece) for piece in base.by_age(entries))
    return [*pieces, *base.already_read(others)]


def _unlabelled(
    tree: Tree, labelled: Mapping[str, Splits], splits_of: Callable[[str], Splits]
) -> list[Item]:
    """Such an image is background if labelled ones share its folder and split.

    Elsewhere it is a mask, a preview or a test set whose labels were withheld, and calling it
    empty would be wrong.
    """
    places = {(posixpath.dirname(name), s) for name, splits in labelled.items() for s in splits}
    folders = {folder for folder, _ in places}
    items: list[Item] = []
    for name, file in tree.images.items():
        if name in labelled:
            continue
        folder = posixpath.dirname(name)
        splits = splits_of(name) if folder in folders else []
        splits = [split for split in splits if split is None or (folder, split) in places]
        if tree.is_left_out(name):
            items.append(findings.ignored(name, "excluded", "Its label file is excluded."))
        elif splits and not tree.single:
            items.append(findings.repaired(name, "no label file", "Taken as background."))
            items += [Example(name, references.whole(file), boxes=(), split=s) for s in splits]
        else:
            reason = "No image in its folder and split has labels."
            items.append(findings.ignored(name, "image not in the labels", reason))
    return items
