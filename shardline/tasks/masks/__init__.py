"""Masks: a class for each pixel.

A record holds its mask as a grey PNG of class numbers. The index holds only what is known of each
class's region: its share of the image, and a hash of its pixels.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.errors import InputError
from shardline.fileformats.record_keys import Key
from shardline.fileformats.rejects import Finding
from shardline.imaging import drawing
from shardline.tasks import lists
from shardline.tasks.masks import converters, fitting, stored
from shardline.tasks.masks.stored import IGNORED, Mask
from shardline.tasks.task import Labels, Metric, Row, Task

BACKGROUND = "background"
MASK_KEY = Key(
    "image/segmentation/class/encoded",
    "mask",
    lambda rows, _: pa.array(map(stored.for_record, rows.to_pylist()), pa.large_binary()),
)
FORMAT_KEY = Key(
    "image/segmentation/class/format", "text", lambda rows, _: pa.repeat("png", len(rows))
)
# Two people never paint quite the same region; a larger difference in its area is a disagreement.
_AREA_SLACK = 0.25


def regions_of(rows: pa.Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For every region of indexed rows: its row, its class and its share of the image."""
    classes, shares = (pc.list_flatten(rows[n]).to_numpy() for n in ("mask_classes", "mask_shares"))
    return lists.owners(rows["mask_classes"]), classes, shares


def _firsts(rows: pa.Table) -> np.ndarray:
    """The first region of each class in each row. Classes that `rename` merges have several."""
    owner, classes, _ = regions_of(rows)
    return np.unique(owner * IGNORED + classes, return_index=True)[1]


def _shares(row: Row) -> Counter[int]:
    shares = Counter[int]()
    for label, share in zip(row["mask_classes"], row["mask_shares"], strict=True):
        shares[label] += share
    return shares


class Masks(Task):
    name, field = "masks", "mask"
    listed = stored.LISTED
    indexed = pa.schema(
        {
            "mask_classes": pa.list_(pa.int32()),
            "mask_shares": pa.list_(pa.float32()),
            "mask_regions": pa.list_(pa.uint64()),
            "mask_turn": pa.int8(),  # the EXIF orientation that brings the source's mask upright
            "mask_checksum": pa.uint64(),
        }
    )
    for_writing = pa.schema(
        {"mask_path": pa.string(), "mask_start": pa.int64(), "mask_length": pa.int64()}
    )
    label_checksums = ("mask_checksum",)
    only_in_records: ClassVar = {"mask": MASK_KEY}
    metrics: ClassVar = {
        "miou": Metric(
            "how much predicted and labelled regions overlap, averaged over classes", is_main=True
        ),
        "dice": Metric(
            "a more lenient measure of that overlap: the F1 score of the pixels", is_main=True
        ),
    }
    headlines = ("miou",)
    csv_header = ("class", "share")
    prediction_converters: ClassVar = {"coco": converters.predictions_as_coco}
    converters: ClassVar = {"masks": converters.as_masks}

    def to_listed(self, labels: Sequence[Mask | None]) -> dict[str, list[Any]]:
        return {n: [one and one[i] for one in labels] for i, n in enumerate(self.listed.names)}

    def class_names(self, listed: pa.Table) -> tuple[np.ndarray, pa.ChunkedArray]:
        return lists.flattened(listed["mask_names"])

    def unusable(self, listed: pa.Table) -> dict[int, Finding]:
        return fitting.misfits(listed)

    def validate(
        self, listed: pa.Table, classes: np.ndarray, count: int
    ) -> tuple[pa.Table, list[Finding]]:
        if count > IGNORED:
            raise InputError(
                f"The masks have {count:,} classes, and up to {IGNORED} are possible. If their "
                "values number the objects, save masks of classes. Else merge some with --rename."
            )
        turns, repairs = fitting.turns(listed)
        owner = lists.owners(listed["mask_names"])
        numbered = lists.gathered(owner, classes.astype(np.int32), len(listed))
        made = {"mask_classes": numbered, "mask_turn": turns}
        columns = [made[name] if name in made else listed[name] for name in self.indexed.names]
        return pa.table(columns, self.indexed), repairs

    def implausible(
        self, tables: Iterable[pa.Table], found: Sequence[Finding], classes: Sequence[str]
    ) -> Iterator[tuple[str, str]]:
        if len(classes) == 1:
            cause = f'every pixel that is not ignored is "{classes[0]}".'
            yield "one class", f"{cause} If 255 is the foreground, give it as 1."

    def labels(self, rows: pa.Table) -> Labels:
        (owner, classes, _), firsts = regions_of(rows), _firsts(rows)
        return Labels(owner[firsts], classes[firsts])

    def label_places(self, rows: pa.Table) -> np.ndarray:
        return pc.list_flatten(rows["mask_regions"]).to_numpy()[_firsts(rows)]

    def record_keys(self, for_tables: bool) -> Sequence[Key]:
        return [MASK_KEY, FORMAT_KEY]

    def disagree(self, a: Row, b: Row) -> bool:
        ours, theirs = _shares(a), _shares(b)
        return any(
            abs(ours[label] - theirs[label]) > _AREA_SLACK * max(ours[label], theirs[label])
            for label in ours | theirs
        )

    def measurements(self, rows: pa.Table, classes: Sequence[str]) -> dict[str, np.ndarray]:
        owner, labels, shares = regions_of(rows)
        return {"percent not of the first class": 100 * np.bincount(owner, shares * (labels > 0))}

    def marks(
        self, row: Row, classes: Sequence[str], colour: str | None = None
    ) -> list[drawing.Mark]:
        """Regions are tinted, or only outlined in the one `colour`."""
        numbers = stored.decoded(row["mask"]) if "mask" in row else stored.from_source(row)
        if colour:
            return [drawing.Mark.of_region(numbers == n, "", colour, 0) for n in _shares(row) if n]
        return [region_mark(numbers == n, n, classes) for n in _shares(row) if n]

    def csv_rows(self, row: Row, classes: Sequence[str]) -> list[list[Any]]:
        return [[classes[label], round(share, 6)] for label, share in sorted(_shares(row).items())]

    def prediction_cells(self, prediction: Row) -> list[dict[str, Any]]:
        return [{n: one[n] for n in ("class", "pixels", "share")} for one in prediction["regions"]]


def region_mark(region: np.ndarray, label: int, classes: Sequence[str]) -> drawing.Mark:
    """How a class's pixels are shown. The first class, usually the background, is left bare."""
    return drawing.Mark.of_region(region, classes[label], drawing.colour_of(label - 1))
