"""Finding the rows of a table again after it has been edited.

A row has no file name to go by. People sort tables, add and drop columns, round numbers, correct
cells and number the rows afresh, so rows are paired by their ids and by their values.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.runtime import hashing
from shardline.splitting import groups
from shardline.splitting.groups import NOWHERE

# Cells are measured in units of their last decimal. Rounding moves one by less than this.
_REACH = 0.95
_MOST_DECIMALS = 12
_MISSING = -1e60
_SAMPLE_ROWS = 5000
# A corrected row is looked for with one or two of this many sets of columns left out.
_COLUMN_SETS = 6


class Rows(NamedTuple):
    """N rows in the order of their files."""

    cells: pa.Table
    places: np.ndarray
    """[N] a hash of each row's file and line."""
    ids: np.ndarray | None
    """[N] a hash of each row's cell in the id column, if there is one."""


class Match(NamedTuple):
    earlier: np.ndarray
    """For each new row, the old row that it is, or NOWHERE."""
    ids_hold: bool
    """False if the id column only counts the rows, and was numbered afresh."""


def are_too_coarse(hashes: np.ndarray) -> bool:
    """Whether over a tenth of the rows repeat another, so that equal rows are chance."""
    return len(groups.distinct(hashes)) < 0.9 * len(hashes)


def match(old: Rows, new: Rows, old_split: np.ndarray) -> Match:
    """Pairs the rows. Where a row could be either of two, it is the one nearer to train."""
    before, after, is_lossy = _comparable(old.cells, new.cells)
    if old.ids is None or new.ids is None:
        return Match(_by_value(old, new, before, after, is_lossy, old_split), ids_hold=True)
    by_id = _pair(old.ids, new.ids, np.full(len(new.ids), NOWHERE))
    paired = _sample(np.flatnonzero(by_id != NOWHERE))
    agreement = _agreement(before[by_id[paired]], after[paired])
    # Edits spoil a few columns. Numbering the rows afresh spoils them all.
    ids_hold = not len(agreement) or bool(np.median(agreement) > 0.5)
    if ids_hold and (agreement <= 0.5).any():
        before, after, is_lossy = before[:, agreement > 0.5], after[:, agreement > 0.5], True
    by_value = _by_value(old, new, before, after, is_lossy, old_split)
    if not ids_hold:
        return Match(by_value, ids_hold)
    found = by_value != NOWHERE
    # If the ids of a few rows have shifted, many pairs differ, and the values are right.
    has_shifted = (by_id != by_value)[found & (by_id != NOWHERE)].sum() > 0.02 * found.sum()
    value_wins = found & (has_shifted | (old_split[by_value] < old_split[by_id]))
    return Match(np.where(value_wins | (by_id == NOWHERE), by_value, by_id), ids_hold)


