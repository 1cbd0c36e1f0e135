"""Giving each row of a table the keys by which later versions know it.

`checksum` stands for a row's values now, and is shared by rows that count as copies. `hash` is the
checksum that the row had when it was first built, and stays with it through edits.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.beam_jobs.indexing.classes import Classes
from shardline.dataset import Dataset
from shardline.errors import InputError, plural
from shardline.fileformats import record_keys
from shardline.runtime import hashing
from shardline.splitting import groups, row_matching
from shardline.splitting.groups import NOWHERE
from shardline.tasks import Task
from shardline.tasks.regression import values_of

# With more rows than this share both gone and new, they are likelier changed than replaced.
_MOST_TURNOVER = 0.25


def with_keys(rows: pa.Table, earlier: Dataset | None, task: Task, classes: Classes) -> pa.Table:
    """All the listed rows of a table, with `checksum` and `hash`."""
    values = _values(rows)
    if not earlier or not earlier.manifest.columns:
        checksums = _checksums(rows, task, values, row_matching.are_too_coarse(values))
        return rows.append_column("checksum", [checksums]).append_column("hash", [checksums])

    old = _in_file_order(earlier.read_index())
    old_values = _values(old)
    # The first build decides whether equal rows are copies, for as long as the values last.
    if np.isin(old_values, values).mean() >= 0.5:
        is_coarse = bool((old["checksum"].to_numpy() != old_values).any())
    else:
        is_coarse = row_matching.are_too_coarse(values)
    checksums = _checksums(rows, task, values, is_coarse)

    old_labels = _label_cells(earlier.manifest.asked, old)
    labels, _ = task.validate(
        rows, classes.numbers_of(task.class_names(rows)[1]), len(classes.names)
    )
    old_split = pc.index_in(old["split"], pa.array(earlier.manifest.splits)).to_numpy()
    is_identified = not rows["identity"].null_count
    found, ids_hold = row_matching.match(
        _to_match(old, old_labels, is_identified),
        _to_match(rows, _label_cells(task, labels), is_identified),
        old_split,
    )
    if earlier.manifest.spec["data"].get("corrections"):
        found = _with_untouched(found, old, rows["id"].to_numpy(), checksums)
    _check_matched(earlier, old, rows, found)
    if not ids_hold:
        rows = rows.set_column(
            rows.column_names.index("row_id"), "row_id", pa.nulls(len(rows), pa.uint64())
        )
    hashes = np.where(found == NOWHERE, checksums, old["hash"].to_numpy()[found])
    return rows.append_column("checksum", [checksums]).append_column("hash", [hashes])


def _with_untouched(
    found: np.ndarray, old: pa.Table, ids: np.ndarray, checksums: np.ndarray
) -> np.ndarray:
    """A row with its old line and values is itself, whatever corrections did to equal rows."""
    before = hashing.mix(old["id"].to_numpy(), old["checksum"].to_numpy())
    same = groups.look_up(before, hashing.mix(ids, checksums))
    return np.where((same != NOWHERE) | np.isin(found, same), same, found)


def _features(rows: pa.Table) -> list[str]:
    return sorted(name for name in rows.column_names if name.startswith(record_keys.FEATURE))


def _values(rows: pa.Table) -> np.ndarray:
    return hashing.of_rows(rows.select(_features(rows)))


def _checksums(rows: pa.Table, task: Task, values: np.ndarray, is_coarse: bool) -> np.ndarray:
    """Where the features are too coarse to tell examples apart, no two rows share a checksum."""
    if not is_coarse:
        return values
    labels = rows.select(task.listed.names)
    is_text = labels.schema.types == [pa.string()]  # Stored versions hash one class as a text.
    said = hashing.of_texts(labels[0].to_pylist()) if is_text else hashing.of_rows(labels)
    values = hashing.mix(values, said)
    for name in ("identity", "time"):
        if not rows[name].null_count:
            values = hashing.mix(values, hashing.of_rows(rows.select([name])))
    return hashing.mix(groups.occurrences(values), values)


def _in_file_order(index: pa.Table) -> pa.Table:
    place = pc.extract_regex(index["name"], r"(?s)^(?P<file>.*)[:#](?P<line>\d+)$")
    file, line = (pc.struct_field(place, name) for name in ("file", "line"))
    order = pa.table({"file": file, "line": line.cast(pa.int64())})
    return index.take(pc.sort_indices(order, [("file", "ascending"), ("line", "ascending")]))


def _label_cells(task: Task, indexed: pa.Table) -> dict[str, np.ndarray]:
    """Amounts are compared one by one, like features, as they can be rounded or added."""
    if task.labels_are_amounts:
        return {f"label {i}": values for i, values in enumerate(values_of(indexed).T)}
    return {"label": hashing.of_rows(indexed.select(task.indexed.names))}


def _to_match(
    rows: pa.Table, labels: dict[str, np.ndarray], is_identified: bool
) -> row_matching.Rows:
    def is_filled(name: str) -> bool:
        return name in rows.column_names and not rows[name].null_count

    cells = pa.table({name: rows[name] for name in _features(rows)} | labels)
    if is_identified:
        cells = cells.append_column("identity", rows["identity"])
    if is_filled("time"):
        cells = cells.append_column("time", rows["time"].cast(pa.string()))
    ids = rows["row_id"].to_numpy() if is_filled("row_id") else None
    return row_matching.Rows(cells, rows["id"].to_numpy().astype(np.uint64), ids)


def _check_matched(earlier: Dataset, old: pa.Table, rows: pa.Table, found: np.ndarray) -> None:
    # A row of a known patient goes where that patient is, whichever row it was.
    is_known = pc.is_in(rows["identity"], pc.unique(old["identity"])).to_numpy()
    new = int(((found == NOWHERE) & ~is_known).sum())
    gone = len(old) - len(groups.distinct(found[found != NOWHERE]))
    if min(new, gone) > _MOST_TURNOVER * min(len(old), len(rows)):
        raise InputError(
            f"{plural(gone, 'row')} of {earlier.path} cannot be matched to the source, which has "
            f"{plural(new, 'new row')}. If these are the same rows, some that models have trained "
            "on could end up in test. Undo the change, keep an id column in the table, or add "
            "--resplit to assign everything afresh."
        )
