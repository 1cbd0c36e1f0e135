"""The interface of a source. It only lists examples; all checking happens once, downstream."""

import dataclasses
import functools
import math
import operator
import pickle
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar, cast

import numpy as np
import pyarrow as pa
from pydantic_core import to_jsonable_python

from shardline.beam_jobs.indexing.references import Reference, Spool
from shardline.errors import InputError
from shardline.fileformats.rejects import Finding
from shardline.imaging.videos import Span
from shardline.runtime import hashing, storage
from shardline.tasks.masks.stored import Mask
from shardline.tasks.objects.box import Box

if TYPE_CHECKING:
    from shardline.beam_jobs.sources.discovery.tree import Tree

Many = TypeVar("Many", bound=Sequence[Any] | np.ndarray)
Content = TypeVar("Content")
T = TypeVar("T")
Meanings: TypeAlias = dict[str, str | int | None]
_FEWEST_COMPRESSED = 1000


class LabelError(InputError):
    """One example's label cannot be used. It rejects the example, not the build."""


@dataclass(slots=True)
class Example:
    name: str
    """The image's path relative to the source, or its place in a file of many."""
    image: Reference = Reference("", 0, 0, 0)  # noqa: RUF009
    label: str | None = None
    boxes: list[Box] | None = None
    relative: bool = False
    """Whether the boxes run from 0 to 1, rather than in pixels."""
    declared: tuple[float, float] | None = None
    """The width and height that the labels claim for the image."""
    origin: str | None = None
    """The file that holds the labels, for messages."""
    split: str | None = None
    identity: str | None = None
    anonymous: bool = False
    """Whether the name is only a position, which says nothing about the example."""
    columns: Mapping[str, Any] | None = None
    """Further values, which `identity` and `time` can name."""
    metadata: str | None = None
    """JSON to keep in the record."""
    tags: Sequence[str] | None = None
    """Its classes, where it can have several or none."""
    targets: Mapping[str, float] | None = None
    """Several numbers by their names. A single number can be given as the `label`."""
    mask: Mask | None = None
    holes: Sequence[Box] = ()
    """Shapes that are background again, where a mask is painted from the objects."""
    part: int | Span | None = None
    """Where `image` is a video: the one frame, or the span, that the labels are for. Else all."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles twice as fast as the default, which matters for a million files."""
        return Example, _fields_of_example(self)

    def take_classes(self, names: Sequence[str]) -> None:
        """One class is its `label`, and several are its `tags`."""
        self.label, self.tags = (names[0], None) if len(names) == 1 else (None, names)


_fields_of_example = operator.attrgetter(*(one.name for one in dataclasses.fields(Example)))


# A source whose rows need no Python object each (dots, table rows) yields them as a table with
# columns of `listing.SCHEMA`.
Item: TypeAlias = Example | Finding | pa.Table
Reader = Callable[[Spool], Iterable[Item]]


@dataclass
class Listing:
    """What a source holds, cut into pieces that workers read in parallel."""

    readers: Sequence[Reader]
    """Picklable, and holding all that their output depends on."""
    classes: Sequence[str] = ()
    """Classes in the order that the source declares, if it does."""
    findings: list[Finding] = field(default_factory=list)
    notes: Sequence[str] = ()
    raw: bool = False
    """Whether `auto` encoding means raw."""
    render: Callable[[np.ndarray], np.ndarray] | None = None
    """For generated examples: their `start` numbers to their pixels [N,H,W,C]."""
    label_column: str | None = None
    """The name of the column that gives each `label`, if it has one."""
    task: str = "auto"
    """What the labels are for, where the user, the earlier version or the source itself says so."""
    known_classes: Sequence[str] = ()
    """Those of the earlier version."""
    lasting: bool = False
    """Whether the readers' rows are worth keeping for the next build, with what they spool."""
    mirrors: Mapping[str, str] = field(default_factory=dict)
    """For each keypoint, the one that it becomes in a mirror image, if the source says."""

    @functools.cached_property
    def pickled(self) -> list[bytes]:
        return [pickle.dumps(reader) for reader in self.readers]


