"""Pretrained weights: downloaded once, at a fixed revision, and checked against their checksum."""

import functools
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from shardline.errors import InputError
from shardline.progress import log

Weights = dict[str, np.ndarray]

_FILE = "model.safetensors"
_SECONDS_TO_ANSWER = 5


class UnavailableError(InputError):
    """The weights are not on this machine and cannot be downloaded."""


@dataclass(frozen=True)
class Release:
    """One file of weights on the Hugging Face Hub."""

    name: str
    revision: str
    sha256: str
    size: int

    def is_in(self, file: Path) -> bool:
        if file.stat().st_size != self.size:
            return False
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest() == self.sha256


@functools.cache
def read(release: Release) -> Weights:
    return safetensors.numpy.load_file(_file_of(release))


def _file_of(release: Release) -> Path:
    """From the folder that SHARDLINE_WEIGHTS names, else from the Hub's cache, else downloaded."""
    folder = os.environ.get("SHARDLINE_WEIGHTS")
    return _find(release, folder) if folder else _download(release)


def _find(release: Release, folder: str) -> Path:
    for file in sorted(Path(folder).expanduser().rglob("*.safetensors")):
        if release.is_in(file):
            return file
    raise InputError(
        f"SHARDLINE_WEIGHTS is {folder}, which does not have the weights of {release.name}. "
        f"Put that model's {_FILE} (revision {release.revision}) anywhere in it."
    )


def _download(release: Release) -> Path:
    # The client reads these when it is imported.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    import huggingface_hub as hub

    cached = hub.try_to_load_from_cache(release.name, _FILE, revision=release.revision)
    if isinstance(cached, str) and release.is_in(Path(cached)):
        return Path(cached)
    try:
        # The download itself would go on retrying for a long time where there is no network.
        address = hub.hf_hub_url(release.name, _FILE, revision=release.revision)
        hub.get_hf_file_metadata(address, token=False, timeout=_SECONDS_TO_ANSWER)
        log.info(
            "Downloading the pretrained weights of %s (%d MB) from Hugging Face, once.",
            release.name,
            release.size // 10**6,
        )
        file = hub.hf_hub_download(
            release.name, _FILE, revision=release.revision, token=False, force_download=bool(cached)
        )
    except Exception as error:  # The client, its HTTP library and the disk each have their own.
        raise UnavailableError(
            f"The weights of {release.name} could not be downloaded ({type(error).__name__}). "
            f"Connect to the internet, or set SHARDLINE_WEIGHTS to a folder that has its {_FILE}."
        ) from None
    if not release.is_in(Path(file)):
        raise InputError(f"The downloaded weights of {release.name} are damaged. Try again.")
    return Path(file)


def can_have(*releases: Release) -> bool:
    """Whether all are here or could be downloaded. If not, it says what follows from that."""
    try:
        for release in releases:
            read(release)
    except UnavailableError as error:
        log.warning("Training from scratch, which gives a much weaker model on photos. %s", error)
        return False
    return True
