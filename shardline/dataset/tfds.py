"""The two metadata files with which `tfds.builder_from_directory` opens a version."""

import json
from collections.abc import Mapping
from typing import Any

from shardline.dataset import version_number
from shardline.dataset.manifest import Manifest
from shardline.fileformats import records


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
    features = _feature("features_dict.FeaturesDict", "featuresDict", features=_features(manifest))
    label_key = {"table": "label", "classification": "image.class.label"}.get(manifest.task)
    names = {f"{label_key}.labels.txt": "\n".join(manifest.classes) + "\n"} if label_key else {}
    documents = {"dataset_info.json": info, "features.json": features}
    return {name: json.dumps(content, indent=1) for name, content in documents.items()} | names


def _features(manifest: Manifest) -> dict[str, Any]:
    label = _feature(
        "class_label_feature.ClassLabel", "classLabel", numClasses=str(len(manifest.classes))
    )
    text = _feature("text_feature.Text", "text")
    if manifest.images is None:
        kinds: Mapping[str, Any] = {"number": _tensor("float32"), "text": text}
        own = {records.FEATURE + name: kinds[kind] for name, kind in manifest.columns.items()}
        return own | {"label": label, "id": text, "identity": text}
    info = manifest.images
    sides = [info.height, info.width] if info.uniform else [-1, -1]
    shape = {"dimensions": [str(side) for side in (*sides, info.channels)]}
    if info.encoding == "encoded":
        pixels = {
            records.ENCODED: _feature("image_feature.Image", "image", shape=shape, dtype="uint8")
        }
    else:
        pixels = {records.RAW: _tensor("uint8", shape, "bytes") if info.uniform else text}
    features = {
        **pixels,
        **{
            f"image/{key}": text
            for key in ("source_id", "identity", "filename", "format", "metadata")
        },
        **{f"image/{key}": _tensor("int64") for key in ("height", "width", "channels")},
    }
    if manifest.task == "classification":
        return features | {"image/class/label": label, "image/class/text": text}
    lists = {f"bbox/{corner}": _tensor("float32") for corner in records.CORNERS}
    lists |= {"class/label": _tensor("int64"), "class/text": text, "is_crowd": _tensor("int64")}
    return features | {
        f"image/object/{key}": _feature(
            "sequence_feature.Sequence", "sequence", feature=item, length="-1"
        )
        for key, item in lists.items()
    }


def _feature(python_class: str, kind: str, **content: Any) -> dict[str, Any]:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{python_class}", kind: content}


def _tensor(dtype: str, shape: Any = None, encoding: str = "none") -> dict[str, Any]:
    return _feature(
        "tensor_feature.Tensor", "tensor", shape=shape or {}, dtype=dtype, encoding=encoding
    )