@dataclass(frozen=True)
class Layout(Generic[Content]):
    """One way to read a source. A format adds a field for each of its guesses, in a subclass."""

    files: Collection[str]
    """The label files and images that this reading explains."""
    content: Content
    """What detection has read or paired already, so that listing need not do it again."""
    format: str = field(default="", kw_only=True)
    """Set by `sources.read`, from the name that the format is registered under."""

    rows: int | None = field(default=None, kw_only=True)
    """For tables that hold their examples and name no image files: how many they hold."""
    is_last_resort: bool = field(default=False, kw_only=True)
    """Whether its labels may as well be remarks, which count only where there are no others."""
    is_settled: bool = field(default=False, kw_only=True)
    """Set by `sources.read`: whether the format stands whatever it leaves unexplained."""
    reads_videos: bool = field(default=False, kw_only=True)
    """Set by `sources.read`: whether videos count as examples."""

    def meanings(self) -> Meanings:
        """The guesses that decide what labels mean, such as units, by a name that users understand.

        A build stops if one differs from the last version's. So leave out what changes as a source
        grows, and give None for what nothing shows yet.
        """
        return {}

    def guesses(self) -> dict[str, Any]:
        """The subclass's fields, as JSON values."""
        added = dataclasses.fields(self)[len(dataclasses.fields(Layout)) :]
        guessed = {one.name: to_jsonable_python(getattr(self, one.name)) for one in added}
        return guessed | {"videos": True} if self.reads_videos else guessed


class Contents(NamedTuple):
    """What the rest of a build knows of its source."""

    layout: Layout[Any]
    listing: Listing


class Source(Protocol):
    """A format. It is a module with these three names, registered in `sources/__init__.py`."""

    NEEDS: str
    """What the format looks for, to end the sentence "It is not voc, which needs ..."."""

    def detect(self, tree: "Tree") -> Layout[Any] | None:
        """Makes every guess. None if the source is of another format.

        Raises `InputError` if the source is of this format, but damaged or ambiguous.
        """

    def list_examples(self, tree: "Tree", layout: Any) -> Listing:
        """The examples of the layout that `detect` gave. It guesses nothing."""


def chunks(items: Many, most: int = 1000) -> Iterator[Many]:
    """Enough pieces to busy every core, none with more than `most` items."""
    size = min(most, max(16, math.ceil(len(items) / 16)))
    return (cast(Many, items[start : start + size]) for start in range(0, len(items), size))


def cut_after(items: Iterable[T], is_last: Callable[[T], bool]) -> Iterator[list[T]]:
    """Pieces for a lasting listing. Where one ends depends on a single item, so that most pieces
    stay the same as a source changes, and are not read again."""
    piece = []
    for item in items:
        piece.append(item)
        if is_last(item):
            yield piece
            piece = []
    if piece:
        yield piece


def already_read(items: Sequence[Item]) -> list[Reader]:
    """Readers for a source whose labels come in one piece that had to be read whole."""
    return [Replay(chunk) for chunk in chunks(items, 10_000)]


@dataclass(frozen=True)
class Replay:
    """A reader of items that are known already."""

    items: Sequence[Item]

    def __call__(self, spool: Spool) -> Sequence[Item]:
        return self.items


def compressed(reader: Reader) -> Reader:
    """The same reader. Many known examples take a twentieth of the memory as compressed bytes."""
    if not isinstance(reader, Replay) or len(reader.items) < _FEWEST_COMPRESSED:
        return reader
    pickled = pickle.dumps(reader)
    content = pa.compress(pickled, "zstd", asbytes=True)
    return functools.partial(_decompressed, content, len(pickled))


def _decompressed(content: bytes, size: int, spool: Spool) -> Iterable[Item]:
    return pickle.loads(pa.decompress(content, size, "zstd"))(spool)


def set_aside(reader: Reader, work: str) -> Reader:
    """The same reader, with all that it holds in a file under `work` and not in memory."""
    pickled = pickle.dumps(reader)
    path = f"{work}/readers/{hashing.of_bytes(pickled):016x}"
    storage.write(path, pickled, durable=False)
    return functools.partial(_from_file, path)


def _from_file(path: str, spool: Spool) -> Iterable[Item]:
    return pickle.loads(storage.read(path))(spool)
