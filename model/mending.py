"""Making a saved model run in inference mode unless told otherwise. No TensorFlow here.

Keras's preprocessing layers, such as `Resizing`, default to `training=True`, and Keras hands that
value on to every layer called after them. BatchNorm then changes its weights and Dropout drops.
Each call recorded in the archive's config is therefore given `training=False`, which a caller's
own `training` argument still overrides.
"""

import json
import os
import shutil
import zipfile
from typing import Any

from shardline import storage
from shardline.errors import InputError
from shardline.model import card as cards

_CONFIG = "config.json"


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
    """Rewrites the archive's config if it needs it, and says whether it did. All else is copied."""
    with storage.sequential(file) as stream, zipfile.ZipFile(stream) as old:
        content = old.read(_CONFIG)
        config = json.loads(content, object_hook=_in_inference_mode)
        # Compared as text, because a NaN in a config is not equal to itself.
        if json.dumps(config) == json.dumps(json.loads(content)):
            return False
        with storage.create(file) as target, zipfile.ZipFile(target, "w") as new:
            if not storage.is_remote(file):
                shutil.copymode(file, target.name)
            for entry in old.infolist():
                if entry.filename == _CONFIG:
                    new.writestr(_CONFIG, json.dumps(config))
                    continue
                with (
                    old.open(entry) as source,
                    new.open(entry.filename, "w", force_zip64=True) as copy,
                ):
                    shutil.copyfileobj(source, copy)
    return True


def _in_inference_mode(layer: dict[str, Any]) -> dict[str, Any]:
    """Sets `training=False` in the calls of a nested model, and of a layer called with a mode."""
    for call in layer.get("inbound_nodes", ()) if "class_name" in layer else ():
        if "training" in call["kwargs"] or "layers" in layer["config"]:
            call["kwargs"]["training"] = False
    return layer
