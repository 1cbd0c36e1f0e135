"""Dropping old versions.

Each version has its own name for every shard it uses (a hard link on a disk, a copy in a store),
and the newest holds the whole ledger, so a kept version never needs a dropped one.
"""

from shardline import dataset
from shardline.beam_jobs.versions import workspace
from shardline.dataset.manifest import MANIFEST
from shardline.errors import InputError
from shardline.runtime import storage


def prune(path: str, keep: int) -> list[str]:
    """Removes all but the newest `keep` versions, and returns their names."""
    root, _, newest = dataset.open_dataset(path).path.rpartition("/")
    if storage.absolute(path).endswith(newest):
        raise InputError(f"{path} is one version. Give the dataset's folder, {root}.")
    with workspace.claim(root) as space:
        dropped = dataset.versions(root)[:-keep]
        for version in dropped:
            dataset.open_dataset(f"{root}/{version}")  # It may be a namesake that is not ours.
            space.mark_unfinished(version)
            # The manifest first: a version that is half removed must not look whole.
            storage.remove(f"{root}/{version}/{MANIFEST}")
            storage.remove(f"{root}/{version}")
    return dropped
