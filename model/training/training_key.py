"""Hashes of all that decides a result, by which finished work is recognised. No TensorFlow here."""

import json
import posixpath

from shardline import __version__
from shardline.config.spec import Spec
from shardline.dataset import Dataset
from shardline.model.networks import weights
from shardline.model.serving import card
from shardline.runtime import hashing, storage, usercode

# These change what is logged or how fast, not the weights.
_INCIDENTAL = {"cache", "tensorboard", "profile", "from_model"}


def training_key(dataset: Dataset, spec: Spec) -> str:
    """Covers the data, the settings, users' code, the model to start from and our version."""
    settings = spec.train
    values, code = settings.model_dump(mode="json", exclude=_INCIDENTAL), []
    for name in ("network", "transform"):
        if values[name] and usercode.is_reference(values[name]):
            code.append(_code(values[name]))
            values[name] = posixpath.basename(values[name])  # What it holds counts, not where.
    parent = settings.from_model and card.read_card(card.model_file(settings.from_model)).key
    shards = [shard.checksum for shard in dataset.shards()]
    parts = [
        dataset.manifest.fingerprint,
        shards,
        json.dumps(values),
        spec.evaluate.training_distance,
        code,
        parent,
        __version__,
    ]
    # A model that `auto` made from scratch for want of weights is made again once they can be had.
    if (
        settings.network == "auto"
        and not parent
        and weights.suit(dataset)
        and weights.are_out_of_reach()
    ):
        parts.append("without weights")
    return f"{hashing.of_text(*parts):016x}"


def _code(reference: str) -> list[int]:
    """The Python files beside the user's, since it may import any of them."""
    folder = posixpath.dirname(usercode.file_of(reference))
    paths = [f"{folder}/{name}" for name in storage.names(folder)]
    for package in [path for path in paths if storage.stat(f"{path}/__init__.py")]:
        paths += [file.path for file in storage.walk(package)]
    scripts = (path for path in paths if path.endswith(".py") and storage.stat(path))
    return [hashing.of_bytes(storage.read(path)) for path in scripts]
