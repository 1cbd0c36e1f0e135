"""Saving again the models of 0.2.0, which ran in training mode and scaled images inexactly."""

import os

from shardline.errors import InputError
from shardline.model.serving import card as cards
from shardline.model.serving import modes, saving
from shardline.runtime import storage


def mend_all(path: str | os.PathLike[str]) -> dict[str, bool]:
    """Mends a model, its folds, or all models of a run folder. Says which files changed."""
    path = storage.absolute(path)
    folders = [path, f"{path}/model"]
    folders += [f"{path}/runs/{name}/model" for name in storage.names(f"{path}/runs")]
    # A local run folder's `model` is a link into `runs`; in a store it is a copy.
    files = {
        file if storage.is_remote(file) else os.path.realpath(file)
        for file in [file for folder in folders for file in cards.files_in(folder)]
        or cards.model_files(path)
    }
    if damaged := sorted(file for file in files if not cards.is_whole(file)):
        raise InputError(
            f"{damaged[0]} is damaged, or was not made by `shardline train`, so nothing was "
            "mended. Restore it, or move it away."
        )
    return {file: mend(file) for file in sorted(files)}


def mend(file: str) -> bool:
    """Saves the same network, card and fingerprints anew if need be, and says whether it did."""
    if modes.is_in_inference_mode(file):
        return False
    permissions = None if storage.is_remote(file) else os.stat(file).st_mode
    saving.save(saving.load_core(file), cards.read_card(file), cards.read_fingerprints(file), file)
    if permissions:
        os.chmod(file, permissions)
    return True
