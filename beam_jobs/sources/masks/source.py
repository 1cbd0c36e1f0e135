"""Images that each have a mask file, beside them or in a parallel folder."""

import contextlib
import functools
import itertools
import posixpath
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import TypeAdapter

from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.indexing.references import Spool
from shardline.beam_jobs.sources import class_folders
from shardline.beam_jobs.sources.annotations.gathering import image_sets, label_files
from shardline.beam_jobs.sources.discovery.mask_pairs import Pairs
from shardline.beam_jobs.sources.discovery.masks import key_of
from shardline.beam_jobs.sources.discovery.splits import split_of_folder
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import (
    Example,
    Item,
    LabelError,
    Layout,
    Listing,
    Meanings,
    cut_after,
)
from shardline.beam_jobs.sources.masks import class_tables, legend, values
from shardline.beam_jobs.sources.masks.legend import Legend
from shardline.beam_jobs.sources.masks.spooling import spooled
from shardline.errors import plural
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.imaging import images
from shardline.runtime import hashing, storage
from shardline.runtime.storage import File

NEEDS = "a mask for each image, such as masks/7.png or 7_mask.png for 7.jpg"
# So many masks with more than one value decide what values mean, unless they are very large.
_SAMPLE, _FEWEST_SAMPLED, _SAMPLE_PIXELS, _MOST_SEARCHED = 200, 16, 30_000_000, 2000
_MASKS_PER_PIECE = 64


class _Labelled(NamedTuple):
    name: str
    image: File
    origin: str
    mask: File
    splits: label_files.Splits


@dataclass(frozen=True)
class MaskFiles(Layout[Pairs]):
    legend: Legend

    def meanings(self) -> Meanings:
        is_ignored = self.legend.classes.get(values.WHITE, "") is None
        return {"what 255 is in the masks": "ignored" if is_ignored else "a class or absent"}


def detect(tree: Tree) -> MaskFiles | None:
    if tree.single or not (pairs := tree.mask_pairs).masks:
        return None
    masks = [name for names in pairs.masks.values() for name in names]
    return MaskFiles({*pairs.masks, *masks}, pairs, _legend(tree, masks))


def are_the_labels(tree: Tree) -> bool:
    """Whether most images have masks, and do not lie with them in folders named for classes."""
    if tree.single or not (paired := tree.mask_pairs.masks):
        return False
    if 2 * len(paired) < sum(split_of_folder(name) != "test" for name in tree.photos):
        return False
    if not class_folders.fits(tree):
        return True
    shared = {posixpath.commonpath([image, masks[0]]) for image, masks in paired.items()}
    tops = {label for label, _ in class_folders.meanings_of_folders(tree).values()}
    are_inside = all(tops.intersection(folder.split("/")) for folder in shared)
    return not are_inside or 2 * sum(bool(re.search(r"\d", top)) for top in tops) > len(tops)


def list_examples(tree: Tree, layout: MaskFiles) -> Listing:
    (paired, strays), labelled, found = layout.content, [], list[Finding]()
    lists = image_sets.ImageSets(tree, image_sets.lists_in(tree, "segmentation"))
    for name, (mask, *others) in paired.items():
        if others:
            reason = f"It has several masks: {mask}, {others[0]}. Merge them, or --exclude one."
            found.append(rejects.rejected(name, "conflicting labels", reason))
        else:
            files = tree.own_images[name], mask, tree.file(mask)
            labelled.append(_Labelled(name, *files, lists.splits_of(name, mask)))
    reason = "No single image has this mask's name. Add the image, or remove the mask."
    found += (
        rejects.rejected(name, "label without image", reason)
        for name in strays
        if not tree.is_left_out(key_of(name))
    )
    found += (rejects.unlabelled(n, "It has no mask.") for n in tree.photos if n not in paired)
    labelled.sort(key=lambda one: max(one.image.stamp, one.mask.stamp))  # New ones come last.
    pieces = cut_after(labelled, lambda one: hashing.of_text(one.name) % _MASKS_PER_PIECE == 0)
    readers = [functools.partial(_read, layout.legend, piece) for piece in pieces]
    classes = [name for name in layout.legend.classes.values() if name]
    found += lists.unmatched()
    return Listing(readers, classes, found, [_described(layout.legend)], lasting=True)


def _legend(tree: Tree, masks: Sequence[str]) -> Legend:
    """The legend is remembered for as long as the masks and their tables stay as they are."""
    tables, adapter = list(class_tables.tables_in(tree)), TypeAdapter(Legend)

    def from_sample() -> bytes:
        return adapter.dump_json(legend.of_sample(_sample(tree, masks), tables))

    stamp = hashing.of_text(list(map(tree.file, masks)), tables)
    return adapter.validate_json(tree.remembered("legend", stamp, from_sample))


def _sample(tree: Tree, masks: Sequence[str]) -> Iterator[values.Picture]:
    telling = pixels = 0
    for name in random.Random(0).sample(masks, min(len(masks), _MOST_SEARCHED)):
        with contextlib.suppress(images.ImageError, OSError):  # It is rejected when it is read.
            yield (picture := _picture(tree.file(name)))
            if len(picture.values) > 1:
                telling, pixels = telling + 1, pixels + picture.places.size
        if telling >= (_FEWEST_SAMPLED if pixels > _SAMPLE_PIXELS else _SAMPLE):
            return


def _picture(file: File) -> values.Picture:
    return values.read(storage.read(file.path, 0, min(file.size, images.MAX_FILE_BYTES)))


def _read(meaning: Legend, piece: Sequence[_Labelled], spool: Spool) -> Iterator[Item]:
    for name, image, origin, file, splits in piece:
        try:
            numbers, classes, blended = meaning.applied(picture := _picture(file))
            mask = spooled(spool, numbers, classes, is_upright=picture.is_upright)
        except LabelError as error:
            yield rejects.rejected(name, "mask does not fit", f"{origin}: {error}")
            continue
        except (images.ImageError, FileNotFoundError, PermissionError) as error:
            yield rejects.rejected(name, "unreadable label", f"{origin}: {error}")
            continue
        if blended:
            reason = f"{origin}: ignored {plural(blended, 'pixel')} whose colours are of no class."
            yield rejects.repaired(name, "blended mask", reason)
        for split in splits:
            yield Example(name, references.whole(image), mask=mask, origin=origin, split=split)


def _described(meaning: Legend) -> str:
    said = (f"{values.name_of(v)} as {name or 'ignored'}" for v, name in meaning.classes.items())
    if meaning.table or not meaning.is_open:
        first = ", ".join(itertools.islice(said, 4)) + (" and so on" if next(said, None) else "")
        return f"In the masks, took {first}" + (f", by {meaning.table}." if meaning.table else ".")
    ignored = " 255 is ignored." if None in meaning.classes.values() else ""
    return f"The masks' values are the classes; name them in classes.txt or with --rename.{ignored}"
