"""The rows that a trained model is asked about, read as those of its dataset were."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shardline.beam_jobs.sources.discovery.names import plain
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.tables import columns
from shardline.beam_jobs.sources.tables.features.feature_rows import features_of
from shardline.beam_jobs.sources.tables.files import table_file
from shardline.beam_jobs.sources.tables.files.table_file import TableFile
from shardline.config.spec import Data, Split
from shardline.errors import InputError
from shardline.runtime import workers


@workers.no_collection()
def of_file(path: str, wanted: Mapping[str, str]) -> tuple[list[str], dict[str, list[Any]]]:
    """The name of each row of a file, and the `number` and `text` columns that a model takes."""
    tree = Tree(Data(source=path), Split(), work="")
    if not tree.single:
        raise InputError(f"{path}: no such file. This model takes a table with its columns.")
    table = table_file.read(tree, next(iter(tree.files)), set(map(plain, wanted)))
    if unread := [finding for finding in table.findings if finding.action == "rejected"]:
        raise InputError(f"{unread[0].file}: {unread[0].reason}")
    return [f"{path}:{line}" for line in table.lines], _taken(tree, table, wanted)


def in_memory(given: Any, wanted: Mapping[str, str]) -> dict[str, list[Any]]:
    """The same columns, from an array that has them in order, a dict of them or a data frame."""
    try:
        if hasattr(given, "keys"):
            found = {str(name): np.ravel(given[name]).tolist() for name in given}
        else:
            by_column = np.atleast_2d(np.array(given, object)).T.tolist()
            found = dict(zip(wanted, by_column, strict=True))
        (count,) = set(map(len, found.values()))
    except ValueError:
        raise InputError(
            f"This model takes rows of {len(wanted)} columns: {', '.join(list(wanted)[:20])}. Give "
            "an array with them in that order, or a dict of equally long columns."
        ) from None
    table = TableFile("The rows", dict(found), list(range(count)))
    return _taken(Tree(Data(), Split(), work=""), table, wanted)


def _taken(tree: Tree, table: TableFile, wanted: Mapping[str, str]) -> dict[str, list[Any]]:
    table.columns = {name: table.columns[columns.require(table, name)] for name in wanted}
    marks = columns.decimal_marks(tree, table, [c for c in wanted if wanted[c] == "number"])
    features, faults = features_of(table, wanted, marks)
    if faults:
        row, reason = next(iter(faults.items()))
        raise InputError(f"{table.name}:{table.lines[row]}: {reason}")
    return pa.table(features).to_pydict()
