"""Formats that have one label file for each image, and their images that have none."""

import functools
import itertools
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.indexing.references import Spool
from shardline.beam_jobs.sources.annotations.merging import merged
from shardline.beam_jobs.sources.discovery import pairing
from shardline.beam_jobs.sources.discovery.names import stem
from shardline.beam_jobs.sources.discovery.pairing import Mention, Unpaired
from shardline.beam_jobs.sources.discovery.splits import split_of_folder
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, Item, LabelError, Listing, already_read
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime import hashing
from shardline.runtime.storage import File

Splits = Sequence[str | None]
# The splits of an image, from its name and that of its label file.
SplitsOf = Callable[[str, str], Splits]
# The image of each label file.
Pairs = dict[str, str | Unpaired]
# Fills in an example from its label file, and returns what it repaired.
Read = Callable[[Example, File], Iterable[Finding]]

_FILES_PER_PIECE = 500


class _Labelled(NamedTuple):
    name: str
    image: File
    labels: dict[str, File]
    splits: Splits


def own_name(origin: str) -> Mention:
    """The image that a label file is named after."""
    return Mention(origin.rpartition(".")[0], origin, is_own_name=True)


def pair(tree: Tree, mentions: Iterable[Mention]) -> Pairs:
    return {m.origin: image for m, image in pairing.pair(mentions, tree.images).items()}


def explained(pairs: Pairs) -> set[str]:
    return {file for own, image in pairs.items() if isinstance(image, str) for file in (own, image)}


def split_by_folders(image: str, origin: str) -> Splits:
    return [split_of_folder(image) or split_of_folder(origin)]


def listing(tree: Tree, paired: Pairs, read: Read, splits_of: SplitsOf) -> Listing:
    entries: dict[str, _Labelled] = {}
    for origin, name in paired.items():
        if isinstance(name, str):
            if name not in entries:
                entries[name] = _Labelled(name, tree.images[name], {}, splits_of(name, origin))
            entries[name].labels[origin] = tree.file(origin)
    unpaired = {origin: why for origin, why in paired.items() if isinstance(why, Unpaired)}
    if unpaired and not entries:
        origin = min(unpaired, key=lambda origin: not unpaired[origin].candidates)
        raise InputError(
            f"{tree.source}: no label file has an image of its name. {origin}: "
            f"{unpaired[origin].reason}"
        )
    found = []
    twins = {origin for origin, why in unpaired.items() if _are_twins(why.candidates)}
    for origin, why in unpaired.items():
        if why.candidates or not tree.is_left_out(origin):
            stray = "/" not in origin and origin.lower().endswith(".txt") and not why.candidates
            # A few images saved in two formats are left out. Many are a fault of the whole source.
            harmless = stray or (origin in twins and len(twins) < len(entries))
            report = rejects.ignored if harmless else rejects.rejected
            fault = "label of several images" if why.candidates else "label without image"
            found.append(report(origin, fault, why.reason))
    disputed = {name for why in unpaired.values() for name in why.candidates}
    pieces = (functools.partial(_read, read, piece) for piece in _by_age(entries.values()))
    others = already_read(_unlabelled(tree, entries, disputed, splits_of))
    return Listing([*pieces, *others], findings=found, lasting=True)


def _are_twins(names: Sequence[str]) -> bool:
    return len(set(map(posixpath.dirname, names))) == 1


def _by_age(entries: Iterable[_Labelled]) -> Iterator[list[_Labelled]]:
    """Pieces that mostly stay the same as the source changes, so that few are read again.

    New and edited files sort to the end, and where a piece ends depends on one file's name alone.
    """

    def age(entry: _Labelled) -> tuple[int, str]:
        return max(file.stamp for file in (entry.image, *entry.labels.values())), entry.name

    piece = []
    for entry in sorted(entries, key=age):
        piece.append(entry)
        if hashing.of_bytes(min(entry.labels).encode()) % _FILES_PER_PIECE == 0:
            yield piece
            piece = []
    if piece:
        yield piece


def _read(read: Read, piece: Sequence[_Labelled], spool: Spool) -> Iterator[Item]:
    for name, image, labels, splits in piece:
        examples, repairs = [], list[Finding]()
        try:
            for origin, split in itertools.product(sorted(labels), splits):
                examples.append(Example(name, references.whole(image), origin=origin, split=split))
                repairs += read(examples[-1], labels[origin])
        except LabelError as error:
            yield rejects.rejected(origin, "unreadable label", str(error))
        else:
            yield from dict.fromkeys(repairs)
            yield from merged(examples) if len(labels) > 1 else examples


def _unlabelled(
    tree: Tree,
    labelled: Mapping[str, _Labelled],
    disputed: set[str],
    splits_of: SplitsOf,
) -> list[Item]:
    """Such an image is background if labelled ones share its folder and split.

    Elsewhere it is a mask, a preview or a test set whose labels were withheld, and calling it
    empty would be wrong.
    """
    places, stems = set(), defaultdict(set)
    for name, entry in labelled.items():
        folder = posixpath.dirname(name)
        places |= {(folder, split) for split in entry.splits}
        stems[folder].add(stem(name))
    items: list[Item] = []
    for name, file in tree.images.items():
        if name in labelled:
            continue
        folder = posixpath.dirname(name)
        splits = splits_of(name, name) if folder in stems else []
        splits = [split for split in splits if split is None or (folder, split) in places]
        if name in disputed or stem(name) in stems.get(folder, ()):
            reason = "Another image has its name, so the label file may not be its own."
            items.append(rejects.ignored(name, "image with a namesake", reason))
        elif tree.is_left_out(name):
            items.append(rejects.ignored(name, "excluded", "Its label file is excluded."))
        elif splits and not tree.single:
            items.append(rejects.repaired(name, "no label file", "Taken as background."))
            items += [Example(name, references.whole(file), boxes=[], split=s) for s in splits]
        else:
            reason = "No image in its folder and split has labels."
            items.append(rejects.ignored(name, "image not in the labels", reason))
    return items
