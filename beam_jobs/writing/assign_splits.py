"""Applying the split rules to an index, in the light of earlier versions."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shardline.beam_jobs.indexing import listing
from shardline.beam_jobs.indexing.index import Index
from shardline.beam_jobs.sources.text import fold
from shardline.config.spec import SPLITS, Split
from shardline.dataset import Dataset, manifest
from shardline.errors import InputError, plural
from shardline.fileformats import rejects as findings
from shardline.fileformats.rejects import Finding
from shardline.runtime import hashing
from shardline.splitting import assign, groups
from shardline.splitting.groups import NOWHERE

LEDGER = pa.schema({"key": pa.uint64(), "split": pa.int8()})


@dataclass
class Placement:
    names: list[str]
    """The splits that `split` counts along."""
    split: np.ndarray
    """[N] for each row of the index; NOWHERE if it is left out."""
    group: np.ndarray
    """[N] each row's identity, with copies joined, as a place in `keys`."""
    keys: np.ndarray
    leaked: int = 0
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def place(index: Index, copies: np.ndarray, ledger: pa.Table, settings: Split) -> Placement:
    """Gives each row its split. `ledger` has the split of every identity and image ever placed."""
    own, in_source = index.column("identity_key"), index.column("source_split")
    if settings.shares == "source":
        return _as_in_source(index, own, in_source, copies)
    pins = _pins(index, own, ledger)
    rejected = np.zeros(len(own), bool)
    if (pins != NOWHERE).any() and not settings.time:
        # Old examples come first, and of those the ones in train.
        rank = np.lexsort(
            (index.column("id"), (pins == NOWHERE).sum(axis=1), pins[:, 1].view(np.uint8))
        )
        torn_itself = (pins != NOWHERE).all(axis=1) & (pins[:, 0] != pins[:, 1])
        rejected = groups.bridges(own, copies, pins, np.argsort(rank) + len(own) * torn_itself)
        copies = copies[~rejected[copies].any(axis=1)]
    keys, group = groups.join(own, copies)
    del own
    kept = np.flatnonzero(~rejected) if rejected.any() else slice(None)
    sizes = np.bincount(group[kept], minlength=len(keys)).astype(np.int32)
    # As unsigned numbers NOWHERE comes last, so the split nearest to train wins.
    earlier = np.full(len(keys), NOWHERE, np.int8)
    np.minimum.at(earlier.view(np.uint8), group[kept], pins[kept].view(np.uint8).min(axis=1))

    placement = Placement(list(SPLITS), in_source, group, keys)
    shares, counts = _shares(settings, group[kept], in_source[kept], len(keys))
    if settings.folds:
        placement.names = [f"fold{number}" for number in range(settings.folds)]
    # An identity of rejected examples alone takes no part.
    live = np.flatnonzero(sizes) if rejected.any() else slice(None)
    pairs = _class_pairs(index, group, rejected, np.cumsum(sizes > 0, dtype=np.int32) - 1)
    identities = assign.Identities(
        keys[live], sizes[live], pairs, earlier[live], None if counts is None else counts[live]
    )
    chosen = np.full(len(keys), NOWHERE, np.int8)
    if settings.time:
        time = index.column("time")
        latest = _dates(time, group, earlier, pins[:, 1] != NOWHERE, np.flatnonzero(shares)[-1])
        chosen = assign.assign_by_time(identities, latest, shares)
        rejected = assign.too_recent(chosen[group], latest[group], time)
    else:
        chosen[live] = assign.assign(identities, shares, settings.seed, stratify=settings.stratify)
    placement.split = np.where(rejected, np.int8(NOWHERE), chosen[group])

    _check_filled(placement, shares, len(identities.keys), first=not len(ledger))
    if counts is not None:
        placement.notes += _source_notes(counts, in_source, placement.split, earlier[group])
    reason = (
        "It would join two identities that earlier versions put in different splits. Remove it, "
        "or build with --resplit."
    )
    later = (
        "Its identity is in an earlier split than its time. It comes in once the boundary between "
        "the splits has passed it."
    )
    for name in index.take(np.flatnonzero(rejected), ["name"])["name"].to_pylist():
        placement.findings.append(
            findings.ignored(name, "too recent for its split", later)
            if settings.time
            else findings.rejected(name, "joins two splits", reason)
        )
    return placement


