"""Tables that name videos: the columns that say which frame or span a row labels."""

import math
import re
from collections.abc import Mapping
from typing import Any

from shardline.beam_jobs.sources.discovery.names import plain
from shardline.beam_jobs.sources.discovery.tree import Tree
from shardline.beam_jobs.sources.interface import LabelError
from shardline.beam_jobs.sources.parsing import label_text, number
from shardline.beam_jobs.sources.tables.files.table_file import TableFile
from shardline.imaging.videos import Span

_SECONDS = "(time|timestamp|s|secs?|seconds)?"
_USUAL = {
    "frame": "frame(number|num|no|id|index|idx)?",
    "start": f"(time|t)?(start|begin){_SECONDS}|startframe|framestart",
    "end": f"(time|t)?(end|stop){_SECONDS}|(end|stop)frame|frameend",
}
_VIDEO = re.compile("(video|clip)(file)?(name|path|id)?")


def may_name_videos(tree: Tree, column: str) -> bool:
    return tree.reads_videos and bool(_VIDEO.fullmatch(plain(column)))


def roles(tree: Tree, table: TableFile) -> dict[str, str]:
    ignored = set(map(plain, tree.data.table.ignore_columns))
    return {
        role: column
        for role, names in (_USUAL.items() if tree.reads_videos else ())
        for column in table.columns
        if re.fullmatch(names, plain(column)) and plain(column) not in ignored
    }


def part(cell: Mapping[str, Any], roles: Mapping[str, str]) -> int | Span | None:
    """From a row's cells by their roles. A span is in frames if its columns' names say so."""
    said = {role: text for role in _USUAL if role in cell and (text := label_text(cell[role]))}
    if "frame" in said:
        if not said["frame"].isdecimal():
            raise LabelError(f'its frame is "{said["frame"][:40]}". Give a whole number from 0.')
        return int(said["frame"])
    if not said:
        return None
    start, end = (_amount(said[r], roles[r]) if r in said else None for r in ("start", "end"))
    in_frames = any("frame" in plain(roles[role]) for role in said)
    return Span(start or 0, math.inf if end is None else end, in_frames)


def _amount(text: str, column: str) -> float:
    """A number, or a time such as 1:05.5."""
    parts = reversed(text.split(":", 2))
    return sum(number(part, f'"{column}"') * 60**place for place, part in enumerate(parts))
