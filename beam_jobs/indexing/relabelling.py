"""Listed rows with the labels of another task. Each function says which rows it left out."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline import tasks
from shardline.beam_jobs.sources import label_texts
from shardline.fileformats import rejects
from shardline.fileformats.rejects import Finding
from shardline.tasks import lists, regression
from shardline.tasks.objects.box import EVERY_CLASS

Relabelled = tuple[pa.Table, list[Finding]]

_UNREADABLE = "unreadable label"


def as_tags(rows: pa.Table) -> Relabelled:
    """Each example has the classes of all its labels, such as those of its boxes."""
    return _with(rows, {"tag_names": lists.gathered(*_classes(rows), len(rows))}), []


def as_lists(separator: str, known: Collection[str], rows: pa.Table) -> Relabelled:
    """Each label is cut into classes, unless it is itself one of the `known` ones."""
    coded = rows["label_name"].combine_chunks().dictionary_encode()
    texts = coded.dictionary.to_pylist()
    cut = [[text] if text in known else label_texts.parts(text, separator) for text in texts]
    return _with(rows, {"tag_names": pa.array(cut, pa.list_(pa.string())).take(coded.indices)}), []


def as_one_class(rows: pa.Table) -> Relabelled:
    (owner, names), counts = _classes(rows), class_counts(rows)
    remedy = "Give it one, or give --task multilabel."
    found = [
        rejects.rejected(name, _UNREADABLE, f"It has {count} classes. {remedy}")
        for name, count in zip(_names(rows, counts != 1), counts[counts != 1], strict=True)
    ]
    return _with(rows.filter(counts == 1), {"label_name": names.filter(counts[owner] == 1)}), found


def as_amounts(
    target: str, texts: pa.Array, values: np.ndarray, faulty: Sequence[int], rows: pa.Table
) -> Relabelled:
    """Each label is one of `texts`, which have these `values`, or are no number if `faulty`."""
    places = pc.index_in(rows["label_name"], texts).to_numpy()
    is_faulty = np.isin(places, faulty)
    found = [
        rejects.rejected(name, _UNREADABLE, f'Its label "{texts[place]}" is not a number. Fix it.')
        for name, place in zip(_names(rows, is_faulty), places[is_faulty].tolist(), strict=True)
    ]
    owner = np.arange(count := int((~is_faulty).sum()))
    labels = {
        "target_names": lists.gathered(owner, pa.repeat(target, count), count),
        "target_values": lists.gathered(owner, values[places[~is_faulty]], count),
    }
    rows, more = with_sound_amounts(_with(rows.filter(~is_faulty), labels))
    return rows, found + more


def with_sound_amounts(rows: pa.Table) -> Relabelled:
    """Without the rows that have no number at all, or one too large to store."""
    owner, given = lists.flattened(rows["target_values"])
    sizes = np.abs(given.to_numpy())
    is_empty = np.bincount(owner[~np.isnan(sizes)], minlength=len(rows)) == 0
    is_huge = np.bincount(owner[sizes > regression.LARGEST], minlength=len(rows)) > 0
    found = [rejects.unlabelled(name, "It has no number.") for name in _names(rows, is_empty)]
    reason = "Its label is too large a number to store. Fix it."
    found += (rejects.rejected(name, _UNREADABLE, reason) for name in _names(rows, is_huge))
    return rows.filter(~(is_empty | is_huge)), found


def class_counts(rows: pa.Table) -> np.ndarray:
    """[N] how many labels each row has."""
    return np.bincount(_classes(rows)[0], minlength=len(rows))


def _classes(rows: pa.Table) -> tuple[np.ndarray, pa.Array]:
    """The row and the class of every label, in the order of the rows. A target of 1 is a class."""
    owners, names = [], []
    for task in tasks.ALL:
        owner, own = task.class_names(rows)
        counts = pc.not_equal(own, EVERY_CLASS).fill_null(False).to_numpy()
        if task.labels_are_amounts:
            counts = counts & (pc.list_flatten(rows["target_values"]).to_numpy() == 1)
        owners.append(owner[counts])
        names += own.filter(counts).chunks
    order = np.argsort(owner := np.concatenate(owners), kind="stable")
    return owner[order], pa.chunked_array(names, pa.string()).combine_chunks().take(order)


def _with(rows: pa.Table, labels: Mapping[str, Any]) -> pa.Table:
    """The rows with these labels and no others."""
    for field in (field for task in tasks.ALL for field in task.listed):
        column = labels[field.name] if field.name in labels else pa.nulls(len(rows), field.type)
        rows = rows.set_column(rows.schema.get_field_index(field.name), field, column)
    return rows


def _names(rows: pa.Table, chosen: np.ndarray) -> list[str]:
    return rows["name"].filter(chosen).to_pylist()
