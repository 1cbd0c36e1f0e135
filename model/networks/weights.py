"""Pretrained weights: downloaded once, at a fixed revision, and checked against their checksum."""

import functools
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np
import safetensors.numpy

from shardline.dataset import Dataset
from shardline.errors import InputError
from shardline.progress import log

Weights = dict[str, np.ndarray]

_FILE = "model.safetensors"
_SECONDS_TO_ANSWER = 5
# An image with fewer pixels is tiny: a small network learns those well, and far sooner.
_LEAST_PIXELS = 96 * 96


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


DINOV2 = Release(
    "facebook/dinov2-small",
    revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
    sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    size=88_249_960,
)
RESNET = Release(
    "timm/resnet18.a1_in1k",
    revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
    sha256="80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    size=46_807_446,
)


def suit(dataset: Dataset) -> bool:
    """Whether pretrained weights help here: on images that are neither generated nor tiny."""
    info = dataset.manifest.images
    if not info or dataset.manifest.generated:
        return False
    return info.height * info.width >= _LEAST_PIXELS


def are_out_of_reach() -> bool:
    """Whether none are on this machine and the Hub does not answer. It downloads nothing."""
    if os.environ.get("SHARDLINE_WEIGHTS") or _cached(DINOV2) or _cached(RESNET):
        return False
    try:
        _ask_for(DINOV2)
    except Exception:  # The client and its HTTP library each have their own.
        return True
    return False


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


def _hub() -> ModuleType:
    # The client reads these when it is imported.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    import huggingface_hub

    return huggingface_hub


def _cached(release: Release) -> Path | None:
    file = _hub().try_to_load_from_cache(release.name, _FILE, revision=release.revision)
    return Path(file) if isinstance(file, str) else None


def _ask_for(release: Release) -> None:
    """Raises soon where there is no network. A download would go on retrying for a long time."""
    address = _hub().hf_hub_url(release.name, _FILE, revision=release.revision)
    _hub().get_hf_file_metadata(address, token=False, timeout=_SECONDS_TO_ANSWER)


def _download(release: Release) -> Path:
    if (cached := _cached(release)) and release.is_in(cached):
        return cached
    try:
        _ask_for(release)
        log.info(
            "Downloading the pretrained weights of %s (%d MB) from Hugging Face, once.",
            release.name,
            round(release.size / 1e6),
        )
        file = _hub().hf_hub_download(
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
