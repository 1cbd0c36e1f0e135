"""Formats in which one file labels many images."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shardline.beam_jobs.indexing import references
from shardline.beam_jobs.indexing.references import Reference
from shardline.beam_jobs.sources.annotations.gathering.merging import merged
from shardline.beam_jobs.sources.discovery import pairing
from shardline.beam_jobs.sources.discovery.pairing import Mention, Unpaired
from shardline.beam_jobs.sources.discovery.splits import split_of_folder
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, Listing, already_read
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.imaging import videos


class Entry(NamedTuple):
    """What a file says about one image."""

    written: str
    """The image, as the file names it."""
    example: Example
    """Without its image. Its name is the place to report, if there is no such image."""
    fault: str | None = None
    """Why its labels cannot be used."""
    image_id: str = ""
    """What the file's labels call the image, if they are kept apart from it."""


Pairs = list[tuple[Entry, str | Unpaired]]


def joined(rows: Iterable[Entry]) -> list[Entry]:
    """For a file with a row for each box: one entry for each image and split."""
    whole: dict[object, Entry] = {}
    for row in rows:
        boxes, split = row.example.boxes, row.example.split
        key = len(whole) if boxes is None else (row.written, split, row.example.part)
        first = whole.setdefault(key, row).example
        if boxes and first.boxes is not None and first is not row.example:
            first.boxes += boxes
    return list(whole.values())


def pair(tree: Tree, entries: Sequence[Entry]) -> Pairs:
    """Each entry with its image, or with its video if it names a frame as `clip.mp4#15`."""
    entries = list(map(_of_video, entries)) if tree.reads_videos else entries
    mentions = [Mention(written, str(one.origin), one.split) for written, one, *_ in entries]
    paired = pairing.pair(mentions, tree.images)
    return [(entry, paired[mention]) for entry, mention in zip(entries, mentions, strict=True)]


def _of_video(entry: Entry) -> Entry:
    video, frame = videos.split_name(entry.written)
    if frame is not None:
        entry.example.part = frame
    return entry._replace(written=video)


def explained(pairs: Pairs) -> set[str]:
    """The images that have an entry, and the files of those entries."""
    paired = ((image, str(one.example.origin)) for one, image in pairs if isinstance(image, str))
    return {file for files in paired for file in files}


def listing(tree: Tree, pairs: Pairs, faults: list[Finding]) -> Listing:
    """The examples. Findings for the entries and images that gave none follow the `faults`."""
    grouped, found = by_image(tree, pairs)
    items = list[Example | Finding]()
    for name, same in grouped.items():
        image = references.whole(tree.images[name])
        is_video = tree.reads_videos and videos.is_video(name)
        for some in _by_part(same) if is_video else [same]:
            items += of_image(name, image, some)
    found += (item for item in items if isinstance(item, Finding))
    examples = [item for item in items if isinstance(item, Example)]
    return Listing(already_read(examples), findings=faults + found)


def by_image(tree: Tree, pairs: Pairs) -> tuple[dict[str, list[Entry]], list[Finding]]:
    """The entries of each image, and findings for entries without one and images without any."""
    grouped, missing = defaultdict(list), dict[object, Finding]()
    for entry, name in pairs:
        example = entry.example
        if isinstance(name, str):
            example.split = example.split or split_of_folder(name)
            grouped[name].append(entry)
        elif not tree.is_left_out(entry.written):
            where = "" if example.name.startswith(f"{example.origin}:") else f"{example.origin}: "
            finding = rejects.rejected(example.name, "label without image", where + name.reason)
            missing.setdefault((entry.written, example.origin, example.split), finding)
    found = list(missing.values())
    for name in sorted(tree.images.keys() - grouped.keys()) if grouped else ():
        found.append(rejects.ignored(name, "image not in the labels", "No label mentions it."))
    return grouped, found


def _by_part(same: Sequence[Entry]) -> Iterable[list[Entry]]:
    parts = defaultdict(list)
    for entry in same:
        parts[entry.example.part].append(entry)
    return parts.values()


def of_image(name: str, image: Reference, same: Sequence[Entry]) -> Iterable[Example | Finding]:
    """What all the entries of one image come to. With a fault in one, its labels are incomplete."""
    for entry in same:
        if entry.fault:
            return [rejects.rejected(name, "unreadable label", entry.fault)]
        entry.example.name, entry.example.image = name, image
    return merged([entry.example for entry in same]) if len(same) > 1 else [same[0].example]
