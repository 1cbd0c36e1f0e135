"""Recognising a renamed class by its examples."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.beam_jobs.indexing import validation
from shardline.beam_jobs.indexing.index import Index
from shardline.dataset import Dataset
from shardline.runtime import hashing
from shardline.splitting import groups
from shardline.splitting.groups import NOWHERE


def find(earlier: Dataset, index: Index) -> dict[str, str]:
    """For each class that has no example left, the class that most of its examples have now."""
    if earlier.manifest.task != index.task:
        return {}
    present = {index.classes[n] for _, labels in index.labels() for n in np.unique(labels)}
    renamed = {}
    if emptied := [name for name in earlier.manifest.present_classes if name not in present]:
        old_keys, old_labels = _label_keys(earlier.read_index())
        parts = zip(*(_label_keys(rows) for _, rows in index.tables()), strict=True)
        keys, labels = map(np.concatenate, parts)
        for name in emptied:
            places = groups.look_up(keys, old_keys[old_labels == index.classes.index(name)])
            votes = np.bincount(labels[places[places != NOWHERE]], minlength=1)
            if 2 * votes.max() > votes.sum():
                renamed[name] = index.classes[votes.argmax()]
    for old, new in earlier.manifest.renamed.items():
        if old not in present:
            renamed[old] = renamed.get(new, new)
    return renamed


def _label_keys(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """For every label, a hash of what it labels (an example, or a box in one) and its class."""
    owner, labels = validation.labels_of(rows)
    keys = rows["hash"].to_numpy()[owner]
    if "boxes" in rows.column_names:
        for corner in pc.list_flatten(rows["boxes"]).to_numpy().reshape(-1, 4).T:
            keys = hashing.mix(np.rint(1000 * corner), keys)
    return keys, labels
