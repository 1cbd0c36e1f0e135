"""Recognising a renamed class by its examples."""

import numpy as np
import pyarrow as pa

from shardline.beam_jobs.indexing.index import Index
from shardline.dataset import Dataset
from shardline.runtime import hashing
from shardline.splitting import groups
from shardline.splitting.groups import NOWHERE
from shardline.tasks import Task


def find(earlier: Dataset, index: Index) -> dict[str, str]:
    """For each class that has no example left, the class that most of its examples have now."""
    if earlier.manifest.task != index.task_name:
        return {}
    present = {index.classes[n] for _, labels in index.labels() for n in np.unique(labels)}
    renamed = {}
    if emptied := [name for name in earlier.manifest.present_classes if name not in present]:
        old_keys, old_labels = _label_keys(index.task, earlier.read_index())
        parts = zip(*(_label_keys(index.task, rows) for _, rows in index.tables()), strict=True)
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


def _label_keys(task: Task, rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """For every label, a hash of what it labels (an example, or a box in one) and its class."""
    owner, classes = task.labels(rows)
    return hashing.mix(task.label_places(rows), rows["hash"].to_numpy()[owner]), classes
