"""What an audit found, by name and in figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardline.beam_jobs.audit.tracing import EXACT, IDENTITY, KINDS, Found, Pairs
from shardline.beam_jobs.indexing import listing
from shardline.beam_jobs.indexing.index import Index
from shardline.fileformats import rejects
from shardline.splitting import groups
from shardline.splitting.groups import NOWHERE


def of(index: Index, found: Found, notes: Sequence[str]) -> dict[str, Any]:
    split = index.column("source_split")
    splits = _splits(index, split, split[found.leaks.rows[:, 0]])
    notes = [*notes, *rejects.summary(index.findings)]
    if len(splits) > 1 and not index.knows_subjects():
        notes.append(
            "Nothing says who or what the examples show, so only copies were checked. "
            "See --identity."
        )
    across, within = found.across, found.within
    return {
        "examples": index.examples,
        "leaked_examples": len(found.leaks.rows),
        "splits": splits,
        "leaks": [
            leaked | {"tied_to": other["name"], "kind": KINDS[kind]}
            for (leaked, other), kind in zip(
                _named(index, found.leaks), found.leaks.kinds, strict=True
            )
        ],
        "pairs": {
            name: {
                "across_splits": int((across.kinds == kind).sum()),
                "within_splits": int((within.kinds == kind).sum()),
            }
            for kind, name in enumerate(KINDS[:IDENTITY])
        },
        "shared_identities": _shared_identities(index, split),
        "exact_duplicates": _named(index, across.take(across.kinds == EXACT)),
        "near_duplicates": _named(index, across.take(across.kinds != EXACT)),
        "duplicates_within_splits": _named(index, within),
        "conflicting_labels": _named(index, found.conflicts),
        "label_faults": [
            finding._asdict() for finding in sorted(index.findings) if finding.action != "ignored"
        ],
        "notes": notes,
    }


def split_name(number: int) -> str | None:
    return None if number == NOWHERE else listing.SOURCE_SPLITS[number]


def by_split(split: np.ndarray) -> dict[str | None, int]:
    """How many of these numbers name each split."""
    numbers, counts = np.unique(split, return_counts=True)
    return dict(zip(map(split_name, numbers), counts.tolist(), strict=True))


def _splits(index: Index, split: np.ndarray, of_leaks: np.ndarray) -> dict[str, Any]:
    has_class = np.zeros((len(listing.SOURCE_SPLITS) + 1, len(index.classes)), bool)
    for owner, label in index.labels():
        has_class[split[owner], label] = True
    return {
        listing.SOURCE_SPLITS[number]: {
            "examples": int((split == number).sum()),
            "leaked": int((of_leaks == number).sum()),
            "missing_classes": [
                index.classes[i] for i in np.flatnonzero(has_class.any(axis=0) & ~has_class[number])
            ],
        }
        for number in np.unique(split[split != NOWHERE])
    }


def _shared_identities(index: Index, split: np.ndarray) -> list[dict[str, Any]]:
    """The named identities that lie in several splits."""
    identity = groups.number(index.column("identity_key"))[1]
    rows = np.flatnonzero(
        groups.spread(identity, split)[identity] & (split != NOWHERE) & index.column("identified")
    )
    rows = rows[np.argsort(identity[rows], kind="stable")]
    members = np.split(rows, np.flatnonzero(np.diff(identity[rows])) + 1) if len(rows) else []
    names = index.take(np.array([own[0] for own in members], int), ["identity"])["identity"]
    return [
        {"identity": name, "examples": by_split(split[own])}
        for name, own in zip(names.to_pylist(), members, strict=True)
    ]


def _named(index: Index, pairs: Pairs) -> list[list[dict[str, Any]]]:
    rows = index.take(pairs.rows.ravel(), ["name", "source_split"]).to_pylist()
    ends = [{"name": row["name"], "split": split_name(row["source_split"])} for row in rows]
    return [ends[i : i + 2] for i in range(0, len(ends), 2)]
