"""The interface of a source. It only lists examples; all checking happens once, downstream."""

import functools
import math
import pickle
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
import pyarrow as pa

from shardline.beam_jobs.indexing.references import Reference, Spool
from shardline.errors import InputError
from shardline.fileformats.rejects import Finding

Many = TypeVar("Many", bound=Sequence[Any])

TRAINVAL = "trainval"
UNREAD = Reference("", 0, 0, 0)
_SPLIT_WORDS = {
    "train": "train", "training": "train", "trainval": TRAINVAL,
    "val": "val", "valid": "val", "validation": "val", "validate": "val", "dev": "val",
    "eval": "val", "test": "test", "testing": "test",
}  # fmt: skip


class LabelError(InputError):
    """One example's label cannot be used. It rejects the example, not the build."""


class Box(NamedTuple):
    """An object as the source gives it."""

    label: str
    xmin: float
    ymin: float
    xmax: float
    ymax: float
    crowd: bool = False


@dataclass(slots=True)
class Example:
    name: str
    """The image's path relative to the source, or its place in a file of many."""
    image: Reference
    label: str | None = None
    boxes: Sequence[Box] | None = None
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
    notes: list[str] = field(default_factory=list)
    raw: bool = False
    """Whether `auto` encoding means raw."""
    render: Callable[[np.ndarray], np.ndarray] | None = None
    """For generated examples: their `start` numbers to their pixels [N,H,W,C]."""
    lasting: bool = False
    """Whether the readers' rows are worth keeping for the next build. They must spool nothing."""

    @functools.cached_property
    def pickled(self) -> list[bytes]:
        return [pickle.dumps(reader) for reader in self.readers]


def chunks(items: Many, most: int = 1000) -> Iterator[Many]:
    """Enough pieces to busy every core, none with more than `most` items."""
    size = min(most, max(16, math.ceil(len(items) / 16)))
    return (cast(Many, items[start : start + size]) for start in range(0, len(items), size))


def already_read(items: Sequence[Item]) -> list[Reader]:
    """Readers for a source whose labels come in one piece that had to be read whole."""
    return [functools.partial(_replay, chunk) for chunk in chunks(items, 10_000)]


def _replay(items: Sequence[Item], spool: Spool) -> Sequence[Item]:
    return items


@functools.lru_cache(maxsize=4096)
def split_named(word: str) -> str | None:
    """The split that a folder or cell names: `valid`, `Training`, `val2017`, `test_set`."""
    match = re.fullmatch(
        r"(?:(?:seg|images?|data)[ _-])?([a-z]+?)[ _-]?(?:set|data|images?|\d{4})?",
        word.strip().lower(),
    )
    return _SPLIT_WORDS.get(match[1]) if match else None


def split_in_cell(value: object) -> str | None:
    """The split that a `split` column or key names, if it is filled in."""
    if not (text := label_text(value)):
        return None
    if split := split_named(text):
        return split
    raise LabelError(f'its split is "{text}". Use train, val or test.')


def split_of_folder(path: str) -> str | None:
    """The split that the folders of a relative path name."""
    return next(filter(None, map(split_named, path.split("/")[:-1])), None)


def split_of_file(path: str) -> str | None:
    """The split that a label file's own name says (`instances_val2017.json`), else its folders."""
    words = re.findall(r"t10k|[a-z]+", path.rpartition("/")[2].lower())
    said = {_SPLIT_WORDS.get("test" if word == "t10k" else word) for word in words} - {None}
    if said == {"train", "val"}:
        return TRAINVAL
    return said.pop() if len(said) == 1 else split_of_folder(path)


def number(value: Any, what: str) -> float:
    """A coordinate as people write it, with a decimal point or comma."""
    try:
        result = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if math.isfinite(result):
        return result
    fault = "is missing" if value in (None, "") else f'is "{str(value)[:40]}", not a number'
    raise LabelError(f"{what} {fault}. Fix the label or remove the object.")


def declared_size(width: object, height: object) -> tuple[float, float]:
    """The size that labels claim; (0, 0) if it is not a size."""
    try:
        return number(width, "width"), number(height, "height")
    except LabelError:
        return 0, 0


def label_text(value: object) -> str:
    """A class or a name as text. 1, 1.0 and "1,0" are the same.

    "007" keeps its zeros, and so do "1,000" and "1.000", which may be a thousand.
    """
    text = "" if value is None else str(value).replace("\0", "").strip()
    whole = re.fullmatch(r"(-?\d+)[.,]0+", text)
    if not whole or re.fullmatch(r"-?[1-9]\d{0,2}[.,]000", text):
        return text
    return "0" if whole[1] == "-0" else whole[1]


def is_set(flag: object) -> bool:
    """Whether a cell that holds yes or no says yes."""
    return bool(re.fullmatch(r"1([.,]0+)?|true|yes", label_text(flag).lower()))


def natural_order(text: str) -> list[str | int]:
    """A sort key that puts 2 before 10."""
    pieces = re.split(r"([0-9]{1,18})", text.casefold())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def around_points(label: str, points: Sequence[float]) -> Box:
    """The box around a polygon given as x, y, x, y, ..."""
    xs, ys = points[::2], points[1::2]
    return Box(label, min(xs), min(ys), max(xs), max(ys))
