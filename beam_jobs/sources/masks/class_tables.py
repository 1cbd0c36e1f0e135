"""Files that name the classes of masks: a list, or a table of names with numbers or colours."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from shardline.beam_jobs.sources.discovery.names import stem
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.masks import values

_NAMED_SO = re.compile(
    r"_?((class|label|colou?r)(es|s)?[ _-]?(dict|map|names?|colou?rs?|list|table|codes)?(_seg)?"
    r"|palette|codes)"
)
_MOST_BYTES = 1 << 16
_HEX = re.compile(r"#([0-9a-fA-F]{6})\b")
_NUMBER = re.compile(r"(?<![^\s,;:(\[\"'])\d{1,5}(?![^\s,;:)\]\"'])")
_PUNCTUATION = " \t,;:()[]\"'"


class ClassTable(NamedTuple):
    file: str
    names: list[str]
    """In the file's order."""
    by_value: dict[int, str]
    """Empty for a plain list."""


def tables_in(tree: Tree) -> Iterator[ClassTable]:
    """The shallowest first."""
    files = [n for n in tree.with_suffix(".txt", ".csv", ".json") if _NAMED_SO.fullmatch(stem(n))]
    for name in sorted(files, key=lambda name: (name.count("/"), name)):
        if tree.files[name].size <= _MOST_BYTES and not _names_images(text := tree.text(name)):
            yield _table(name, _json_lines(text) if name.endswith(".json") else text.splitlines())


def _names_images(text: str) -> bool:
    return bool(re.search(r"(?i)\.(jpe?g|png|bmp|tiff?)\b", text))


def _json_lines(text: str) -> list[str]:
    """A line for each class, as a text file would have it."""
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        return []
    if isinstance(content, dict):
        content = content.get("classes") or content.get("labels") or content
    if isinstance(content, dict):
        return [f"{key}, {_cells(value)}" for key, value in content.items()]
    return [_cells(one) for one in content] if isinstance(content, list) else []


def _cells(value: Any) -> str:
    if isinstance(value, dict):
        name = value.get("name") or value.get("title") or ""
        return f"{name}, {value.get('color') or value.get('colour') or value.get('id', '')}"
    return str(value)


def _table(file: str, lines: list[str]) -> ClassTable:
    lines = [line.strip() for line in lines if line.strip() and not line.startswith("# ")]
    rows = [row for row in map(_row, lines) if row]
    by_value = dict(rows)
    # One line may be a header. Numbers that are part of names, as in "class 1", repeat the rest.
    if rows and len(rows) >= len(lines) - 1 and len(set(by_value.values())) == len(rows):
        return ClassTable(file, list(by_value.values()), by_value)
    return ClassTable(file, [line for line in lines if line != "__ignore__"], {})


def _row(line: str) -> tuple[int, str] | None:
    """A value and its name. A colour wins over a number before it."""
    colour, rest = _HEX.search(line), _HEX.sub(" ", line)
    numbers = list(_NUMBER.finditer(rest))
    if colour:
        value = int(values.packed(np.frombuffer(bytes.fromhex(colour[1]), np.uint8)))
    elif len(numbers) >= 3:
        value = int(values.packed(np.array([int(n[0]) for n in numbers[-3:]]).clip(0, 255)))
    elif len(numbers) == 1:
        value = int(numbers[0][0])
    else:
        return None
    name = _NUMBER.sub("", rest).strip(_PUNCTUATION)
    return (value, name) if name else None
