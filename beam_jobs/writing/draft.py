"""A version that is decided in full, before any of its files is written."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardline.beam_jobs.indexing.index import Index
from shardline.beam_jobs.versions import fingerprint
from shardline.beam_jobs.writing.placement import Placement
from shardline.config.spec import Spec
from shardline.fileformats.rejects import Finding
from shardline.runtime import hashing


@dataclass(frozen=True)
class Draft:
    spec: Spec
    index: Index
    placement: Placement
    signatures: np.ndarray
    """[N] a hash of all that decides each row's record."""
    findings: Sequence[Finding]
    fingerprint: str
    name: str
    folder: str


def make(spec: Spec, index: Index, placement: Placement, root: str, number: int) -> Draft:
    signatures = hashing.mix(index.column("signature"), placement.keys[placement.group])
    found = [*index.findings, *placement.findings]
    content = fingerprint.of_content(
        spec, index.classes, signatures, placement.names, placement.split, found
    )
    name = f"v{number:04d}-{content[:8]}"
    return Draft(spec, index, placement, signatures, found, content, name, f"{root}/{name}")
