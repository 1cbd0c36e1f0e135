"""Examples that share a name: one image listed twice, or different images under one name."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.beam_jobs.indexing.index import read_column
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime import hashing
from shardline.splitting import groups


class Repeats(NamedTuple):
    """Each is [N], over all listed rows."""

    ids: np.ndarray
    """All different."""
    is_repeat: np.ndarray
    """The row only lists again what another row does."""
    is_namesake: np.ndarray
    """Other images have its name, which therefore identifies none of them."""

    def resolve(self, rows: pa.Table, span: slice) -> tuple[pa.Table, list[Finding]]:
        """The listed rows of `span` with their own ids, and without repeats."""
        anonymous = pc.or_(rows["anonymous"].fill_null(False), self.is_namesake[span])
        rows = rows.drop_columns(["id", "anonymous"])
        rows = rows.append_column("id", [self.ids[span]]).append_column("anonymous", anonymous)
        reason = "The source lists it more than once; kept it once, in its first split."
        names = rows["name"].filter(self.is_repeat[span]).to_pylist()
        found = [rejects.repaired(name, "listed twice", reason) for name in names]
        return rows.filter(~self.is_repeat[span]) if found else rows, found


def find(listed: Sequence[str], ids: np.ndarray, *, keep: bool) -> Repeats:
    """`ids` are the hashes of the names. With `keep`, no row counts as a repeat."""
    is_repeat, is_namesake = np.zeros((2, len(ids)), bool)
    ordered = np.sort(ids)
    if not len(shared := ordered[1:][ordered[1:] == ordered[:-1]]):
        return Repeats(ids, is_repeat, is_namesake)
    rows = np.flatnonzero(np.isin(ids, shared))
    rows = rows[np.lexsort((rows, read_column(listed, "source_split", -1)[rows], ids[rows]))]
    occurrence, keys = groups.occurrences(ids[rows]), read_column(listed, "key", 0)[rows]
    is_first_image = keys == keys[np.arange(len(rows)) - occurrence]
    is_repeat[rows] = (occurrence > 0) & is_first_image & (not keep)
    is_namesake[rows] = np.isin(ids[rows], ids[rows][~is_first_image])
    fresh = (hashing.mix(occurrence, ids[rows].astype(np.uint64)) >> np.uint64(1)).astype(np.int64)
    unique = ids.copy()
    unique[rows] = np.where(occurrence > 0, fresh, ids[rows])
    return Repeats(unique, is_repeat, is_namesake)
