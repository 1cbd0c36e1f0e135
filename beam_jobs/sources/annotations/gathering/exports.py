"""Exports of labelling tools, in which an image can have shapes, classes of its own, or nothing."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardline.beam_jobs.sources.annotations.gathering import entries, label_files
from shardline.beam_jobs.sources.annotations.gathering.entries import Entry
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, LabelError, Layout, Listing
from shardline.beam_jobs.sources.parsing import expecting
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.tasks.objects.box import Box


class Labels(NamedTuple):
    boxes: list[Box]
    tags: Sequence[str] = ()
    """Classes of the whole image."""


class Described(NamedTuple):
    """An image of an export."""

    example: Example
    """Without its image and labels. Its name is the image's, as the export has it."""
    labels: Callable[[], Labels | None]
    """None if nobody has labelled it yet. A fault in here rejects only this image."""


@dataclass(frozen=True)
class Export(Layout[tuple[entries.Pairs, list[Finding]]]):
    tags: bool
    """Whether the labels are the classes of whole images, because no shapes are drawn."""


def among(tree: Tree, names: Sequence[str], is_export: Callable[[str], object]) -> list[str]:
    """The exports among these files. Unless the format is given, one must be in a sample."""
    is_likely = tree.format_is_given or any(map(is_export, label_files.sample(names)))
    return list(filter(is_export, names)) if is_likely else []


def read(
    tree: Tree,
    origins: Sequence[str],
    tool: str,
    images_in: Callable[[str], Iterable[Described | Finding]],
) -> Export:
    """The layout of the files that a `tool` wrote, each of which `images_in` can read."""
    said, found = list[tuple[Example, Labels | LabelError | None]](), list[Finding]()
    for origin in origins:
        try:
            with expecting(tool):
                for item in images_in(origin):
                    if isinstance(item, Finding):
                        found.append(item)
                    else:
                        said.append((item.example, _labels(item, tool)))
        except LabelError as error:
            raise InputError(f"{origin}: {error}") from None
    sound = [labels for _, labels in said if isinstance(labels, Labels)]
    tags = any(one.tags for one in sound) and not any(one.boxes for one in sound)
    items = [item for example, labels in said for item in _items(example, labels, tags)]
    pairs = entries.pair(tree, [item for item in items if isinstance(item, Entry)])
    found += (item for item in items if isinstance(item, Finding))
    return Export({*entries.explained(pairs), *origins}, (pairs, found), tags)


def list_examples(tree: Tree, layout: Export) -> Listing:
    return entries.listing(tree, *layout.content)


def _labels(image: Described, tool: str) -> Labels | LabelError | None:
    try:
        with expecting(tool):
            return image.labels()
    except LabelError as error:
        return error


def _items(
    example: Example, labels: Labels | LabelError | None, tags: bool
) -> Iterable[Entry | Finding]:
    name, origin = example.name, example.origin
    if isinstance(labels, LabelError):
        return [Entry(name, example, f"{origin}: {labels}")]
    if labels is None or (tags and not labels.tags):
        return [rejects.ignored(name, "unlabelled", f"{origin} has no labels for it.")]
    said = ", ".join(dict.fromkeys(labels.tags))
    if tags:
        example.take_classes(list(dict.fromkeys(labels.tags)))
        return [Entry(name, example)]
    example.boxes, found = labels.boxes, []
    if said:
        reason = f"Took the shapes as its labels, and not the tags: {said}."
        found.append(rejects.ignored(name, "tags beside shapes", reason))
    if not labels.boxes:
        found.append(rejects.repaired(name, "no shapes", "Taken as background."))
    return [Entry(name, example), *found]
