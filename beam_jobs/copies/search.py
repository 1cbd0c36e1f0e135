"""Finding the examples that are copies of each other."""

import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardline.beam_jobs.copies import perceptual_hash
from shardline.beam_jobs.execution.executor import Executor
from shardline.beam_jobs.execution.work_units import Step
from shardline.beam_jobs.indexing import probe, references
from shardline.beam_jobs.indexing.index import Index
from shardline.beam_jobs.sources.interface import chunks
from shardline.beam_jobs.versions.workspace import Workspace
from shardline.runtime import hashing, storage
from shardline.splitting import groups

_VERDICTS = pa.schema({"pair": pa.uint64(), "same": pa.bool_()})
_PAIRS_PER_UNIT = 500


class Copies(NamedTuple):
    """Pairs of rows [P,2]. Each further copy is paired with one before it, not with all."""

    exact: np.ndarray
    near: np.ndarray

    @property
    def all(self) -> np.ndarray:
        return np.concatenate(self)


NONE = Copies(*np.zeros((2, 0, 2), np.int64))


def find(
    index: Index, workspace: Workspace, executor: Executor, *, near: bool, every: bool
) -> Copies:
    """Identical examples and, with `near`, re-encoded and resized ones.

    Without `every`, near copies within one identity are not looked for, as they change no split.
    """
    if index.listing.render:
        return NONE
    hashes = index.column("checksum" if index.features else "hash")
    order = np.argsort(hashes, kind="stable")
    first = order[np.searchsorted(hashes[order], hashes[order])]
    exact = np.stack([first, order], axis=1)[first != order]
    if not near or index.features:
        return NONE._replace(exact=exact)

    # One row for each distinct picture, in the order of the hashes and so not of the files.
    has_thumb = np.concatenate([t["thumb"].is_valid().to_numpy() for _, t in index.tables()])
    rows = order[(first == order) & has_thumb[order]]
    if len(rows) < 2:
        return NONE._replace(exact=exact)
    packed = index.take(rows, ["thumb"])["thumb"].cast(pa.binary(probe.THUMB_SIDE**2))
    thumbs = np.frombuffer(packed.combine_chunks().buffers()[1], np.uint8).reshape(len(rows), -1)
    identities = None if every else groups.join(index.column("identity_key"), exact)[1][rows]
    pairs = rows[perceptual_hash.candidates(thumbs, identities)]
    return Copies(exact, pairs[_confirmed(pairs, hashes, index, workspace, executor)])


def _confirmed(
    pairs: np.ndarray, hashes: np.ndarray, index: Index, workspace: Workspace, executor: Executor
) -> np.ndarray:
    keys = hashing.mix(hashes[pairs[:, 0]], hashing.mix(hashes[pairs[:, 1]], 0))
    known = workspace.recall("copies", _VERDICTS)
    places = groups.look_up(known["pair"].to_numpy(), keys)
    same = np.append(known["same"].to_numpy(), False)[places]
    if len(unknown := np.flatnonzero(places == groups.NOWHERE)):
        # Pairs that share images go to one worker, which decodes each image once.
        cluster = groups.components(len(hashes), pairs[unknown])[pairs[unknown, 0]]
        unknown = unknown[np.lexsort((pairs[unknown, 0], cluster))]
        ends = index.take(pairs[unknown].ravel(), references.COLUMNS)
        units = [
            functools.partial(_compare, ends.take(np.arange(2 * span[0], 2 * span[-1] + 2)))
            for span in chunks(range(len(unknown)), _PAIRS_PER_UNIT)
        ]
        results = map(
            storage.read_table,
            executor.run(Step("Comparing look-alikes", f"{workspace.work}/comparing"), units),
        )
        same[unknown] = pa.concat_tables(results)["same"].to_numpy()
        workspace.remember("copies", pa.table([keys, same], _VERDICTS))
    return same


def _compare(ends: pa.Table) -> pa.Table:
    """For each two rows in turn, whether they show the same picture."""

    rows, details, same = ends.to_pylist(), {}, []
    for pair in zip(rows[::2], rows[1::2], strict=True):
        side = perceptual_hash.detail_side(
            *(row[f"source_{s}"] for row in pair for s in ("height", "width"))
        )
        for row in pair:
            if (row["checksum"], side) not in details:
                (content,) = references.read_checked([row])
                image = references.source_image(row, content, at_least=3 * side)
                details[row["checksum"], side] = perceptual_hash.detail(image, side)
        same.append(perceptual_hash.agree(*(details[row["checksum"], side] for row in pair)))
    return pa.table({"same": same})