def _agreement(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """For each column of paired rows, how well it agrees: 0 is as by chance, and 1 is always."""
    if not len(before):
        return np.zeros(before.shape[1])
    paired, chance = (
        (np.abs(np.roll(before, shift, axis=0) - after) < _REACH).mean(axis=0)
        for shift in (0, len(before) // 2)
    )
    return (paired - chance + 1e-9) / (1 - chance + 1e-9)


def _by_value(
    old: Rows,
    new: Rows,
    before: np.ndarray,
    after: np.ndarray,
    is_lossy: bool,
    old_split: np.ndarray,
) -> np.ndarray:
    """Tries the surest signs first. `before`, `after` and `is_lossy` come from `_comparable`."""
    found = np.full(len(after), NOWHERE)
    if before.shape[1] < 2:  # The label alone shows nothing.
        return found

    def accept(proposed: np.ndarray, share_of_cells: float) -> None:
        rows = np.flatnonzero((found == NOWHERE) & (proposed != NOWHERE))
        agreeing = sum(
            np.abs(a[proposed[rows]] - b[rows]) < _REACH
            for a, b in zip(before.T, after.T, strict=True)
        )
        rows = rows[agreeing >= share_of_cells * before.shape[1]]
        found[rows] = proposed[rows]

    if old.ids is not None and new.ids is not None:
        accept(_pair(old.ids, new.ids, found), 1)
    accept(_pair(old.places, new.places, found), 1)
    if not len(_left_over(len(before), found)) or (found != NOWHERE).all():
        return found

    is_coarse = are_too_coarse(_hashes(after))
    if is_coarse and is_lossy:
        # What told these rows apart is gone, so only an unchanged order could show which is which.
        return np.full(len(after), NOWHERE)
    accept(_pair(_hashes(before), _hashes(after), found), 1)
    for columns in () if is_coarse else _telling_columns(before):
        gone, fresh = _left_over(len(before), found), np.flatnonzero(found == NOWHERE)
        if not len(gone) or not len(fresh):
            break
        gone = gone[np.argsort(old_split[gone], kind="stable")]
        nearest = _within_reach(before[np.ix_(gone, columns)], after[np.ix_(fresh, columns)])
        found[fresh] = np.append(gone, NOWHERE)[nearest]
    accept(_pair(old.places, new.places, found), 0.5)
    return found


def _comparable(old: pa.Table, new: pa.Table) -> tuple[np.ndarray, np.ndarray, bool]:
    """The columns that both tables have as numbers [N,C], and whether detail has been lost.

    A column whose values were converted, as from inches to centimetres, is left out.
    """
    pairs, is_lossy = [], False
    for name in old.column_names:
        if name not in new.column_names or old[name].type != new[name].type:
            continue
        if pa.types.is_floating(old[name].type):
            sides = [table[name].to_numpy().astype(np.float64) for table in (old, new)]
            decimals = list(map(_decimals, sides))
            is_lossy |= decimals[1] < decimals[0]
            a, b = (np.nan_to_num(s * 10.0 ** min(decimals), nan=_MISSING) for s in sides)
        else:
            both = pa.concat_arrays([table[name].combine_chunks() for table in (old, new)])
            codes = pc.dictionary_encode(both).indices.to_numpy().astype(np.float64)
            a, b = np.split(codes, [len(old)])
        if max(_share_found(a, b), _share_found(b, a)) >= 0.5:
            pairs.append((a, b))
    before = np.array([a for a, _ in pairs]).reshape(-1, len(old)).T
    after = np.array([b for _, b in pairs]).reshape(-1, len(new)).T
    return before, after, is_lossy or len(pairs) < old.num_columns


def _sample(values: np.ndarray) -> np.ndarray:
    return values[:: len(values) // _SAMPLE_ROWS + 1]


def _decimals(values: np.ndarray) -> int:
    """How many decimals nearly all of these float32 values were written with."""
    values = np.abs(_sample(values[np.isfinite(values)]))
    for decimals in range(_MOST_DECIMALS):
        scaled = values * 10.0**decimals
        if (np.abs(scaled - np.rint(scaled)) <= scaled * 2.0**-23).sum() >= 0.9 * len(values):
            return decimals
    return _MOST_DECIMALS


def _share_found(values: np.ndarray, among: np.ndarray) -> float:
    values, ordered = _sample(values), np.sort(among)
    return np.mean(ordered.searchsorted(values - _REACH) < ordered.searchsorted(values + _REACH))


def _hashes(cells: np.ndarray) -> np.ndarray:
    return hashing.of_rows(pa.table({str(i): column for i, column in enumerate(cells.T)}))


def _left_over(count: int, found: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.bincount(found[found != NOWHERE], minlength=count) == 0)


def _pair(old_keys: np.ndarray, new_keys: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Pairs rows that are not `found` yet by their keys. Those that share a key pair in order."""
    gone, fresh = _left_over(len(old_keys), found), np.flatnonzero(found == NOWHERE)
    known, wanted = (
        hashing.mix(groups.occurrences(keys), keys) for keys in (old_keys[gone], new_keys[fresh])
    )
    proposed = np.full(len(new_keys), NOWHERE)
    proposed[fresh] = np.append(gone, NOWHERE)[groups.look_up(known, wanted)]
    return proposed


def _telling_columns(cells: np.ndarray) -> Iterator[np.ndarray]:
    """All columns, then all but a few, as long as those that remain tell the rows apart."""
    columns = np.arange(cells.shape[1])
    yield columns
    sets = min(len(columns), _COLUMN_SETS)
    for count in (1, 2) if sets > 4 else (1,):
        for left_out in itertools.combinations(range(sets), count):
            kept = columns[~np.isin(columns % sets, left_out)]
            if not are_too_coarse(_hashes(cells[:, kept])):
                yield kept


def _within_reach(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each wanted row, the nearest known row whose every cell agrees, or NOWHERE."""
    from scipy.spatial import KDTree

    first = np.unique(_hashes(known), return_index=True)[1]
    nearest = KDTree(known[first]).query(wanted, p=np.inf, distance_upper_bound=_REACH)[1]
    return np.append(first, NOWHERE)[nearest]
