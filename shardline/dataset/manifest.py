"""The manifest: the one file that makes a folder a version of a dataset."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from shardline import tasks
from shardline.imaging.depth import SIXTEEN_BITS, Levels
from shardline.tasks.task import Skeleton

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
SPARE_MANIFEST = ".manifest.json"
MOVED_SOURCE = ".shardline/source.json"
PREVIEWS = ".shardline/previews"
INDEX = "index.parquet"
LEDGER = "ledger.parquet"
REJECTS = "rejects.csv"


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Shard(Frozen):
    name: str
    examples: int
    bytes: int
    checksum: str
    """XXH3-128 of the file, in hexadecimal."""


class SplitInfo(Frozen):
    examples: int
    identities: int
    objects: int
    most_objects: int
    """In one image."""
    classes: list[int]
    """Examples of each class; for the `objects` task, objects."""
    shards: list[Shard]


class Images(Frozen):
    encoding: Literal["raw", "encoded"]
    channels: int
    """1 if every image is grey, else 3."""
    uniform: bool
    """Whether all images have the same size and channels."""
    height: int
    width: int
    """With `height`, the median size."""
    levels: Levels | None = SIXTEEN_BITS
    """The scale of deep images; None while there has been none. Release 0.2.0 had only one."""


class SourceLayout(Frozen):
    """How the source was read."""

    guesses: dict[str, Any]
    """All that was guessed, in the terms of its format."""
    meanings: dict[str, Any]
    """The guesses that decide what labels mean. The next version must have the same."""
    is_settled: bool
    """Whether the format stands whatever it leaves unexplained, as when the user named it."""


class Manifest(Frozen):
    format_version: int = FORMAT_VERSION
    version: str
    fingerprint: str
    """A hash of all that decides the version's content."""
    spec: dict[str, dict[str, object]]
    source_format: str
    layout: SourceLayout | None = None
    """None in versions that 0.2.0 built."""
    task: str
    """As users know it, which is `table` for the classification of table rows."""
    classes: list[str]
    """By number. A class keeps its number for good, so some may have no example left."""
    renamed: dict[str, str] = {}
    """For each name that a class had in an earlier version, the name that it has now."""
    skeleton: Skeleton = Skeleton()
    images: Images | None
    columns: dict[str, Literal["number", "text"]]
    """The features of table rows."""
    splits: dict[str, SplitInfo]
    identified: bool
    """False if nothing said who or what the examples show, so that only copies were checked."""
    leaked_examples: int
    """Above 0 only where the source's split was kept exactly."""
    rejected: int
    repaired: int
    notes: list[str]
    checksums: dict[str, str]
    """Of the files that are not shards."""

    @property
    def asked(self) -> tasks.Task:
        """What is asked of each example."""
        return tasks.named(self.task)

    @property
    def headlines(self) -> Sequence[str]:
        """Models of this data are compared by the first of these metrics that it gives."""
        most = max(split.most_objects for split in self.splits.values())
        return self.asked.headlines_for(self.generated, most)

    @property
    def present_classes(self) -> list[str]:
        """The classes that have examples, in the order of their numbers."""
        counts = zip(*(info.classes for info in self.splits.values()), strict=True)
        return [name for name, count in zip(self.classes, counts, strict=True) if any(count)]

    @property
    def levels(self) -> Levels | None:
        return self.images.levels if self.images else None

    @property
    def generated(self) -> bool:
        return self.source_format == "dots"

    @property
    def folds(self) -> int:
        return sum(name.startswith("fold") for name in self.splits)
