"""One format's reading of a source, and how much of the source it explains."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from shardline.beam_jobs.indexing.references import Spool
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import Example, Layout, Listing, Source
from shardline.errors import plural
from shardline.imaging import videos

# How many examples of a reading are read to compare it with another.
_SAMPLE = 3000


class Reading:
    def __init__(self, name: str, source: Source, layout: Layout[Any], tree: Tree) -> None:
        self.format, self.layout = name, layout
        self._source, self.tree = source, tree

    @functools.cached_property
    def images(self) -> set[str]:
        """The image files that it gives labels to. Empty if its files hold the examples inside."""
        # A lone file can lie in a home folder, which is not searched without need.
        is_alone = self.tree.single and len(self.layout.files) < 2
        found = set() if is_alone else self.tree.images.keys() & self.layout.files
        return found - self.tree.masks if self.format == "masks" else found

    @functools.cached_property
    def other_files(self) -> list[str]:
        return sorted(set(self.layout.files) - self.images)

    @property
    def has_label_files(self) -> bool:
        """False where only the images' paths give the labels, which is weak evidence."""
        return bool(self.other_files)

    @functools.cached_property
    def weight(self) -> float:
        """How many examples it explains. For packed files, that is estimated from their size."""
        tree = self.tree
        if self.images:
            return len(self.images if self.has_label_files else self.images - tree.illustrations)
        if self.layout.rows is not None:
            return self.layout.rows
        sizes = [tree.own_images[name].size for name in itertools.islice(tree.photos, 1000)]
        size = sum(tree.files[name].size for name in self.other_files if name in tree.files)
        return size / 2 / (1 + sum(sizes) / max(len(sizes), 1))

    @functools.cached_property
    def listing(self) -> Listing:
        return self._source.list_examples(self.tree, self.layout)

    def examples(self) -> Iterator[Example]:
        spool = Spool(f"{self.tree.work}/compared")
        items = (item for reader in self.listing.readers for item in reader(spool))
        return (item for item in items if isinstance(item, Example))

    @functools.cached_property
    def sample(self) -> dict[str, Example]:
        return {example.name: example for example in itertools.islice(self.examples(), _SAMPLE)}

    def __str__(self) -> str:
        """What is read, such as `20 images, labelled by train.csv, val.csv`."""
        files = self.other_files
        labels = some(files)
        if len(files) > 3:
            labels = f"{len(files):,} files such as {files[len(files) // 2]}"
        if not self.images:
            return labels
        labels = labels or f"their paths, such as {min(self.images)}"
        clips = sum(map(videos.is_video, self.images)) if self.tree.reads_videos else 0
        counts = {"image": len(self.images) - clips, "video": clips}
        what = " and ".join(plural(count, kind) for kind, count in counts.items() if count)
        return f"{what}, labelled by {labels}"


def some(names: list[str]) -> str:
    """Up to three of the names."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
