"""Lists such as ImageSets/Main/train.txt, which name the images of each split."""

import posixpath
import re
from collections import defaultdict

from shardline.beam_jobs.sources.annotations.gathering import label_files
from shardline.beam_jobs.sources.discovery.names import stem, suffix
from shardline.beam_jobs.sources.discovery.splits import TRAINVAL, split_named
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Listing
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.text import fold


def lists_in(tree: Tree, kind: str = "main") -> list[str]:
    lists = [name for name in tree.with_suffix(".txt") if split_named(stem(name))]
    return [name for name in lists if f"imagesets/{kind}/" in name.lower()] or lists


def listing(
    tree: Tree, pairs: label_files.Pairs, read: label_files.Read, lists: list[str]
) -> Listing:
    """Of label files whose splits these lists give."""
    sets = ImageSets(tree, lists)
    listed = label_files.listing(tree, pairs, read, sets.splits_of)
    listed.findings += sets.unmatched()
    return listed


class ImageSets:
    """The splits that lists of names give the images."""

    def __init__(self, tree: Tree, lists: list[str]) -> None:
        self._listed: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._matched: set[str] = set()
        self._tree = tree
        for name in lists:
            for line in filter(None, map(str.strip, tree.text(name).splitlines())):
                written = re.sub(r"\s+-?[01]$", "", line).strip('"').replace("\\", "/")
                is_file = suffix(written)[1:].isalpha()
                key = stem(written) if is_file else fold(posixpath.basename(written))
                self._listed[key].append((name, split_named(stem(name)) or ""))

    def splits_of(self, image: str, origin: str) -> label_files.Splits:
        by_folder = label_files.split_by_folders(image, origin)
        if not self._listed:
            return by_folder
        key = stem(image) if stem(image) in self._listed else stem(origin)
        self._matched.add(key)
        # VOC2007 and VOC2012 side by side each have their own lists.
        roots = [(fold(n).partition("imagesets/"), s) for n, s in self._listed.get(key, ())]
        splits = {s for (root, cut, _), s in roots if not cut or fold(origin).startswith(root)}
        if splits & {"train", "val"}:
            splits.discard(TRAINVAL)
        return [*sorted(splits)] or by_folder

    def unmatched(self) -> list[Finding]:
        return [
            rejects.ignored(places[0][0], "listed but absent", f'No labelled image is "{key}".')
            for key, places in self._listed.items()
            if key not in self._matched and not self._tree.is_left_out(key)
        ]