def _dates(
    time: np.ndarray, group: np.ndarray, earlier: np.ndarray, is_old: np.ndarray, last: int
) -> np.ndarray:
    """[G] each identity's latest example. One that cannot follow its new examples ignores them."""
    has_old = np.bincount(group[is_old], minlength=len(earlier)) > 0
    counted = is_old | ~(has_old & (earlier < last))[group]
    latest = np.full(len(earlier), -np.inf)
    np.maximum.at(latest, group[counted], time[counted])
    return latest


def ledger_of(earlier: Dataset | None) -> pa.Table:
    """The split of every identity and example that was ever placed."""
    if not earlier:
        return LEDGER.empty_table()
    ledger = earlier.read_parquet(manifest.LEDGER)
    if earlier.manifest.generated or not earlier.manifest.identified:
        return ledger
    # Version 0.2.0 kept the case of some identities. Where P07 and p07 differ, train comes first.
    rows = earlier.read_index(["identity", "split"]).group_by(["identity", "split"]).aggregate([])
    names = rows["identity"].to_pylist()
    folded = hashing.of_texts(map(fold, names))
    keys = np.concatenate([folded, ledger["key"].to_numpy()])
    known = ledger["split"].to_numpy()
    splits = np.append(known[groups.look_up(keys[len(names) :], hashing.of_texts(names))], known)
    order = np.lexsort((splits, keys))
    distinct, first = np.unique(keys[order], return_index=True)
    return pa.table([distinct, splits[order][first]], LEDGER)


def extended(ledger: pa.Table, index: Index, placement: Placement) -> pa.Table:
    """The ledger with this version's identities and images added."""
    placed = placement.split != NOWHERE
    columns = ["identity_key"] if index.listing.render else ["identity_key", *_content_keys(index)]
    keys = [*(index.column(name)[placed] for name in columns), ledger["key"].to_numpy()]
    splits = [*[placement.split[placed]] * len(columns), ledger["split"].to_numpy()]
    distinct, first = np.unique(np.concatenate(keys), return_index=True)
    return pa.table([distinct, np.concatenate(splits)[first]], LEDGER)


def _content_keys(index: Index) -> list[str]:
    """The columns by which an example is known, the surest first."""
    if index.task != "table":
        return ["hash"]
    has_ids = not any(rows["row_id"].null_count for _, rows in index.tables())
    return ["hash", "checksum", *(["row_id"] if has_ids and not index.is_identified() else [])]


def _pins(index: Index, own: np.ndarray, ledger: pa.Table) -> np.ndarray:
    """[N,2] where earlier versions put each row's identity, and its content."""
    if not len(ledger):
        return np.full((len(own), 2), NOWHERE, np.int8)
    known, splits = (
        ledger["key"].to_numpy(),
        np.append(ledger["split"].to_numpy(), np.int8(NOWHERE)),
    )
    content = np.full(len(own), NOWHERE, np.int8)
    for name in _content_keys(index):
        unknown = content == NOWHERE
        content[unknown] = splits[groups.look_up(known, index.column(name)[unknown])]
    pins = np.stack([splits[groups.look_up(known, own)], content], axis=1)
    # Where the identity is only a file's name, the content counts: files get renumbered.
    pins[~index.column("identified") & (pins[:, 1] != NOWHERE), 0] = NOWHERE
    return pins


