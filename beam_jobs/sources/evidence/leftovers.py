"""The files that a reading leaves unexplained, and whether they look like labels."""

import re
from collections.abc import Collection

from shardline.beam_jobs.sources.discovery import clutter
from shardline.beam_jobs.sources.discovery.names import stem, suffix
from shardline.beam_jobs.sources.discovery.splits import split_of_folder
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.evidence.reading import Reading

_LABEL_ENDINGS = {
    ".xml", ".json", ".jsonl", ".txt", ".csv", ".tsv", ".xlsx", ".xls", ".mat", ".pts", ".yaml",
}  # fmt: skip
_MOST_SEARCHED, _SEARCHED_BYTES = 50, 1 << 16
_UNLABELLED = re.compile(r"(?i)(^|/)(un_?labell?ed|test|seg_pred)[^/]*/")
_GEOMETRY = re.compile(
    r"(?i)\b(bbox|bndbox|bounding_?box|box2d|xmin|xtl|points|polygon|coordinates|regions|rects)\b"
    r'|"images"\s*:|\.(jpe?g|png|bmp)([\s,;]+-?[\d.]+){4}'
)


def images(tree: Tree, reading: Reading) -> list[str]:
    """The photos that it gives no label, but for those whose folder says that they have none."""
    if not tree.own_images.keys() - reading.images:
        return []
    left = (name for name in tree.photos if name not in reading.images)
    return [n for n in left if split_of_folder(n) != "test" and not _UNLABELLED.search(n)]


def labels(tree: Tree, reading: Reading, unlabelled: Collection[str]) -> list[str]:
    """The unread files that are named after one of the `unlabelled` images."""
    if not (files := _unread(tree, reading)):
        return []
    # Also 7.txt for 7_test.jpg, and 7.jpg.json for 7.jpg.
    stems = {key for name in map(stem, unlabelled) for key in (name, name.rpartition("_")[0])}
    return [name for name in files if stem(name) in stems or stem(stem(name)) in stems]


def naming_images(tree: Tree, reading: Reading, *, with_geometry: bool) -> list[str]:
    """The unread files that name some of the images and, if asked, have boxes or shapes."""
    files = [name for name in _unread(tree, reading) if not clutter.is_named_like_results(name)]
    largest = sorted(files, key=lambda name: -tree.files[name].size)[:_MOST_SEARCHED]
    return [
        name
        for name in largest
        if not with_geometry
        or _GEOMETRY.search(tree.sniff(name, _SEARCHED_BYTES).decode("latin-1"))
        if suffix(name) == ".xlsx" or tree.mentions_images(name)
    ]


def _unread(tree: Tree, reading: Reading) -> list[str]:
    others = tree.files.keys() - tree.own_images.keys() - set(reading.other_files)
    # A reader reports for itself those of its own files that have no image.
    own = set(map(_kind, reading.other_files)) if others and len(reading.other_files) > 1 else ()
    return sorted(n for n in others if suffix(n) in _LABEL_ENDINGS and _kind(n) not in own)


def _kind(name: str) -> tuple[str, str]:
    return name.rpartition("/")[0], suffix(name)
