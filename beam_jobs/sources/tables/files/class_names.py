"""The names of classes that a table gives as numbers or codes."""

import csv
import json
import posixpath
import re
from collections import Counter
from typing import Any

import pyarrow as pa

from shardline.beam_jobs.sources.discovery.tree import Tree

_DESCRIPTIONS = re.compile(r"(?i)(class-descriptions[^/]*|(^|/)classes)\.csv$")


def hugging_face_features(schema: pa.Schema) -> dict[str, Any]:
    """By column, what the `datasets` library wrote about it."""
    try:
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (TypeError, KeyError, ValueError):
        return {}


def declared(feature: Any) -> list[str]:
    """The names of the first `ClassLabel` in a feature."""
    if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
        return list(map(str, feature.get("names") or ()))
    parts = feature.values() if isinstance(feature, dict) else feature
    return next(filter(None, map(declared, parts)), []) if isinstance(feature, dict | list) else []


def named(feature: Any, value: Any) -> Any:
    """A value with names for its `ClassLabel` numbers, and None for -1, which is no label."""
    if isinstance(feature, list) and feature:
        feature = feature[0]
    if not isinstance(feature, dict):
        return value
    if isinstance(feature.get("_type"), str) and "feature" in feature:
        return named(feature["feature"], value)
    if isinstance(value, list):
        return [named(feature, one) for one in value]
    if isinstance(value, dict):
        return {key: named(feature.get(key), one) for key, one in value.items()}
    if feature.get("_type") != "ClassLabel" or not isinstance(value, int):
        return value
    names = feature.get("names") or ()
    return None if value < 0 else str(names[value]) if value < len(names) else value


def is_descriptions(tree: Tree, name: str) -> bool:
    return bool(_DESCRIPTIONS.search(name)) and b"/m/" in tree.sniff(name, 4096)


def open_images(tree: Tree) -> dict[str, str]:
    """Names by code, such as /m/01yrx. Where codes share a name, each keeps its code after it."""
    names: dict[str, str] = {}
    for file in (name for name in tree.around if is_descriptions(tree, name)):
        names |= {row[0]: row[1] for row in csv.reader(tree.text(file).splitlines()) if row[1:]}
    uses = Counter(names.values())
    return {code: name if uses[name] == 1 else f"{name} ({code})" for code, name in names.items()}


def nearest_list(tree: Tree, table: str) -> list[str]:
    """The lines of the file such as classes.txt that is nearest to a table."""
    lists = [name for name in tree.around if re.search(r"(?i)(classes[^/]*\.txt|\.names)$", name)]
    if not lists:
        return []
    nearest = max(lists, key=lambda n: len(posixpath.commonpath([f"/{n}", f"/{table}"])))
    return [line.strip() for line in tree.text(nearest).strip().splitlines()]
