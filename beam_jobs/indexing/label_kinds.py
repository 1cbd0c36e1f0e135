"""Whether the labels of whole examples are one class, several classes or numbers.

One example cannot show that: `2` may be a class or a weight. So sources list labels as they find
them, and this decides for all of them at once. `--task` decides first, then the earlier version.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.beam_jobs.indexing import listing, relabelling
from shardline.beam_jobs.sources import label_texts
from shardline.beam_jobs.sources.interface import Contents, Listing
from shardline.config.spec import Data
from shardline.errors import InputError
from shardline.fileformats.rejects import Finding
from shardline.runtime import storage
from shardline.tasks.classification import Classification
from shardline.tasks.multilabel import Multilabel
from shardline.tasks.regression import Regression

Change = Callable[[pa.Table], tuple[pa.Table, list[Finding]]]

# Where one example, or up to this share, has no class or several, that is a slip.
_SLIPS = 0.02
# More whole numbers than this are worth a hint that they may be amounts.
_USUAL_CLASSES = 12
_IF_NOT = "If each label is one class, give --task classification."


class _Choice(NamedTuple):
    change: Change | None = None
    note: str | None = None
    keeps_classes: bool = True
    """Whether the classes that the source declares still hold."""


def as_meant(
    listed: Sequence[str], contents: Contents, data: Data, folder: str
) -> tuple[list[str], Listing, list[Finding]]:
    """The files of listed rows, with the labels of one task. Changed ones go to `folder`."""
    source, files, found = contents.listing, list(listed), list[Finding]()
    change, note, keeps_classes = _choose(listed, contents, data)
    if change:
        files = []
        for i, path in enumerate(listed):
            rows, faults = change(storage.read_table(path))
            found += faults
            if len(rows):
                files.append(f"{folder}/{i}.arrow")
                storage.write_table(files[-1], rows, durable=False)
    notes = [*source.notes, note] if note else source.notes
    source = dataclasses.replace(
        source, classes=source.classes if keeps_classes else (), notes=notes
    )
    return files, source, found


def _choose(listed: Sequence[str], contents: Contents, data: Data) -> _Choice:
    wanted = contents.listing.task
    found = set(listing.tasks_in(listed))
    if found == {Classification.name}:
        return _of_texts(listed, contents, data)
    if found == {Regression.name}:
        if wanted == Regression.name or (wanted == "auto" and not _are_flags(listed)):
            return _Choice(relabelling.with_sound_amounts)
        if not _are_flags(listed):
            return _Choice()
    elif found - {Classification.name} != {Multilabel.name} and wanted != Multilabel.name:
        return _Choice()
    if wanted == "auto":
        counts = np.concatenate([relabelling.class_counts(storage.read_table(p)) for p in listed])
        are_slips = (counts != 1).sum() <= max(1, _SLIPS * len(counts))
        wanted = Classification.name if are_slips else Multilabel.name
    return _Choice(
        relabelling.as_one_class if wanted == Classification.name else relabelling.as_tags
    )


def _of_texts(listed: Sequence[str], contents: Contents, data: Data) -> _Choice:
    source, decimal = contents.listing, data.table.decimal
    if (wanted := source.task) not in ("auto", Regression.name, Multilabel.name):
        return _Choice()
    tally = pc.value_counts(_column(listed, "label_name"))
    texts, counts, note = tally.field("values"), tally.field("counts").to_numpy(), None
    if wanted == "auto":
        wanted, note = _guess(texts, counts, contents, data)
    if wanted == Multilabel.name:
        separator = label_texts.separator_of(texts.to_pylist())
        split = functools.partial(relabelling.as_lists, separator, set(source.known_classes))
        return _Choice(split, note, keeps_classes=False)
    if wanted == Regression.name:
        if not label_texts.mostly_numbers(texts, counts):
            raise InputError(
                f'{data.source}: labels such as "{texts[int(counts.argmax())]}" are not numbers. '
                "Name the column that has them with --columns label=NAME."
            )
        values, others = label_texts.amounts(texts, decimal)
        name = source.label_column or "label"
        change = functools.partial(relabelling.as_amounts, name, texts, values, list(others))
        return _Choice(change, note, keeps_classes=False)
    return _Choice(note=note)


def _guess(
    texts: pa.Array, counts: np.ndarray, contents: Contents, data: Data
) -> tuple[str, str | None]:
    """The task of these distinct labels, and what to tell the user."""
    column, decimal = contents.listing.label_column or "", data.table.decimal
    # Folders such as 2.1 and 2.2 are sections, and a source that names its classes has classes.
    is_filed = contents.layout.format == "folders" and not data.class_from
    may_be_amounts = not is_filed and not contents.listing.classes
    are_amounts = may_be_amounts and label_texts.are_amounts(texts, counts, column, decimal)
    are_lists = not (are_amounts and decimal) and label_texts.are_lists(texts)
    if are_amounts and are_lists:
        sample = texts.filter(pc.match_substring_regex(texts, "[, ]"))[0]
        raise InputError(
            f'{data.source}: the label "{sample}" could be one number or several classes. Give '
            "--task regression or --task multilabel."
        )
    if are_amounts:
        return Regression.name, f"Took the labels as numbers to predict. {_IF_NOT}"
    if are_lists:
        return Multilabel.name, f"Took the labels as lists of classes. {_IF_NOT}"
    if may_be_amounts and len(texts) > _USUAL_CLASSES:
        is_whole = pc.all(pc.match_substring_regex(texts, r"^(0|-?[1-9]\d{0,14})$")).as_py()
        if is_whole and not label_texts.are_class_numbers(np.array(texts.cast("int64")), column):
            note = f"Took the {len(texts):,} whole numbers among the labels as classes."
            return Classification.name, f"{note} If they are amounts, give --task regression."
    return Classification.name, None


def _are_flags(listed: Sequence[str]) -> bool:
    """Whether the examples have several numbers each, all of which are 0 or 1."""
    column = _column(listed, "target_values")
    values = pc.list_flatten(column).to_numpy()
    return len(values) > len(column) and bool(np.isin(values, (0, 1)).all())


def _column(listed: Sequence[str], name: str) -> pa.ChunkedArray:
    return pa.concat_tables(storage.read_table(path).select([name]) for path in listed)[name]
