"""Auditing anyone's split: what leaks between its parts, and which labels contradict each other."""

from typing import Any

import numpy as np

from shardline import dataset
from shardline.beam_jobs import sources
from shardline.beam_jobs.copies import search
from shardline.beam_jobs.execution.executor import Executor
from shardline.beam_jobs.indexing import listing, references
from shardline.beam_jobs.indexing.index import Index
from shardline.beam_jobs.indexing.job import index_source
from shardline.beam_jobs.versions import workspace
from shardline.config.spec import Spec
from shardline.errors import InputError
from shardline.fileformats import rejects
from shardline.imaging import drawing
from shardline.reports import pages
from shardline.runtime import ownership, storage
from shardline.splitting import groups
from shardline.splitting.groups import NOWHERE

_PAIRS_SHOWN = 24


def audit(spec: Spec, page: str | None = None) -> dict[str, Any]:
    """The content of `audit --json`. With `page`, also writes the pairs side by side there."""
    source = sources.location(spec.data)
    if source is None:
        raise InputError("dots has no split until it is built. Audit the dataset instead.")
    if page:
        ownership.check_outside(page := storage.absolute(page), source)
    ours = dataset.find_dataset(source)
    with workspace.temporary() as space, Executor(spec.runner, space.work) as executor:
        listed = sources.read(spec.data, spec.split, space.work)
        index = index_source(
            spec, listed, space, executor, ours, keep_repeats=True, keep_unmatched=True
        )
        if not index.examples:
            raise InputError(
                f"{source} has no examples that can be read. "
                f"{' '.join(rejects.summary(index.findings))}"
            )
        # Generated scenes can look alike by chance, and join nothing.
        found = search.NONE
        if not (ours and ours.manifest.generated):
            found = search.find(
                index, space, executor, near=spec.split.copies == "near", every=True
            )
        result, pairs = _examine(index, found)
        result = {"source": source, "format": index.layout.format, **result}
        if page:
            galleries = {
                kind: [_pictures(index, pair) for pair in rows[:_PAIRS_SHOWN]]
                for kind, rows in pairs.items()
            }
            storage.write(page, pages.render("audit.html", result=result, galleries=galleries))
    return result | {"page": page}


def _examine(index: Index, found: search.Copies) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    own, split = index.column("identity_key"), index.column("source_split")
    leaked = groups.leaked(groups.join(own, found.all)[1], split)
    present = [int(number) for number in np.unique(split) if number != NOWHERE]
    has_class = np.zeros((len(listing.SOURCE_SPLITS) + 1, len(index.classes)), bool)
    for owner, label in index.labels():
        has_class[split[owner], label] = True

    def across(pairs: np.ndarray) -> np.ndarray:
        ends = split[pairs]
        return pairs[(ends[:, 0] != ends[:, 1]) & (ends != NOWHERE).all(axis=1)]

    shared, examples = _shared_identities(index, own, split)
    pairs = {
        "exact_duplicates": across(found.exact),
        "near_duplicates": across(found.near),
        "conflicting_labels": _conflicts(index, found.all),
    }
    notes = [*index.listing.notes, *rejects.summary(index.findings)]
    if len(present) < 2:
        notes.append("The source has no split of its own, so nothing can leak between splits yet.")
    elif not index.is_identified():
        notes.append(
            "Nothing says who or what the examples show, so only copies were checked. "
            "See --identity."
        )
    splits = {
        listing.SOURCE_SPLITS[number]: {
            "examples": int((split == number).sum()),
            "leaked": int(leaked[split == number].sum()),
            "missing_classes": [
                index.classes[i] for i in np.flatnonzero(has_class.any(axis=0) & ~has_class[number])
            ],
        }
        for number in present
    }
    result = {
        "examples": index.examples,
        "leaked_examples": int(leaked.sum()),
        "splits": splits,
        "shared_identities": shared,
        **{kind: _named(index, rows) for kind, rows in pairs.items()},
        "label_faults": [
            finding._asdict() for finding in sorted(index.findings) if finding.action != "ignored"
        ],
        "notes": notes,
    }
    return result, {"shared_identities": examples, **pairs}


def _split_name(number: int) -> str | None:
    return None if number == NOWHERE else listing.SOURCE_SPLITS[number]


def _shared_identities(
    index: Index, own: np.ndarray, split: np.ndarray
) -> tuple[list[Any], np.ndarray]:
    """The named identities that lie in several splits, and for each a pair of its rows."""
    identity = groups.number(own)[1]
    rows = np.flatnonzero(
        groups.spread(identity, split)[identity] & (split != NOWHERE) & index.column("identified")
    )
    rows = rows[np.lexsort((split[rows], identity[rows]))]
    members = np.split(rows, np.flatnonzero(np.diff(identity[rows])) + 1) if len(rows) else []
    pairs = np.array([group[[0, -1]] for group in members], int).reshape(-1, 2)
    names = index.take(pairs[:, 0], ["identity"])["identity"].to_pylist()
    tallies = (zip(*np.unique(split[group], return_counts=True), strict=True) for group in members)
    shared = [
        {"identity": name, "examples": {_split_name(number): int(count) for number, count in tally}}
        for name, tally in zip(names, tallies, strict=True)
    ]
    return shared, pairs


def _named(index: Index, pairs: np.ndarray) -> list[list[dict[str, Any]]]:
    rows = index.take(pairs.ravel(), ["name", "source_split"]).to_pylist()
    ends = [{"name": row["name"], "split": _split_name(row["source_split"])} for row in rows]
    return [ends[i : i + 2] for i in range(0, len(ends), 2)]


def _conflicts(index: Index, pairs: np.ndarray) -> np.ndarray:
    rows = index.take(pairs.ravel(), index.task.indexed.names).to_pylist()
    return pairs[np.fromiter(map(index.task.disagree, rows[::2], rows[1::2]), bool)]


def _pictures(index: Index, pair: np.ndarray) -> list[tuple[str | None, str]]:
    pictures = []
    for row in index.take(pair).to_pylist():
        picture = None
        if not index.features:
            (content,) = references.read_checked([row])
            image = references.source_image(row, content, index.scale.levels, at_least=240)
            picture = drawing.data_uri(
                drawing.tile(image, index.task.marks(row, index.classes)), "jpeg"
            )
        label = f" ({text})" if (text := index.task.caption(row, index.classes)) else ""
        pictures.append(
            (picture, f"{_split_name(row['source_split']) or 'no split'}: {row['name']}{label}")
        )
    return pictures
