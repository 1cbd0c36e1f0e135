"""Making a saved model run in inference mode unless its caller says otherwise.

Keras's preprocessing layers, such as `Resizing`, default to `training=True`, and Keras hands that
value on to every layer called after them. BatchNorm then changes its weights and Dropout drops.
The calls recorded in the archive's config are therefore given `training=False`.
"""

import json
import shutil
import zipfile
from typing import Any

from shardline.runtime import storage

_CONFIG = "config.json"


def is_in_inference_mode(file: str) -> bool:
    with storage.reader(file) as stream, zipfile.ZipFile(stream) as archive:
        config = archive.read(_CONFIG)
    # Compared as text, because a NaN in a config is not equal to itself.
    return _rewritten(config) == json.dumps(json.loads(config))


def copy_in_inference_mode(local_source: str, local_target: str) -> None:
    with zipfile.ZipFile(local_source) as old, zipfile.ZipFile(local_target, "w") as new:
        for name in old.namelist():
            if name == _CONFIG:
                new.writestr(name, _rewritten(old.read(name)))
                continue
            with old.open(name) as source, new.open(name, "w", force_zip64=True) as target:
                shutil.copyfileobj(source, target)


def _rewritten(config: bytes) -> str:
    return json.dumps(json.loads(config, object_hook=_without_training))


def _without_training(layer: dict[str, Any]) -> dict[str, Any]:
    """Sets `training=False` in the calls of a nested model, and of a layer called with a mode."""
    for call in layer.get("inbound_nodes", ()) if "class_name" in layer else ():
        if "training" in call["kwargs"] or "layers" in layer["config"]:
            call["kwargs"]["training"] = False
    return layer