def _shares(
    settings: Split, group: np.ndarray, in_source: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """The shares to aim for and, if the source's split is to be followed, its counts [G,3]."""
    if settings.folds:
        return np.full(settings.folds, 1 / settings.folds), None
    if isinstance(settings.shares, dict):
        return np.array([settings.shares.get(name, 0.0) for name in SPLITS]), None
    listed = (in_source != NOWHERE) & (in_source < len(SPLITS))
    present = np.bincount(in_source[listed], minlength=len(SPLITS)) > 0
    if settings.time or present.sum() < 2 or not present[assign.TRAIN]:
        return np.array(assign.DEFAULT_SHARES), None
    counts = np.zeros((count, len(SPLITS)), np.int32)
    np.add.at(counts, (group[listed], in_source[listed]), 1)
    return assign.source_shares(counts), counts


def _class_pairs(
    index: Index, group: np.ndarray, rejected: np.ndarray, renumbered: np.ndarray
) -> np.ndarray:
    width = max(len(index.classes), 1)
    codes = [
        groups.distinct(
            (renumbered[group[owner]].astype(np.int64) * width + label)[~rejected[owner]]
        )
        for owner, label in index.labels()
    ]
    distinct = groups.distinct(np.concatenate(codes))
    pairs = np.empty((len(distinct), 2), np.int32)
    pairs[:, 0], pairs[:, 1] = distinct // width, distinct % width
    return pairs


def _as_in_source(
    index: Index, own: np.ndarray, split: np.ndarray, copies: np.ndarray
) -> Placement:
    if (split == NOWHERE).all():
        raise InputError(
            "The source has no split of its own to keep. Leave out `--split source`, "
            "or give shares."
        )
    keys, group = groups.join(own, copies)
    placement = Placement(list(listing.SOURCE_SPLITS), split, group, keys)
    placement.leaked = int(groups.leaked(group, split).sum())
    if placement.leaked:
        placement.notes.append(
            f"Kept the source's split with its leaks: {plural(placement.leaked, 'example')} of val "
            "or test share an identity with an earlier split, so scores will be optimistic."
        )
    for name in index.take(np.flatnonzero(split == NOWHERE), ["name"])["name"].to_pylist():
        placement.findings.append(
            findings.ignored(name, "in no split", "The source gives it none.")
        )
    return placement


def _check_filled(placement: Placement, shares: np.ndarray, identities: int, first: bool) -> None:
    sizes = np.bincount(placement.split[placement.split != NOWHERE], minlength=len(shares))
    if not (empty := [placement.names[i] for i in np.flatnonzero((shares > 0) & (sizes == 0))]):
        return
    cause = f"{' and '.join(empty)} would be empty"
    if not first:
        raise InputError(
            f"{cause}: all that earlier versions put there is gone from the source. Add examples, "
            "or build with --resplit."
        )
    raise InputError(
        f"Too few identities for {np.count_nonzero(shares)} splits: the source has "
        f"{plural(identities, 'identity')} (scenes, people, videos or sets of copies), and "
        f"{cause}. Add data, choose a finer --identity (`file` is the finest), or ask for other "
        "shares, such as --split train=0.8,val=0.2."
    )


def _source_notes(
    counts: np.ndarray, before: np.ndarray, after: np.ndarray, earlier: np.ndarray
) -> list[str]:
    notes = []
    if spread := int(((counts > 0).sum(axis=1) > 1).sum()):
        moved = int(((before != after) & (before != NOWHERE)).sum())
        notes.append(
            f"The source's split leaks: it spreads {plural(spread, 'identity')} over several "
            f"splits. Each now lies in one, which moved {plural(moved, 'example')}."
        )
    missing = [name for name, total in zip(SPLITS, counts.sum(axis=0), strict=True) if not total]
    if missing:
        notes.append(f"The source has no {missing[0]} split; carved one out of train.")
    if not spread and not missing:
        held = (before != after) & (before != NOWHERE) & (earlier != NOWHERE)
        if held.any():
            notes.append(
                f"Kept {plural(int(held.sum()), 'example')} where earlier versions put them, not "
                "where the source now does. To follow the source, build with --resplit."
            )
    return notes
