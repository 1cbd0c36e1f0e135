"""A built dataset: opening it, describing it, and writing it out in other forms."""

from shardline.dataset.version import (
    REPAIR_HINT,
    Dataset,
    checksum,
    find_dataset,
    open_dataset,
    previous,
    version_number,
    versions,
)

__all__ = [
    "REPAIR_HINT", "Dataset", "checksum", "find_dataset", "open_dataset", "previous",
    "version_number", "versions",
]  # fmt: skip
