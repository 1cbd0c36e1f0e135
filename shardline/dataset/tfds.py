"""The two metadata files with which `tfds.builder_from_directory` opens a version."""

import json
from typing import Any

from shardline.dataset.manifest import Images, Manifest
from shardline.dataset.version import version_number
from shardline.fileformats import record_keys
from shardline.fileformats.record_keys import Key

_ANY_GREY = {"dimensions": ["-1", "-1", "1"]}


def files(manifest: Manifest) -> dict[str, str]:
    splits = [
        {
            "name": name,
            "numBytes": str(sum(shard.bytes for shard in info.shards)),
            "shardLengths": [str(shard.examples) for shard in info.shards],
            "filepathTemplate": "{SPLIT}-{SHARD_X_OF_Y}.{FILEFORMAT}",
        }
        for name, info in manifest.splits.items()
    ]
    version = f"{version_number(manifest.version)}.0.0"
    info = {"name": "shardline", "version": version, "fileFormat": "tfrecord", "splits": splits}
    keys = manifest.asked.all_record_keys(manifest.columns)
    features = _pixels(manifest.images) if manifest.images else {}
    features |= {key.name: _of_key(key, len(manifest.classes)) for key in keys}
    described = _feature("features_dict.FeaturesDict", "featuresDict", features=features)
    return {
        "dataset_info.json": json.dumps(info, indent=1),
        "features.json": json.dumps(described, indent=1),
        **{
            f"{key.name.replace('/', '.')}.labels.txt": "\n".join(manifest.classes) + "\n"
            for key in keys
            if key.kind == "class"
        },
    }


def _of_key(key: Key, classes: int) -> dict[str, Any]:
    item = {
        "int": _tensor("int64"),
        "float": _tensor("float32"),
        "text": _feature("text_feature.Text", "text"),
        "class": _feature("class_label_feature.ClassLabel", "classLabel", numClasses=str(classes)),
        "mask": _feature("image_feature.Image", "image", shape=_ANY_GREY, dtype="uint8"),
    }[key.kind]
    listed = _feature("sequence_feature.Sequence", "sequence", feature=item, length="-1")
    return listed if key.is_list else item


def _pixels(info: Images) -> dict[str, Any]:
    sides = [info.height, info.width] if info.uniform else [-1, -1]
    shape = {"dimensions": [str(side) for side in (*sides, info.channels)]}
    if info.encoding == "encoded":
        image = _feature("image_feature.Image", "image", shape=shape, dtype="uint8")
        return {record_keys.ENCODED: image}
    as_bytes = _feature("text_feature.Text", "text")
    return {record_keys.RAW: _tensor("uint8", shape, "bytes") if info.uniform else as_bytes}


def _feature(python_class: str, kind: str, **content: Any) -> dict[str, Any]:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{python_class}", kind: content}


def _tensor(dtype: str, shape: Any = None, encoding: str = "none") -> dict[str, Any]:
    return _feature(
        "tensor_feature.Tensor", "tensor", shape=shape or {}, dtype=dtype, encoding=encoding
    )
