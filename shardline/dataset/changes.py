"""Which examples were added, removed or changed between two versions."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.dataset import Dataset, recognition
from shardline.runtime import hashing
from shardline.splitting import groups
from shardline.splitting.groups import NOWHERE


def between(old: Dataset, new: Dataset) -> dict[str, pa.Table]:
    """The `name` and `split` of the examples with each kind of change. One can have several."""
    columns = old.manifest.columns.keys() & new.manifest.columns.keys()
    before = _facts(old, columns, new.manifest.renamed)
    after = _facts(new, columns, {})
    is_table = bool(old.manifest.columns or new.manifest.columns)
    # The surest sign first. A row's name is a line number, which says nothing about it.
    signs = [["content", "labels", "split"], ["content", "labels"], ["content"]]
    if is_table:
        signs = [["hash"], *signs] if columns else [["hash"]]
    else:
        signs = [["id", "content"], *signs, ["checksum"], ["id"]]
    places = _partners(before, after, signs)
    kept, matched = after.filter(places != NOWHERE), before.take(places[places != NOWHERE])

    def differs(name: str) -> np.ndarray:
        return np.asarray(pc.not_equal(kept[name], matched[name]))

    identified = old.manifest.identified or new.manifest.identified
    changes = {
        "added": after.filter(places == NOWHERE),
        "removed": before.filter(~np.isin(np.arange(len(before)), places)),
        "replaced": kept.filter(differs("content") & (is_table | differs("checksum"))),
        "relabelled": kept.filter(differs("labels")),
        "renamed": kept.filter(differs("name") & ~differs("labels") & (not is_table)),
        "reidentified": kept.filter(differs("identity") & identified),
        "moved": kept.filter(differs("split")),
    }
    return {kind: rows.select(["name", "split"]) for kind, rows in changes.items()}


def _facts(dataset: Dataset, columns: set[str], renamed: Mapping[str, str]) -> pa.Table:
    """What is compared of each example. Classes count by name, as their numbers may differ."""
    rows, manifest = dataset.read_index(), dataset.manifest
    names = hashing.of_texts(renamed.get(name, name) for name in manifest.classes)
    owner, classes = manifest.asked.labels(rows)
    labels = np.zeros(len(rows), np.uint64)
    np.add.at(labels, owner, hashing.mix(manifest.asked.label_places(rows), names[classes]))
    return pa.table(
        {name: rows[name] for name in ("id", "name", "split", "hash", "checksum")}
        | {
            "content": recognition.value_keys(rows, columns) if columns else rows["hash"],
            "labels": labels,
            # An image with no identity given is its own, whatever it is called.
            "identity": pc.if_else(pc.equal(rows["identity"], rows["name"]), "", rows["identity"]),
        }
    )


def _partners(before: pa.Table, after: pa.Table, signs: list[list[str]]) -> np.ndarray:
    """For each row of `after`, its row in `before` or NOWHERE. No row is paired twice."""
    places, free = np.full(len(after), NOWHERE), np.ones(len(before), bool)
    for sign in signs:
        old, new = np.flatnonzero(free), np.flatnonzero(places == NOWHERE)
        found = groups.look_up(_keys(before.select(sign), old), _keys(after.select(sign), new))
        paired = old[found[found != NOWHERE]]
        places[new[found != NOWHERE]], free[paired] = paired, False
    return places


def _keys(table: pa.Table, rows: np.ndarray) -> np.ndarray:
    """A different key for each row: of its values, and of how many equal rows come before it."""
    keys = hashing.of_rows(table.take(rows))
    return hashing.mix(groups.occurrences(keys), keys)
