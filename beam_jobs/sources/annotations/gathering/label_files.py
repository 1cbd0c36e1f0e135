"""Formats that have one label file for each image, and their images that have none."""

import contextlib
import functools
import itertools
import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.indexing.references import Spool
from shardline.beam_jobs.sources.annotations.gathering.merging import merged
from shardline.beam_jobs.sources.discovery import pairing
from shardline.beam_jobs.sources.discovery.names import stem
from shardline.beam_jobs.sources.discovery.pairing import Mention, Unpaired
from shardline.beam_jobs.sources.discovery.splits import split_of_folder
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import (
    Example,
    Item,
    LabelError,
    Listing,
    already_read,
    cut_after,
)
from shardline.errors import InputError, plural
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
_SAMPLE = 50


class UnlabelledError(LabelError):
    """The file is sound, but nobody has labelled its image yet."""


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


def pair_by_names(tree: Tree, origins: list[str], image_in: Callable[[File], str]) -> Pairs:
    """Goes by a file's own name first: renamed and copied files keep a stale name inside them."""
    paired, mentions = pair(tree, map(own_name, origins)), []
    for origin, image in paired.items():
        if isinstance(image, Unpaired):
            with contextlib.suppress(LabelError):
                if written := image_in(tree.files[origin]):
                    mentions.append(Mention(written, origin))
    if not mentions:
        return paired
    taken = {image for image in paired.values() if isinstance(image, str)}
    # The other files take part, because they show which folders belong together.
    named = pairing.pair([*map(own_name, origins), *mentions], tree.images)
    for mention in mentions:
        image, by_name = named[mention], paired[mention.origin]
        if isinstance(image, Unpaired) or image in taken:
            continue
        # One image of the file's own name has been refused already, as a namesake.
        is_tied = isinstance(by_name, Unpaired) and image in by_name.candidates
        if is_tied or stem(image) != stem(mention.origin):
            paired[mention.origin] = image
    return paired


def sample(names: Sequence[str], size: int = _SAMPLE) -> Sequence[str]:
    """The first few names, and as many again from all over the rest."""
    return [*names[:size], *names[size :: max(1, len(names) // size)]]


def without_strays(paired: Pairs, holds_labels: Callable[[str], object]) -> Pairs:
    """A file that has neither an image nor labels is a log or a setting with the same ending."""
    kept = {n: image for n, image in paired.items() if isinstance(image, str) or holds_labels(n)}
    return kept or paired


def explained(pairs: Pairs) -> set[str]:
    return {file for own, image in pairs.items() if isinstance(image, str) for file in (own, image)}


def split_by_folders(image: str, origin: str) -> Splits:
    return [split_of_folder(image) or split_of_folder(origin)]


def listing(
    tree: Tree,
    paired: Pairs,
    read: Read,
    splits_of: SplitsOf,
    background: Collection[str] | None = (),
) -> Listing:
    """`background` has the images that the source says are examples, even with no label file.

    It is None where labels are classes, and so no image is background.
    """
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
    others = _unlabelled(tree, entries, disputed, splits_of, background)
    notes = []
    if empty := sorted({item.name for item in others if isinstance(item, Example)}):
        notes.append(
            f"Assumed that {plural(len(empty), 'image')} without a label file, such as {empty[0]}, "
            "show no object. If they are only not labelled yet, leave them out with --exclude."
        )
    return Listing([*pieces, *already_read(others)], findings=found, notes=notes, lasting=True)


def _are_twins(names: Sequence[str]) -> bool:
    return len(set(map(posixpath.dirname, names))) == 1


def _by_age(entries: Iterable[_Labelled]) -> Iterator[list[_Labelled]]:
    """New and edited files sort to the end, so that few pieces are read again."""

    def age(entry: _Labelled) -> tuple[int, str]:
        return max(file.stamp for file in (entry.image, *entry.labels.values())), entry.name

    def is_last(entry: _Labelled) -> bool:
        return hashing.of_bytes(min(entry.labels).encode()) % _FILES_PER_PIECE == 0

    return cut_after(sorted(entries, key=age), is_last)


def _read(read: Read, piece: Sequence[_Labelled], spool: Spool) -> Iterator[Item]:
    for name, image, labels, splits in piece:
        examples, repairs = [], list[Finding]()
        try:
            for origin, split in itertools.product(sorted(labels), splits):
                examples.append(Example(name, references.whole(image), origin=origin, split=split))
                repairs += read(examples[-1], labels[origin])
        except UnlabelledError as error:
            yield rejects.ignored(name, "unlabelled", str(error))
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
    background: Collection[str] | None,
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
    is_one_label_file = tree.single and any(e.labels.keys() & tree.files for e in labelled.values())
    for name, file in tree.images.items():
        if name in labelled:
            continue
        folder = posixpath.dirname(name)
        splits = splits_of(name, name) if folder in stems else []
        splits = [split for split in splits if split is None or (folder, split) in places]
        if background is None:
            splits = []
        elif name in background:
            splits = splits_of(name, name)
        if name in disputed or stem(name) in stems.get(folder, ()):
            reason = "Another image has its name, so the label file may not be its own."
            items.append(rejects.ignored(name, "image with a namesake", reason))
        elif tree.is_left_out(name):
            items.append(rejects.ignored(name, "excluded", "Its label file is excluded."))
        elif splits and not is_one_label_file and (name in tree.shown or name in tree.masks):
            reason = "It is a mask, or a picture that a README or a notebook shows."
            items.append(rejects.ignored(name, "image not in the labels", reason))
        elif splits and not is_one_label_file:
            items.append(rejects.repaired(name, "no label file", "Taken as background."))
            items += [Example(name, references.whole(file), boxes=[], split=s) for s in splits]
        else:
            reason = "No image in its folder and split has labels."
            items.append(rejects.ignored(name, "image not in the labels", reason))
    return items
