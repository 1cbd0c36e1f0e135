"""The folder that a training writes to: whose files are in it, and who is writing to it."""

import contextlib
import json
import os
import zipfile
from collections.abc import Iterator

from pydantic import ValidationError

from shardline.errors import InputError
from shardline.model.serving import card as cards
from shardline.model.training.checkpoint import CHECKPOINT
from shardline.runtime import ownership, storage


@contextlib.contextmanager
def claim(out: str, folds: int) -> Iterator[None]:
    """Takes `out` for one training at a time, if that would replace nothing of the user's."""
    if storage.stat(out):
        raise InputError(f"{out} is a file. Name a folder; {cards.MODEL_FILE} goes into it.")
    lock = ownership.locked(f"{out}/.train.lock", f"Another training is writing to {out}")
    with lock if is_chief() else contextlib.nullcontext():
        folders = [f"{out}/fold{fold}" for fold in range(folds)] or [out]
        beside = (f"{folder}/{name}" for folder in folders for name in ("card.json", CHECKPOINT))
        for file in (*cards.files_in(out), *filter(storage.stat, beside)):
            if not _is_ours(file):
                raise InputError(
                    f"{file} was not written by `shardline train`, so it is left alone. Move it, "
                    "or choose another folder."
                )
        yield


def whole_models(out: str, folds: int) -> list[str]:
    """The model's file, or one for each fold; none if any is missing or damaged."""
    files = cards.files_in(out)
    return files if len(files) == max(folds, 1) and all(map(cards.is_whole, files)) else []


def is_chief() -> bool:
    """Whether this process writes. The other workers of a TF_CONFIG cluster share its folder."""
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        first = "chief" if config["cluster"].get("chief") else "worker"
        return (config["task"]["type"], int(config["task"]["index"])) == (first, 0)
    except (ValueError, KeyError, TypeError, AttributeError):
        return True  # There is no cluster, or the training itself will say what is wrong with it.


def _is_ours(file: str) -> bool:
    if file.endswith(".json"):
        try:
            return bool(cards.Card.model_validate_json(storage.read(file)))
        except ValidationError:
            return False
    try:
        with storage.reader(file) as stream, zipfile.ZipFile(stream) as archive:
            return bool({"shardline/card.json", "position.npy"} & set(archive.namelist()))
    except zipfile.BadZipFile:
        # An archive that was cut short is of no use to anyone.
        return storage.read(file, 0, 2) == b"PK"
