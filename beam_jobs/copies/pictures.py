"""The search for images that show the same picture, which goes on from where the last one ended."""

import numpy as np
import pyarrow as pa

from shardline.beam_jobs.copies import store
from shardline.beam_jobs.copies.pairing import Pairing
from shardline.beam_jobs.execution.executor import Executor
from shardline.beam_jobs.indexing.index import Index, read_column
from shardline.beam_jobs.versions.workspace import Workspace
from shardline.errors import InputError
from shardline.matching import candidates, symmetries, trials
from shardline.matching.kinds import Kind
from shardline.splitting import groups

# One row: the hashes of the images searched, and their `PAIR`s, numbered as those hashes are.
_MEMORY = pa.schema({"hashes": pa.large_binary(), "pairs": pa.large_binary()})
# One worker must hold all the keypoints whose codes begin alike: up to a 64th of them.
MOST_SEARCHED = 10_000_000
_LIKELY_VOTES = 60  # Unrelated images seldom get half as many.


def find(
    index: Index, rows: np.ndarray, identities: np.ndarray, workspace: Workspace, executor: Executor
) -> tuple[np.ndarray, ...]:
    """The fields of `Copies` from `near` on, among `rows`, which come in the order of their hashes.

    Images that have the same one of `identities` [N] are not compared.
    """
    large, small = (rows[_has(index, name)[rows]] for name in ("features", "symmetry"))
    pairs, likely = np.zeros(0, trials.PAIR), np.zeros((0, 2), np.int64)
    if len(large) > MOST_SEARCHED:
        raise InputError(
            f"The search for copies takes up to {MOST_SEARCHED:,} images, and there are "
            f"{len(large):,}. Make several datasets, or give --copies exact."
        )
    if len(large) > 1:
        places = store.places_in(index.take(large, ["features"])["features"])
        pairing, hashes = Pairing(places, workspace, executor), index.column("hash")[large]
        pairs = _search(pairing, hashes, identities[large])
        group, ends = trials.tied(pairs, identities[large]), trials.ends(pairs)
        untried = (pairs["kind"] == trials.UNTRIED) & (pairs["votes"] >= _LIKELY_VOTES)
        likely = large[ends[untried & (group[ends[:, 0]] == group[ends[:, 1]])]]
    matched, turned = pairs[pairs["kind"] >= 0], _mirror_images(index, small)
    near = np.concatenate([large[trials.ends(matched)], small[trials.ends(turned)]])
    both = np.concatenate([matched, turned])
    return near, both["kind"], both["score"], both["map"], likely


def _has(index: Index, column: str) -> np.ndarray:
    return np.concatenate([table[column].is_valid().to_numpy() for _, table in index.tables()])


def _search(pairing: Pairing, hashes: np.ndarray, identities: np.ndarray) -> np.ndarray:
    """The `PAIR`s of the images with these sorted hashes. Only new images get new candidates."""
    searched, pairs = _recall(pairing.workspace, hashes)
    if (is_new := ~np.isin(hashes, searched)).any():
        fresh = pairing.propose(is_new)
        fresh = fresh[~np.isin(_keys(fresh), _keys(pairs))]
        # One that is not among the best of the new is not among the best of all.
        pairs = np.concatenate([pairs, trials.untried(fresh[candidates.best(fresh)])])
    # A match is kept even when new candidates crowd it out, so that no group comes apart.
    pairs = pairs[candidates.best(pairs, always=pairs["kind"] >= 0)]
    if pairing.compare(pairs, identities) or not np.array_equal(searched, hashes):
        pairing.workspace.remember("copies", pa.table([_cell(hashes), _cell(pairs)], _MEMORY))
    return pairs


def _keys(pairs: np.ndarray) -> np.ndarray:
    return pairs["first"].astype(np.uint64) << 32 | pairs["second"]


def _cell(records: np.ndarray) -> pa.Array:
    """One cell with the bytes of the records, which are not copied."""
    buffers = [None, pa.py_buffer(np.array([0, records.nbytes], np.int64)), pa.py_buffer(records)]
    return pa.Array.from_buffers(pa.large_binary(), 1, buffers)


def _recall(workspace: Workspace, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hashes last searched, and the pairs of those that remain, numbered as `hashes` are."""
    memory = workspace.recall("copies", _MEMORY)
    cells = [column[0].as_buffer() if len(column) else b"" for column in memory.columns]
    searched, pairs = np.frombuffer(cells[0], np.uint64), np.frombuffer(cells[1], trials.PAIR)
    ends = groups.look_up(hashes, searched).astype(np.int32)[trials.ends(pairs)]
    remains = (ends != groups.NOWHERE).all(axis=1)
    # An image that has lost a match looks again, as that match may have tied it to others.
    bereft = trials.ends(pairs[~remains & (pairs["kind"] >= 0)])
    pairs = pairs[remains]
    pairs["first"], pairs["second"] = ends[remains].T
    return np.delete(searched, bereft.ravel()), pairs


def _mirror_images(index: Index, rows: np.ndarray) -> np.ndarray:
    """The `PAIR`s of small images that are exact mirror images or quarter turns of each other."""
    hashes = read_column(index.parts, "symmetry", 0)[rows]
    alike = groups.with_first_equal(hashes >> 3)
    first, second = alike[alike[:, 0] != alike[:, 1]].T
    pairs = np.zeros(len(first), trials.PAIR)
    pairs["first"], pairs["second"] = first, second
    pairs["kind"], pairs["score"] = Kind.EDITED_COPY, 1
    pairs["map"] = symmetries.map_between(hashes[first], hashes[second])
    return pairs
