"""Finding the examples that corrections are meant for."""

import difflib
import posixpath
from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.beam_jobs.indexing.index import Index
from shardline.errors import InputError, plural
from shardline.fileformats.corrections import Correction, fingerprint
from shardline.text import fold

_MOST_LISTED = 10
_MOST_NAMES_TO_SUGGEST_FROM = 20_000


def rows_of(corrections: Mapping[int, Correction], index: Index, file: str) -> dict[int, list[int]]:
    """For each line, its rows of the index. An example that the build leaves out has none."""
    named = _by_name({one.example for one in corrections.values()}, index)
    checksums, left_out = index.column("checksum"), {one.file for one in index.findings}
    order = np.argsort(checksums)
    found, faults = {}, list[str]()
    for line, (example, _, known_by, _) in corrections.items():
        rows, fault = named[example], ""
        same = [row for row in rows if fingerprint(checksums[row]) == known_by]
        if known_by and not same:  # Files get renamed, and a table's rows move to other lines.
            same = _with_fingerprint(known_by, checksums, order)
            same = same if len(same) == 1 else []
        if same or (not rows and example in left_out):
            found[line] = same
        elif not rows:
            fault = f'there is no example "{example}".'
            if not faults:
                fault += _nearest(example, index)
        elif known_by:
            fault = f'"{example}" has changed since. If it is still meant, clear its fingerprint.'
        elif len(set(checksums[rows])) > 1:
            fault = f'"{example}" fits {len(rows):,} examples. Give its whole path in the source.'
        else:
            found[line] = rows
        if fault:
            faults.append(f"\n  {file}:{line}: {fault}")
    if faults:
        raise InputError(
            f"{plural(len(faults), 'correction')} cannot be applied. Fix or remove the lines:"
            + "".join(faults[:_MOST_LISTED])
        )
    return found


def _by_name(wanted: Collection[str], index: Index) -> dict[str, list[int]]:
    """Exact names first. Others may differ in case, in slashes, and in the folders before them."""
    found: dict[str, list[int]] = {name: [] for name in wanted}
    for span, table in index.tables():
        rows = np.flatnonzero(pc.is_in(table["name"], pa.array(wanted, pa.string())))
        for row, name in zip(rows.tolist(), table["name"].take(rows).to_pylist(), strict=True):
            found[name].append(span.start + row)
    loose = defaultdict(list)
    for name in (name for name in wanted if not found[name]):
        loose[posixpath.basename(_comparable(name))].append(name)
    for span, table in index.tables() if loose else ():
        for row, own in enumerate(map(_comparable, table["name"].to_pylist()), span.start):
            for name in loose.get(posixpath.basename(own), ()):
                if own.endswith(written := _comparable(name)) or written.endswith(own):
                    found[name].append(row)
    return found


def _comparable(name: str) -> str:
    return "/" + fold(name).replace("\\", "/").removeprefix("./")


def _with_fingerprint(text: str, checksums: np.ndarray, order: np.ndarray) -> list[int]:
    try:
        wanted = np.uint64(int(text.removeprefix("x"), 16))
    except (ValueError, OverflowError):
        return []
    first, last = (checksums.searchsorted(wanted, side, order) for side in ("left", "right"))
    return order[first:last].tolist()


def _nearest(example: str, index: Index) -> str:
    names = next(index.tables())[1]["name"][:_MOST_NAMES_TO_SUGGEST_FROM].to_pylist()
    near = difflib.get_close_matches(example, names, n=1)
    return f' Did you mean "{near[0]}"?' if near else f' Names look like "{names[0]}".'
