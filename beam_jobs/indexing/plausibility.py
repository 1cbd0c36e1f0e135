"""Results that cannot be right, whatever the format that they were read from."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.beam_jobs.indexing.index import Index
from shardline.config.spec import SPLITS, Data
from shardline.dataset import Dataset
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.runtime import storage
from shardline.tasks import Task, classification
from shardline.text import class_key

# What stands in the place of a label that is withheld.
_PLACEHOLDER = re.compile(r"-1|\?|none|unknown|un_?labell?ed|(test_?)?(images?|imgs?)|test|data")
_JSON = re.compile(r"""(?s)\s*(\{\s*["'].*\}|\[\s*[\[{"'].*\]|\[[-\d.\s]+,[-\d.,\s]+\])\s*""")
_FEWEST_CLASSES = 5
_HELD_OUT = range(1, len(SPLITS))


def check(index: Index, earlier: Dataset | None, data: Data) -> None:
    """Raises for a fault that the earlier version did not have already."""
    if data.trust or index.listing.render:
        return
    counts = np.zeros((len(SPLITS), len(index.classes)), np.int64)
    for _, rows in index.tables():
        owner, classes = index.task.labels(rows)
        split = rows["source_split"].to_numpy()[owner]
        place = (
            np.where(np.isin(split, _HELD_OUT), split, 0).astype(np.int64) * counts.shape[1]
            + classes
        )
        counts += np.bincount(place, minlength=counts.size).reshape(counts.shape)
    present, tables = _named(index.classes, counts.sum(axis=0)), (t for _, t in index.tables())
    faults = dict(_faults(index.task, present, counts.sum(), tables, index.findings))
    if data.task != "auto":
        faults.pop(classification.SEVERAL, None)
    if faults and earlier:
        manifest, tables = earlier.manifest, (rows for rows in [earlier.read_index()])
        labels = sum(sum(info.classes) for info in manifest.splits.values())
        had = dict(
            _faults(manifest.asked, manifest.present_classes, labels, tables, earlier.findings())
        )
        faults = {kind: cause for kind, cause in faults.items() if kind not in had}
    known = len(earlier.manifest.classes) if earlier else 0
    for cause in (*faults.values(), *_unseen_in_train(index.classes, counts, known)):
        raise InputError(
            f"{data.source}, read as {index.layout.format}, cannot be right: {cause} Nothing was "
            "published. If it is right after all, add --trust."
        )


def without_withheld(
    listed: Sequence[str], task: Task, known: Sequence[str], folder: str
) -> tuple[list[str], list[Finding]]:
    """The files of listed rows, without held-out rows whose label is a placeholder such as -1.

    A label is none if training has it, if it is one of the `known` classes, or if it is a word
    among the real labels of its split, as `unknown` can be. Changed files are written to `folder`.
    """
    by_split: dict[int, set[str]] = {}
    for rows in map(storage.read_table, listed):
        owner, names = task.class_names(rows)
        split = rows["source_split"].fill_null(0).to_numpy().clip(0)[owner]
        for number in np.unique(split).tolist():
            by_split.setdefault(number, set()).update(
                names.filter(split == number).unique().drop_null().to_pylist()
            )
    real = set(map(class_key, (*by_split.get(0, ()), *known)))
    withheld = [
        name
        for names in (by_split.get(number, ()) for number in _HELD_OUT if 0 in by_split)
        for name in names
        if (key := class_key(name)) not in real and _PLACEHOLDER.fullmatch(key)
        if key == "-1" or len(names) == 1
    ]
    kept, found = list(listed), list[Finding]()
    for i, rows in enumerate(map(storage.read_table, listed) if withheld else ()):
        owner, names = task.class_names(rows)
        gone = np.isin(np.arange(len(rows)), owner[np.asarray(pc.is_in(names, pa.array(withheld)))])
        reason = f"Its label stands for a withheld one: train has no {' or '.join(withheld)}."
        found += (rejects.unlabelled(n, reason) for n in rows["name"].filter(gone).to_pylist())
        kept[i] = f"{folder}/{i}.arrow"
        storage.write_table(kept[i], rows.filter(~gone), durable=False)
    return kept, found


def _faults(
    task: Task,
    classes: Sequence[str],
    labels: int,
    tables: Iterable[pa.Table],
    found: Sequence[Finding],
) -> Iterator[tuple[str, str]]:
    """The kind of each, and its cause and remedy. `classes` are those that the labels have."""
    if text := next(filter(_JSON.fullmatch, classes), None):
        cause = f"a class is called {text[:80]}, which is a structure and not a name."
        yield "json", f"{cause} Export the labels as COCO, or give --columns label=NAME."
    yield from task.implausible(tables, found, classes)
    if len(classes) >= _FEWEST_CLASSES and len(classes) > 0.8 * labels:
        cause = (
            f"{labels:,} labels have {len(classes):,} different classes, such as {_some(classes)}."
        )
        yield "classes", f"{cause} Say where the classes are: --columns label=NAME or --class-from."


def _unseen_in_train(classes: Sequence[str], counts: np.ndarray, known: int) -> Iterator[str]:
    """`counts` [splits, classes] are the labels. The first `known` classes have passed before."""
    for number in _HELD_OUT if counts[0].any() else ():
        lacking = (counts[number] > 0) & (counts[0] == 0) & (np.arange(len(classes)) >= known)
        if 2 * counts[number, lacking].sum() > counts[number].sum():
            theirs, ours = (_some(_named(classes, which)) for which in (lacking, counts[0]))
            yield (
                f"most labels in {SPLITS[number]} have classes that train lacks: {theirs}, where "
                f"train has {ours}. Match them with --rename OLD=NEW, or --exclude the split."
            )


def _named(classes: Sequence[str], chosen: np.ndarray) -> list[str]:
    return [classes[number] for number in np.flatnonzero(chosen).tolist()]


def _some(classes: Sequence[str]) -> str:
    return ", ".join(f'"{name[:40]}"' for name in classes[:3])
